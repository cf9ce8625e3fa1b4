"""PyTorch keeps BatchNorm's statistics as averages, and Caffe as sums with their weight."""

import numpy as np

from caffepy.interchange.model import Array


def running_sums(mean: Array, variance: Array, fraction: float) -> list[Array]:
    """BatchNorm's blobs, with the weight at which further batches continue the moving average."""
    weight = 1 / (1 - fraction) if fraction < 1 else 1
    return [mean * weight, variance * weight, np.array([weight])]
