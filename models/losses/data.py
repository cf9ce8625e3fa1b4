"""Shrinks the drawings in Omniglot's zips, and sorts them into the LMDBs of the comparison.

train       most of the background alphabets, with a label for each character
known       two more drawings of each of those characters
held_out    the other background alphabets, on which settings are chosen; a label for each alphabet
evaluation  the evaluation alphabets, likewise
one_shot    the authors' runs, each example before its query
"""

import shutil
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import cv2
import lmdb
import numpy as np
from omniglot import unpack

import caffepy

ZIPS = Path("data/omniglot")
FOLDER = ZIPS / "small"
SIDE = 24
HELD_OUT_ALPHABETS = slice(None, None, 6)
KNOWN_DRAWINGS = 2


def shrunk(png: bytes) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE)
    # A bilinear resize would step over thin strokes.
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def write_lmdb(path: Path, drawings_by_label: Iterable[Iterable[bytes]]) -> None:
    samples = ((png, label) for label, drawings in enumerate(drawings_by_label) for png in drawings)
    with lmdb.open(str(path), map_size=2**30) as database, database.begin(write=True) as writing:
        for number, (png, label) in enumerate(samples):
            datum = caffepy.io.array_to_datum(shrunk(png)[None], label)
            writing.put(b"%08d" % number, datum.SerializeToString())


def prepare() -> None:
    background, evaluation = (
        unpack.read(ZIPS / f"images_{part}.zip", partial(unpack.alphabets, part=part))
        for part in ("background", "evaluation")
    )
    one_shot = unpack.read(ZIPS / "all_runs.zip", unpack.one_shot)
    held_out = background[HELD_OUT_ALPHABETS]
    del background[HELD_OUT_ALPHABETS]
    characters = list(chain(*background))
    sets: dict[str, Iterable[Iterable[bytes]]] = {
        "train": [drawings[:-KNOWN_DRAWINGS] for drawings in characters],
        "known": [drawings[-KNOWN_DRAWINGS:] for drawings in characters],
        "held_out": [chain(*alphabet) for alphabet in held_out],
        "evaluation": [chain(*alphabet) for alphabet in evaluation],
        "one_shot": [one_shot.values()],
    }
    unfinished = FOLDER.with_suffix(".part")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    for name, drawings_by_label in sets.items():
        write_lmdb(unfinished / f"{name}_lmdb", drawings_by_label)
    unfinished.rename(FOLDER)
