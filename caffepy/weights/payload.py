"""Ranks share the writing of a file: one lays it out with gaps, then all fill in their rows."""

import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caffepy.weights.stored import Array, Shape, all_rows, float_type, row_chunks


@dataclass(frozen=True)
class Payload:
    """A blob to write, of which this process may hold only some rows."""

    shape: Shape
    dtype: np.dtype[Any]  # float32 or float64, in the file
    rows: range  # those that this process writes
    fetch: Callable[[range], Array]  # some of those rows, in Caffe's element order
    diff: "Payload | None" = None

    @staticmethod
    def of(array: Array) -> "Payload":
        by_row = np.atleast_1d(array)
        rows = all_rows(array.shape)
        return Payload(
            array.shape, float_type(array.dtype), rows, lambda part: by_row[part.start : part.stop]
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def with_diff(self) -> list["Payload"]:
        return [self, self.diff] if self.diff else [self]


class Gap(NamedTuple):
    """Where the values of a payload belong."""

    file: str
    offset: int


class Extent(NamedTuple):
    """Bytes that were written, with their checksum."""

    file: str
    offset: int
    length: int
    crc32: int


def flattened(payloads: Iterable[Payload]) -> Iterator[Payload]:
    """Payloads in the order of their gaps."""
    return (part for payload in payloads for part in payload.with_diff())


def fill_gaps(folder: Path, gaps: Sequence[Gap], payloads: Iterable[Payload]) -> list[Extent]:
    """Writes this process's rows of each payload."""
    extents = []
    for gap, payload in zip(gaps, flattened(payloads), strict=True):
        if not payload.rows or not payload.nbytes:
            continue
        start = gap.offset + payload.rows.start * (payload.nbytes // len(all_rows(payload.shape)))
        checksum = 0
        with open(folder / gap.file, "r+b") as file:
            file.seek(start, os.SEEK_SET)
            for rows in row_chunks(payload.rows, payload.shape):
                values = np.ascontiguousarray(payload.fetch(rows), payload.dtype).data
                file.write(values)
                checksum = zlib.crc32(values, checksum)
            extents.append(Extent(gap.file, start, file.tell() - start, checksum))
    return extents
