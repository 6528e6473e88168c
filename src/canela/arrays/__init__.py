"""NumPy's meaning, on traced values: what each operator, subscript and function adds to a graph."""
