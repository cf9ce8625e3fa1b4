"""Blobs too large for a protobuf file lie beside it as .npy files."""

import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from caffepy.errors import UserError
from caffepy.schema import pb
from caffepy.weights.stored import Array, Shape, map_file, mapped_values
from caffepy.weights.wire import Malformed

FORMAT_VERSION = 1


def header(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    buffer = io.BytesIO()
    npy.write_array_header_1_0(buffer, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def values(companion: pb.Companion, folder: Path, shape: Shape) -> Callable[[int, int], Array]:
    """Opens the file only when it is read, so that a backbone loads without its classifier's companion."""
    name = companion.data_file
    if not isinstance(name, str) or not name.isprintable() or not name or Path(name).name != name:
        raise Malformed(f"the companion {name!r} is not a plain file name")
    path = folder / name

    def read(start: int, stop: int) -> Array:
        if companion.format_version > FORMAT_VERSION:
            raise UserError(
                f"{path}: has format version {companion.format_version}, and this caffepy reads up to "
                f"{FORMAT_VERSION}; upgrade caffepy."
            )
        if not path.exists():
            raise UserError(f"{path}: this companion file is missing; keep it beside the file that names it.")
        buffer = map_file(path)
        for dtype in (np.dtype("<f4"), np.dtype("<f8")):
            offset = len(buffer) - math.prod(shape) * dtype.itemsize
            if 0 < offset < 4096 and _describes(buffer[:offset], shape, dtype):
                return mapped_values(buffer, offset, dtype)(start, stop)
        raise UserError(f"{path}: does not hold the whole blob of shape {shape}; copy the file again.")

    return read


def _describes(found: bytes, shape: Shape, dtype: np.dtype[Any]) -> bool:
    """Compares headers but for their length and padding, which NumPy has changed before."""
    return found[10:].rstrip() == header(shape, dtype)[10:].rstrip()
