"""Python's own arithmetic, builtins and `math`, on traced values."""
