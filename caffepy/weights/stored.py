"""A blob in a file, whose values are read only when asked for."""

import math
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy.errors import UserError
from caffepy.files import StrPath, on_disk, open_input
from caffepy.weights.wire import Buffer

Array = NDArray[Any]
Shape = tuple[int, ...]

# Large blobs move in pieces of about this many values, so that no second copy of one ever exists.
CHUNK_VALUES = 1 << 20


class DamagedFile(UserError):
    """The content of a file is at fault, as opposed to the access to it."""


@dataclass(frozen=True)
class StoredBlob:
    shape: Shape
    values: Callable[[int, int], Array]  # a range of the flattened blob, as a new array
    legacy: bool = False  # whether the file gives num, channels, height and width instead of a shape
    position: int = 0  # among its layer's blobs; HDF5 files leave out those shared with an earlier layer

    def fits(self, shape: Shape) -> bool:
        """Whether Caffe would load this into a blob of `shape`."""
        padding = (1,) * (4 - len(shape)) if self.legacy else ()
        return self.shape == (*padding, *shape)

    def read(self, rows: range | None = None, shape: Shape | None = None) -> Array:
        """Consecutive rows, or all, of the blob seen as `shape`. Float64 if so stored, else float32."""
        shape = self.shape if shape is None else shape
        if rows is None or not shape:
            return self.values(0, math.prod(shape)).reshape(shape)
        width = math.prod(shape[1:])
        return self.values(rows.start * width, rows.stop * width).reshape(len(rows), *shape[1:])


def row_chunks(rows: range, shape: Shape) -> Iterator[range]:
    """Cuts rows of a blob into pieces of modest size."""
    step = max(1, CHUNK_VALUES // max(1, math.prod(shape[1:])))
    return (rows[start : start + step] for start in range(0, len(rows), step))


def all_rows(shape: Shape) -> range:
    return range(shape[0] if shape else 1)


def float_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The type that values of type `stored` are held in."""
    return np.dtype("<f8" if stored.kind == "f" and stored.itemsize >= 8 else "<f4")


class _Mapping(mmap.mmap):
    check_unchanged: Callable[[], None]


def change_check(path: StrPath) -> Callable[[], None]:
    """Refuses an open file that is written to from now on. One that is removed or replaced lives on."""
    absolute = os.path.abspath(on_disk(os.fspath(path)))
    then = os.stat(absolute)

    def check() -> None:
        with suppress(OSError):
            now = os.stat(absolute)
            is_written = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
            if is_written and os.path.samestat(now, then):
                raise UserError(f"{path}: it changed while in use; wait until it has been written.")

    return check


def map_file(path: StrPath) -> Buffer:
    with open_input(path) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{path}: not a regular file; save it to a file first.")
        if not status.st_size:
            return b""
        mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.check_unchanged = change_check(path)
        return mapping


def mapped_values(buffer: Buffer, offset: int, dtype: np.dtype[Any]) -> Callable[[int, int], Array]:
    def values(start: int, stop: int) -> Array:
        result = np.empty(stop - start, float_type(dtype))
        for first in range(0, len(result), CHUNK_VALUES):
            if isinstance(buffer, _Mapping):
                buffer.check_unchanged()  # Reading past the end of a cut file is a SIGBUS.
            part = result[first : first + CHUNK_VALUES]
            part[:] = np.frombuffer(buffer, dtype, len(part), offset + (start + first) * dtype.itemsize)
            release_pages(buffer)
        return result

    return values


def release_pages(buffer: Buffer) -> None:
    """Mapped pages that were read count as the process's memory until they are given back."""
    if isinstance(buffer, mmap.mmap):
        buffer.madvise(mmap.MADV_DONTNEED)
