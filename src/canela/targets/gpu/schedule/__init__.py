"""Turns each group of stages into the loop nest of a block of threads."""
