"""Subscripts of traced arrays."""
