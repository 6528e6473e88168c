"""From a graph's groups to the steps of a program, and the memory that they use."""
