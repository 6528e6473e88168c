"""What rewritten code calls in place of each operation on a Python object."""
