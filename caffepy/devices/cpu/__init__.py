"""The CPU device: native kernels over OpenMP and SIMD."""
