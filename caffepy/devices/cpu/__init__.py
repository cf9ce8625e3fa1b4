"""The CPU device: native kernels over threads and SIMD."""
