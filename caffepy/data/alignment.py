"""Turns, scales and shifts a face so that its five landmarks lie where face nets expect them."""

import numpy as np

from caffepy.data.images import Decoding, opencv
from caffepy.data.samples import Array

FACE_SIZE = (112, 112)

# x + iy at that size: the eyes, the nose and the corners of the mouth, the image's left first.
_TARGETS = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)


def aligned(content: bytes | Array, points: Array, decoding: Decoding) -> Array:
    """`points` is [5, 2]: x and y in the upright photo. What lies outside the photo is black."""
    height, width = decoding.size or FACE_SIZE
    pixels = Decoding(decoding.channels)(content)
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32)
    matrix = _similarity(points.astype(np.float64) @ [1, 1j], _targets(height, width))
    return np.asarray(opencv().warpAffine(pixels, matrix, (width, height))).reshape(height, width, -1)


def _targets(height: int, width: int) -> Array:
    # insightface gives a crop of 128 more margin, not a larger face.
    has_margin = height % 128 == 0 and height % 112 != 0
    scale = height / (128 if has_margin else 112)
    return np.asarray(_TARGETS * scale + (width - 112 * scale) / 2)


def _similarity(points: Array, targets: Array) -> Array:
    """The least-squares map z -> turn * z + shift, as a 2 x 3 matrix."""
    centred = points - points.mean()
    turn = np.vdot(centred, targets - targets.mean()) / np.vdot(centred, centred)
    shift = targets.mean() - turn * points.mean()
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
