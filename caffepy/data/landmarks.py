"""Files that give five landmarks for each photo."""

import hashlib
import os
import unicodedata
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caffepy.data.number_lists import named_rows
from caffepy.data.samples import Array, BadRecord
from caffepy.errors import UserError
from caffepy.text import decoded

_FORM = "name x1 y1 ... x5 y5 [score]"
_LARGEST_VALUE = 1e6
_DIGEST_BYTES = 16


class Face(NamedTuple):
    line: int
    name: str
    points: list[float]  # x1 y1 ... x5 y5
    score: float  # The detector's; 1 if the file has none.


def read_faces(path: str) -> Iterator[Face]:
    for line, name, values in named_rows(path, (10, 11), _FORM):
        points, score = values[:10], values[10] if len(values) == 11 else 1.0
        if max(map(abs, values)) > _LARGEST_VALUE:
            raise UserError(f"{path}:{line}: a value is past {_LARGEST_VALUE:,.0f}; give positions in pixels")
        if max(max(axis) - min(axis) for axis in (points[::2], points[1::2])) <= 1:
            raise UserError(
                f"{path}:{line}: the five points lie within one pixel; give them in pixels, or leave out "
                "a photo in which no face was found"
            )
        yield Face(line, name, points, score)


class Landmarks:
    """Finds a photo's points by its name. It keeps digests, since there may be many millions of names."""

    def __init__(self, path: str) -> None:
        self.path = path
        digests, lines, points = bytearray(), array("I"), array("f")
        for face in read_faces(path):
            digests += _digest(face.name)
            lines.append(face.line)
            points.extend(face.points)
        unsorted = np.frombuffer(digests, f"S{_DIGEST_BYTES}")
        self._rows = unsorted.argsort(kind="stable")
        self._digests = unsorted[self._rows]
        self._points = np.frombuffer(points, np.float32).reshape(-1, 5, 2)
        for repeat in np.flatnonzero(self._digests[1:] == self._digests[:-1]):
            first, second = self._rows[repeat : repeat + 2]
            if (self._points[first] != self._points[second]).any():
                raise UserError(
                    f"{path}:{lines[second]}: line {lines[first]} gives other points for this photo; "
                    "keep one face for each photo"
                )

    def of(self, name: str) -> Array:
        digest = np.array(_digest(name), self._digests.dtype)
        place = self._digests.searchsorted(digest)
        if place == len(self._digests) or self._digests[place] != digest:
            raise BadRecord(f"{self.path} has no line for '{name}'")
        return np.asarray(self._points[self._rows[place]])


def _digest(name: str) -> bytes:
    """The same for a path that was typed on another system."""
    spelling = unicodedata.normalize("NFC", os.path.normpath(decoded(name).replace("\\", "/")))
    return hashlib.blake2b(spelling.encode(errors="replace"), digest_size=_DIGEST_BYTES).digest()
