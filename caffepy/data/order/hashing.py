"""Random numbers that are functions of their coordinates, so that no generator has a state to save."""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from caffepy.data.samples import Indices

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 6


def hashed(seed: int, purpose: str, *coordinates: ArrayLike) -> NDArray[np.uint64]:
    """64 random bits for each element of the broadcast coordinates."""
    state = np.array([(seed ^ zlib.crc32(purpose.encode()) << 32) % 2**64], np.uint64)
    state = _mix(state)
    for coordinate in coordinates:
        state = _mix(state + np.asarray(coordinate).astype(np.uint64))
    return state


def below(limit: ArrayLike, bits: NDArray[np.uint64]) -> Indices:
    return (bits % np.asarray(limit).astype(np.uint64)).astype(np.int64)


def permuted(places: Indices, length: ArrayLike, key: NDArray[np.uint64]) -> Indices:
    """Where the permutation of range(length) that `key` names sends each place. All three broadcast.

    A Feistel network permutes a rectangle that just covers the range, and a value that lands outside
    goes through again. So no permutation is ever held in memory.
    """
    values, limits, keys = (array.astype(np.uint64) for array in np.broadcast_arrays(places, length, key))
    sides = np.maximum(np.ceil(np.sqrt(limits)), 4).astype(np.uint64)
    outside = np.arange(len(values))
    while len(outside):
        side, round_key = sides[outside], keys[outside]
        left, right = np.divmod(values[outside], side)
        for _ in range(_FEISTEL_ROUNDS):
            round_key = round_key + _GOLDEN_RATIO
            left, right = right, (left + _mix(round_key ^ right) % side) % side
        values[outside] = left * side + right
        outside = outside[values[outside] >= limits[outside]]
    return values.astype(np.int64)


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64."""
    bits = bits + _GOLDEN_RATIO
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
