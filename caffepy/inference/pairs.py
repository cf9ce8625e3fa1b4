"""Verification sets: pairs of photos, and whether each pair shows one person."""

import os
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import dropwhile
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from caffepy.errors import UserError
from caffepy.files import on_disk, open_input
from caffepy.inference.packed import unpack
from caffepy.text import cells, lines, streamed

DEFAULT_FOLDS = 10
IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".pgm", ".ppm", ".bmp", ".webp", ".tif", ".tiff")
_FORMS = "'name i j', 'name1 i name2 j' or 'path1 path2 1|0'"
_PLAIN_LINE = re.compile(r'([^\s;,|"]+)([ \t;,|])([^\s;,|"]+)\2([01])')
_BYTES_OF_A_PHOTO = 150  # Its Python objects.

_Name = str | tuple[str, str]  # A path, or LFW's person and number.


@dataclass(frozen=True, slots=True)
class Photo:
    place: str  # For messages.
    content: bytes | None = None  # Without it, `place` is the file to read.

    def read(self) -> bytes:
        return Path(self.place).read_bytes() if self.content is None else self.content


@dataclass(frozen=True)
class PairSet:
    photos: list[Photo]  # Each only once, however many pairs it is in.
    pairs: NDArray[np.int32]  # [N, 2], into photos.
    same: NDArray[np.bool_]
    folds: int

    @property
    def nbytes(self) -> int:
        photos = sum(
            _BYTES_OF_A_PHOTO + len(photo.place) + len(photo.content or b"") for photo in self.photos
        )
        return photos + self.pairs.nbytes + self.same.nbytes


def read_pairs(path: str, images: str = "") -> PairSet:
    """Reads a .bin file or a pairs.txt, whose photos are under `images` or else beside it."""
    with open_input(path) as file:
        if path.lower().endswith(".bin") or file.peek().startswith(b"\x80"):
            pairs = _read_packed(file.read(), path)
        else:
            pairs = _read_list(streamed(file), path, Path(on_disk(images or os.path.dirname(path))))
    if len(pairs.same) < 2:
        raise UserError(f"{path}: holds {len(pairs.same)} pairs; cross-validation needs at least 2")
    return pairs


def _read_packed(content: bytes, path: str) -> PairSet:
    images, same = unpack(content, path)
    numbers: dict[bytes, int] = {}
    pairs = np.array([numbers.setdefault(image, len(numbers)) for image in images], np.int32)
    first_uses = np.unique(pairs, return_index=True)[1]
    photos = [Photo(f"{path}: image {use}", images[use]) for use in first_uses]
    return PairSet(photos, pairs.reshape(-1, 2), np.array(same, bool), DEFAULT_FOLDS)


def _read_list(text: Iterable[str], path: str, root: Path) -> PairSet:
    """A list may have many millions of lines, so none is kept."""
    listed = ((number, _fields(line)) for number, line in lines(text) if not line.startswith("#"))
    rows = dropwhile(lambda row: _is_heading(row[1]), listed)
    album, pairs, same, flags = _Album(root), array("i"), bytearray(), set()
    header_line, promised, folds = 0, 0, DEFAULT_FOLDS
    for line, fields in rows:
        # LFW's header: the folds and the pairs of each kind in a fold, or the latter alone.
        if not (same or header_line) and len(fields) <= 2 and all(map(_is_number, fields)):
            header_line, promised = line, 2 * prod(map(int, fields))
            if len(fields) == 2 and int(fields[0]) > 1:
                folds = int(fields[0])
            continue
        try:
            first, second, flag = _pair(fields)
            pairs.extend((album[first], album[second]))
        except UserError as error:
            raise UserError(f"{path}:{line}: {error}") from None
        same.append(flag == "1")
        flags.add(flag)
    if {"0", "-1"} <= flags:
        raise UserError(f"{path}: its flags include both 0 and -1; use 1 for one person and 0 for two")
    if header_line and promised != len(same):
        raise UserError(
            f"{path}:{header_line}: the header promises {promised} pairs, but {len(same)} follow; "
            "restore the missing lines, or correct or delete the header"
        )
    photos = list(map(Photo, album.files))
    return PairSet(photos, np.frombuffer(pairs, np.int32).reshape(-1, 2), np.frombuffer(same, bool), folds)


class _Album(dict[_Name, int]):
    """Numbers the photos in the order of their first use, and looks for each on disk just once."""

    def __init__(self, root: Path) -> None:
        self.files: dict[str, int] = {}  # Two names may lead to one file.
        self._root = root

    def __missing__(self, name: _Name) -> int:
        self[name] = number = self.files.setdefault(self._find(name), len(self.files))
        return number

    def _find(self, name: _Name) -> str:
        if isinstance(name, str):
            candidates = [name]
        else:
            person, number = name
            candidates = [f"{person}/{person}_{int(number):04d}{suffix}" for suffix in IMAGE_SUFFIXES]
        for candidate in candidates:
            if os.path.isfile(file := self._root / on_disk(candidate, f"{self._root}/")):
                return str(file)
        raise UserError(
            f"there is no photo {self._root / candidates[0]}; name the folder of the photos with --images, "
            "or with images: in a solver"
        )


def _fields(line: str) -> list[str]:
    """Spaces separate the fields only where nothing else does, so that names may hold them."""
    line = line.removesuffix(".0")  # A flag that went through floats.
    if plain := _PLAIN_LINE.fullmatch(line):  # The same fields, several times as fast.
        return [plain[1], plain[3], plain[4]]
    for separator in "\t;,|":
        fields = [field for field in cells(line, separator) if field] if separator in line else []
        if len(fields) > 1 and _is_number(fields[-1].removeprefix("-")):
            return fields
    return cells(line, None)


def _is_heading(fields: list[str]) -> bool:
    """A title, or the names of the columns."""
    return not any(_is_number(field) or "/" in field or field.endswith(IMAGE_SUFFIXES) for field in fields)


def _is_number(field: str) -> bool:
    return field.isdecimal() and len(field) < 10


def _pair(fields: list[str]) -> tuple[_Name, _Name, str]:
    """Two photos and a flag, which is "1" for one person. LFW's lines for two people have an empty one."""
    match fields:
        case [name, i, j] if _is_number(i) and _is_number(j):
            return (name, i), (name, j), "1"
        case [name, i, other, j] if _is_number(i) and _is_number(j):
            return (name, i), (other, j), "1" if name == other else ""
        case [first, second, "0" | "1" | "-1" as flag]:
            return first, second, flag
    raise UserError(f"expected {_FORMS}, separated by tabs, commas or spaces, not {' '.join(fields)[:80]!r}")
