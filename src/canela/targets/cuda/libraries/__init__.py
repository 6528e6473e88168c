"""Products, factorisations and convolutions through NVIDIA's libraries."""
