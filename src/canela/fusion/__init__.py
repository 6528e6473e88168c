"""Groups the nodes of a graph into kernels, and records the reason for each cut."""
