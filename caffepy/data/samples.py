"""What every format yields, and how it says that it cannot."""

import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffepy import logs
from caffepy.errors import UserError

Array = NDArray[Any]
Indices = NDArray[np.int64]
Label = int | float | Array

MAX_RECORD_BYTES = 256 << 20
FEW_SAMPLES = 48  # by which a whole source is judged
PROBES = 16  # the first samples, which tell the form of the rest
_WARNINGS = 10


class Sample(NamedTuple):
    content: bytes | Array  # An image file's bytes, or values of shape (height, width, channels).
    label: Label


class Field(NamedTuple):
    """One sample's part of an array in a batch."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class BadRecord(Exception):
    """What is wrong with a record. Whoever catches it adds the place."""


def check_record_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise BadRecord(f"its {size:,} bytes are past the limit of {MAX_RECORD_BYTES >> 20} MiB for a record")


def class_id(value: int) -> int:
    if not -(2**31) <= value < 2**31:
        raise BadRecord(f"the label {value} does not fit 32 bits")
    return value


def blocks(length: int, size: int = 1 << 16) -> Iterator[slice]:
    """Slices that cover an array, for work whose temporaries must stay small."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def channels_last(values: Array) -> Array:
    """A view of one sample in Caffe's (channels, height, width), (height, width) or (features,)."""
    if values.ndim > 3:
        raise BadRecord(f"it has {values.ndim} axes, and a sample may have 3")
    if values.ndim == 3:
        return values.transpose(1, 2, 0)
    return values[:, :, None] if values.ndim == 2 else values.reshape(1, 1, -1)


class Damage:
    """Stops at the first bad record, or counts them all if the user chose to skip them."""

    def __init__(self, skip: bool = False, option: str | None = "skip_bad: true") -> None:
        self.skips = skip
        self._remedy = f"Repair it, or pass over such records with {option}" if option else "Repair it"
        self._seen: set[str] = set()
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        return len(self._seen)

    def found(self, problem: str, on_this_rank_alone: bool = False) -> None:
        if not self.skips:
            raise UserError(f"{problem}. {self._remedy}.") from None
        with self._lock:
            if problem not in self._seen:
                self._seen.add(problem)
                if self.count <= _WARNINGS:
                    logs.warning(f"Skipping {problem}", every_rank=on_this_rank_alone)
                if self.count >= _WARNINGS and self.count == 10 ** (len(str(self.count)) - 1):
                    message = f"{self.count} bad records skipped so far; further ones are only counted"
                    logs.warning(message, every_rank=on_this_rank_alone)


def spread_over(length: int, most: int = FEW_SAMPLES) -> Indices:
    """Evenly spread indices, from the first to the last."""
    return np.unique(np.linspace(0, length - 1, min(length, most)).astype(np.int64))


def runs(indices: Array, longest: int) -> Iterator[slice]:
    """Cuts an array into stretches of consecutive numbers, which can be read or written in one call."""
    breaks = (np.flatnonzero(np.diff(indices) != 1) + 1).tolist()
    for first, stop in itertools.pairwise([0, *breaks, len(indices)]):
        for start in range(first, stop, longest):
            yield slice(start, min(stop, start + longest))
