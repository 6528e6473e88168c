"""What runs a plan on the CPU: a native driver, its pools, and the way in from CPython."""
