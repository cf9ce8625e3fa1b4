"""Verification sets: pairs of photos, and whether each pair shows one person."""

import os
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from caffepy.errors import UserError
from caffepy.files import on_disk, open_input
from caffepy.inference.packed import unpack
from caffepy.text import as_written, cells, lines

DEFAULT_FOLDS = 10
IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".pgm", ".ppm", ".bmp", ".webp", ".tif", ".tiff")
_FORMS = "'name i j', 'name1 i name2 j' or 'path1 path2 1|0'"


@dataclass(frozen=True)
class Photo:
    place: str  # For messages.
    source: bytes | Path

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


@dataclass(frozen=True)
class PairSet:
    photos: list[Photo]  # Each only once, however many pairs it is in.
    pairs: NDArray[np.intp]  # [N, 2], into photos.
    same: NDArray[np.bool_]
    folds: int


def read_pairs(path: str, images: str = "") -> PairSet:
    """Reads a .bin file or a pairs.txt, whose photos are under `images` or else beside it."""
    with open_input(path) as file:
        content = file.read()
    if path.lower().endswith(".bin") or content.startswith(b"\x80"):
        encoded, same = unpack(content, path)
        photos = [Photo(f"{path}: image {index}", image) for index, image in enumerate(encoded)]
        folds = DEFAULT_FOLDS
    else:
        photos, same, folds = _parse_list(
            as_written(content), path, Path(on_disk(images or os.path.dirname(path)))
        )
    if len(same) < 2:
        raise UserError(f"{path}: holds {len(same)} pairs; cross-validation needs at least 2")
    index_of: dict[bytes | Path, int] = {}
    pairs = np.reshape([index_of.setdefault(photo.source, len(index_of)) for photo in photos], (-1, 2))
    first_uses = np.unique(pairs, return_index=True)[1]
    return PairSet([photos[use] for use in first_uses], pairs, np.array(same), folds)


def _parse_list(text: str, path: str, root: Path) -> tuple[list[Photo], list[bool], int]:
    rows = [(number, _fields(line)) for number, line in lines(text) if not line.startswith("#")]
    rows = list(dropwhile(lambda row: _is_heading(row[1]), rows))
    if {"0", "-1"} <= {fields[-1] for _, fields in rows if not any(map(_is_number, fields[:-1]))}:
        raise UserError(f"{path}: its flags include both 0 and -1; use 1 for one person and 0 for two")
    folds = DEFAULT_FOLDS
    # LFW's header: the folds and the pairs of each kind in a fold, or the latter alone.
    if rows and len(rows[0][1]) <= 2 and all(map(_is_number, rows[0][1])):
        number, header = rows.pop(0)
        promised = 2 * int(header[-1]) * (int(header[0]) if len(header) == 2 else 1)
        if len(header) == 2 and int(header[0]) > 1:
            folds = int(header[0])
    else:
        number, promised = 0, len(rows)
    pairs = [_pair(fields, root, f"{path}:{line}") for line, fields in rows]
    if promised != len(pairs):
        raise UserError(
            f"{path}:{number}: the header promises {promised} pairs, but {len(pairs)} follow; "
            "restore the missing lines, or correct or delete the header"
        )
    photos = [Photo(str(file), file) for *files, _ in pairs for file in files]
    return photos, [same for *_, same in pairs], folds


def _fields(line: str) -> list[str]:
    """Spaces separate the fields only where nothing else does, so that names may hold them."""
    line = line.removesuffix(".0")  # A flag that went through floats.
    for separator in "\t;,|":
        fields = [field for field in cells(line, separator) if field]
        if len(fields) > 1 and _is_number(fields[-1].removeprefix("-")):
            return fields
    return cells(line, None)


def _is_heading(fields: list[str]) -> bool:
    """A title, or the names of the columns."""
    return not any(_is_number(field) or "/" in field or field.endswith(IMAGE_SUFFIXES) for field in fields)


def _is_number(field: str) -> bool:
    return field.isdecimal() and len(field) < 10


def _pair(fields: list[str], root: Path, place: str) -> tuple[Path, Path, bool]:
    match fields:
        case [name, i, j] if _is_number(i) and _is_number(j):
            return _numbered(root, name, i, place), _numbered(root, name, j, place), True
        case [name, i, other, j] if _is_number(i) and _is_number(j):
            return _numbered(root, name, i, place), _numbered(root, other, j, place), name == other
        case [first, second, "0" | "1" | "-1" as flag]:
            return _existing(root, [first], place), _existing(root, [second], place), flag == "1"
    raise UserError(
        f"{place}: expected {_FORMS}, separated by tabs, commas or spaces, not {' '.join(fields)[:80]!r}"
    )


def _numbered(root: Path, name: str, number: str, place: str) -> Path:
    return _existing(root, [f"{name}/{name}_{int(number):04d}{suffix}" for suffix in IMAGE_SUFFIXES], place)


def _existing(root: Path, names: list[str], place: str) -> Path:
    for name in names:
        if os.path.isfile(candidate := root / on_disk(name, f"{root}/")):
            return candidate
    raise UserError(
        f"{place}: there is no photo {root / names[0]}; name the folder of the photos with --images, "
        "or with images: in a solver"
    )
