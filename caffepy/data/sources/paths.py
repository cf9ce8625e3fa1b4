"""From the `source` of a layer to the shards it names."""

import glob
import itertools
import math
import os
import re
from pathlib import Path

from braceexpand import braceexpand

from caffepy.errors import UserError
from caffepy.files import MissingFile
from caffepy.urls import is_url

MAX_SHARDS = 100_000

_DATABASE_FILES = ("data.mdb", "CURRENT")
_COMPANIONS = {".idx", ".lst", ".md", ".json", ".bin", ".binaryproto"}


def expand(source: str) -> list[str]:
    """Takes lists (`a,b` or `a::b`), brace ranges, globs and folders of shards. Matches are sorted."""
    if not source.strip(" \t\n,:{}"):
        raise UserError("the source is empty; name a database, a file or a pattern of shards.")
    if os.path.exists(source):
        return _shards_at(source)
    shards = []
    for part in re.split(r"::|\n|,(?![^{]*})", source):
        for name in _without_braces(part.strip()):
            shards += [name] if is_url(name) else _matches(os.path.expanduser(name))
    return shards


def _without_braces(pattern: str) -> list[str]:
    # The library unrolls every range before it yields a name, so they are measured first.
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)", pattern)
    count = math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges)
    try:
        names = list(itertools.islice(braceexpand(pattern), MAX_SHARDS + 1)) if count <= MAX_SHARDS else []
    except ValueError:
        raise UserError(f"{pattern}: the braces do not match; write a range as {{000..127}}.") from None
    if max(count, len(names)) > MAX_SHARDS:
        raise UserError(f"{pattern}: past the limit of {MAX_SHARDS:,} shards; check the range.")
    return [name for name in names if name]


def _matches(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return _shards_at(pattern)
    if matches := _without_companions(sorted(glob.glob(pattern))):
        return matches
    start = "" if os.path.isabs(pattern) else f" Relative paths start from {os.getcwd()}."
    problem = "nothing matches" if glob.has_magic(pattern) else "no such file or folder"
    raise MissingFile(f"{pattern}: {problem}; check the path.{start}")


def _shards_at(name: str) -> list[str]:
    path = Path(name)
    if not path.is_dir() or any((path / file).exists() for file in _DATABASE_FILES):
        return [name]
    if (path / "train.rec").exists():
        return [str(path / "train.rec")]
    if shards := _without_companions(sorted(glob.glob(os.path.join(glob.escape(name), "*")))):
        return shards
    raise UserError(f"{name}: this folder holds no database and no shards; check the path.")


def _without_companions(names: list[str]) -> list[str]:
    return [name for name in names if Path(name).suffix not in _COMPANIONS and Path(name).name != "property"]
