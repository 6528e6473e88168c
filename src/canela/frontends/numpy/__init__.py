"""Traces plain NumPy functions."""
