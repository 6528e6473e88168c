"""Calls that a running program makes: of Python functions, ufuncs' inner loops and random draws."""
