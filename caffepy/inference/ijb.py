"""Reads IJB-B and IJB-C, in the layout that insightface distributes."""

import os
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from caffepy.data.landmarks import read_faces
from caffepy.data.number_lists import is_remark, named_rows, split, unexpected
from caffepy.data.samples import Array, Indices
from caffepy.errors import UserError
from caffepy.files import on_disk, open_input
from caffepy.inference.pairs import Photo
from caffepy.text import lines, streamed

_PAIR_FORM = "template1 template2 1|0"
_LINES_AT_ONCE = 1 << 14
_LARGEST_ID = 10**15  # Floats hold it exactly.


@dataclass(frozen=True)
class TemplateSet:
    """A template is the weighted sum of the embeddings of its photos."""

    photos: list[Photo]
    landmarks: Array  # [photos, 5, 2]
    weights: Array
    template_of_photo: Indices  # From 0, without gaps.
    pairs: NDArray[np.int32]  # [N, 2], of templates.
    same: NDArray[np.bool_]


def read_ijb(folder: str, images: str = "") -> TemplateSet:
    faces_path, members_path, pairs_path = (
        _find(folder, ending) for ending in ("name_5pts_score", "face_tid_mid", "template_pair_label")
    )
    root = os.path.join(on_disk(images or os.path.join(folder, "loose_crop")), "")
    photos: list[Photo] = []
    points, scores, ids = array("f"), array("d"), array("q")
    members = named_rows(members_path, (2,), "name template media")
    for face, member in zip_longest(read_faces(faces_path), members):
        if face is None or member is None:
            short, long = (faces_path, members_path) if face is None else (members_path, faces_path)
            raise UserError(f"{short}: it ends after {len(photos)} photos, but {long} goes on; restore it")
        line, name, template_and_media = member
        if name != face.name:
            raise UserError(
                f"{members_path}:{line}: it names '{name}', but {faces_path}:{face.line} names "
                f"'{face.name}'; both must list the same photos in the same order"
            )
        if not all(map(_is_id, template_and_media)):
            raise UserError(f"{members_path}:{line}: the template and the media must be whole numbers")
        if not os.path.isfile(photo := root + on_disk(name, root)):
            raise UserError(
                f"{faces_path}:{face.line}: there is no photo {photo}; restore it, or name the folder of "
                "the photos with --images"
            )
        photos.append(Photo(photo))
        points.extend(face.points)
        scores.append(face.score)
        ids.extend(map(int, template_and_media))
    media = np.array(ids).reshape(-1, 2)
    templates, template_of_photo = np.unique(media[:, 0], return_inverse=True)
    _, media_of_photo, media_sizes = np.unique(media, axis=0, return_inverse=True, return_counts=True)
    # The frames of a video count as one photo together.
    weights = np.array(scores) / media_sizes[media_of_photo.ravel()]
    landmarks = np.array(points).reshape(-1, 5, 2)
    return TemplateSet(photos, landmarks, weights, template_of_photo, *_read_pairs(pairs_path, templates))


def _find(folder: str, ending: str) -> str:
    found = sorted(Path(on_disk(folder), "meta").glob(f"ijb[bc]_{ending}.txt"))
    if not found:
        raise UserError(
            f"{folder}: it has no meta/ijbb_{ending}.txt or meta/ijbc_{ending}.txt; name the folder that "
            "holds meta and loose_crop"
        )
    if len(found) > 1:
        raise UserError(f"{folder}: it holds both IJB-B and IJB-C; give each a folder of its own")
    return str(found[0])


def _read_pairs(path: str, templates: Indices) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    pairs, same = array("i"), bytearray()
    for line_numbers, rows in _pair_rows(path):
        places = templates.searchsorted(rows[:, :2]).clip(max=len(templates) - 1)
        for row, column in np.argwhere(templates[places] != rows[:, :2])[:1]:
            raise UserError(
                f"{path}:{line_numbers[row]}: template {rows[row, column]} has no photos; check that the "
                "lists are of one set"
            )
        pairs.frombytes(places.astype(np.int32).tobytes())
        same += (rows[:, 2] == 1).tobytes()
    if len(same) < 2:
        raise UserError(f"{path}: holds {len(same)} pairs; scoring needs at least 2")
    return np.frombuffer(pairs, np.int32).reshape(-1, 2), np.frombuffer(same, bool)


def _pair_rows(path: str) -> Iterator[tuple[Indices, Indices]]:
    """Line numbers, and [lines, 3] values. There are millions of lines, so NumPy reads the plain ones."""
    with open_input(path) as file:
        text, lines_before, at_top = streamed(file), 0, True
        while block := list(islice(text, _LINES_AT_ONCE)):
            line_numbers, rows = _plain_rows(block) or _rows_one_by_one(block, path, lines_before, at_top)
            yield line_numbers + lines_before, rows
            lines_before += len(block)
            at_top = at_top and not len(rows)


def _plain_rows(block: list[str]) -> tuple[Indices, Indices] | None:
    with suppress(ValueError):
        if block[0].strip():  # NumPy would warn of a block without data.
            rows = np.loadtxt(block, np.int64, comments=None, ndmin=2)
            if rows.shape == (len(block), 3) and np.isin(rows[:, 2], (0, 1)).all():
                return np.arange(len(block)) + 1, rows
    return None


def _rows_one_by_one(block: list[str], path: str, lines_before: int, at_top: bool) -> tuple[Indices, Indices]:
    line_numbers: list[int] = []
    rows = []
    for number, line in lines(block):
        words, values = split(line)
        if not line[0].isdecimal() and is_remark(line, values, at_top and not line_numbers):
            continue
        if words or len(values) != 3 or values[2] not in (0, 1) or not all(map(_is_id, values)):
            raise unexpected(f"{path}:{lines_before + number}", _PAIR_FORM, line)
        line_numbers.append(number)
        rows.append(values)
    return np.array(line_numbers, np.int64), np.array(rows, np.int64).reshape(-1, 3)


def _is_id(value: float) -> bool:
    return value.is_integer() and abs(value) < _LARGEST_ID
