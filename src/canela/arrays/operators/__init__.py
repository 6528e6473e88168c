"""Operators and ufuncs on traced arrays."""
