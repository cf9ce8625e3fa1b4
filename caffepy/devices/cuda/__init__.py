"""The CUDA device. Importing it loads no NVIDIA library; opening a GPU does."""
