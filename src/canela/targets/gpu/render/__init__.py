"""Renders GPU kernels as C++, in the dialect of CUDA or of SYCL."""
