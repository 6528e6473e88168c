"""Canela's own functions on traced arrays and on functions, which `canela` exports."""
