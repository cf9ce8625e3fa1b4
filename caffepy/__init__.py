"""Caffe-compatible training on many GPUs."""

__version__ = "0.1.0"
