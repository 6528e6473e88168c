"""Graph passes that settle how the CPU computes reductions and products."""
