"""Every supported function alone against NumPy."""
