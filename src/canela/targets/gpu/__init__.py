"""What the CUDA and SYCL targets share: schedules, a C-family renderer and a host driver."""
