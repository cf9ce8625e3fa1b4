"""Draws verification pairs from a folder that holds one folder of photos for each person."""

import random
import re
from collections.abc import Callable
from itertools import accumulate
from math import comb
from pathlib import Path

from caffepy.data.sources.paths import is_clutter
from caffepy.errors import UserError
from caffepy.inference.pairs import DEFAULT_FOLDS, IMAGE_SUFFIXES

_Pair = tuple[str, str]


def draw_pairs(root: Path, most: int, seed: int) -> list[tuple[str, str, bool]]:
    """Up to `most` distinct pairs. The two kinds alternate, so that every fold is balanced."""
    people = [photos for folder in sorted(root.iterdir()) if (photos := _photos(folder, root))]
    everyone = [(person, photo) for person, photos in enumerate(people) for photo in photos]
    within = [comb(len(photos), 2) for photos in people]
    count = min(most // 2, sum(within), comb(len(everyone), 2) - sum(within))
    if count == 0:
        raise UserError(
            f"{root}: holds {len(everyone)} photos in {len(people)} folders; pairs need a folder for each of "
            "at least two people, and two photos of one of them"
        )
    if count > DEFAULT_FOLDS:
        count -= count % DEFAULT_FOLDS
    generator = random.Random(seed)
    cumulative = list(accumulate(within))

    def same() -> _Pair:
        first, second = sorted(generator.sample(generator.choices(people, cum_weights=cumulative)[0], 2))
        return first, second

    def different() -> _Pair | None:
        (person, first), (other, second) = sorted(generator.sample(everyone, 2))
        return None if person == other else (first, second)

    kinds = zip(_distinct(same, count), _distinct(different, count), strict=True)
    return [pair for one, two in kinds for pair in ((*one, True), (*two, False))]


def _photos(folder: Path, root: Path) -> list[str]:
    if folder.name.startswith("."):
        return []
    files = [file for file in sorted(folder.rglob("[!.]*")) if file.suffix.lower() in IMAGE_SUFFIXES]
    names = [name for file in files if not is_clutter(name := str(file.relative_to(root)))]
    # The prefix keeps a name such as "#1" from being read back as a comment.
    return [re.sub("^#", "./#", name) for name in names]


def _distinct(draw: Callable[[], _Pair | None], count: int) -> list[_Pair]:
    found: dict[_Pair, None] = {}
    while len(found) < count:
        if pair := draw():
            found[pair] = None
    return list(found)
