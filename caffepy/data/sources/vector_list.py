"""A text file with a path on each line, each that of one vector of raw little-endian float32."""

import numpy as np

from caffepy.errors import UserError
from caffepy.files import open_input, read_as_written
from caffepy.text import lines

_MOST_LIST_BYTES = 4 << 30


class VectorList:
    def __init__(self, path: str) -> None:
        self._path, text = path, read_as_written(path, _MOST_LIST_BYTES)
        if "\0" in text:
            raise UserError(f"{path}: this is not text; give a list with the path of a vector on each line.")
        self._lines = [(number, line.strip('"')) for number, line in lines(text)]

    def __len__(self) -> int:
        return len(self._lines)

    def read(self, rows: range, width: int) -> np.ndarray:
        vectors = np.empty((len(rows), width), np.float32)
        for vector, (number, path) in zip(vectors, self._lines[rows.start : rows.stop], strict=True):
            try:
                vector[:] = _read_vector(path, width)
            except UserError as error:
                raise UserError(f"{self._path}:{number}: {error}") from None
        return vectors


def _read_vector(path: str, width: int) -> np.ndarray:
    with open_input(path) as file:
        data = file.read(4 * width + 1)
    if len(data) != 4 * width:
        raise UserError(f"{path}: {width} float32 values take exactly {4 * width} bytes; check its size.")
    vector = np.frombuffer(data, "<f4")
    if not np.isfinite(vector).all():
        raise UserError(f"{path}: holds NaN or infinite values; write it again, as little-endian float32.")
    return vector
