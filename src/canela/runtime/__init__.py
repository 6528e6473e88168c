"""What serves a running program: the cache of code, and the GPUs' driver. The CPU's is its own."""
