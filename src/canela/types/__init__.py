"""Element types, sizes and the layout of the C interface."""
