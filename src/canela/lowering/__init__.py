"""Turns fused groups into loop nests, and their order into a plan."""
