"""From the `source` of a layer to the shards it names."""

import glob
import itertools
import math
import os
import re
from pathlib import Path

from braceexpand import braceexpand

from caffepy.data.store.download import OBJECT_STORES
from caffepy.errors import UserError
from caffepy.files import MissingFile, on_disk
from caffepy.urls import SCHEME, is_url

MAX_SHARDS = 100_000

_DATABASE_FILES = ("data.mdb", "CURRENT")
_SCHEMES = ("http", "https", *OBJECT_STORES)
# In a URL's login, host or query, a comma or `::` need not start the next source.
_URL = rf"{SCHEME}(?:[^/\s]*@)?(?:\[.*?\])?(?:{{.*?}}|[^?\n])*?(?:\?.*?(?=::|,\s*{SCHEME}|$))?"
_PART = re.compile(rf"\s*({_URL}|(?:{{.*?}}|.)*?)(?:::|,|$)", re.MULTILINE)
_COMPANION = re.compile(r"(\.(idx|lst|md|json|bin|binaryproto|parquet|bak)|~|-lock|(^|/)property)$")
_ARCHIVE = re.compile(r"\.(tar|tgz|tar\.\w+|rec|recordio|h5|hdf5)$")
_NOTE = re.compile(r"\.(txt|csv|tsv|log|ya?ml|py|sh|md5|sha\d+)$")
_CLUTTER = re.compile(
    r"(^|/)((__MACOSX|@eaDir|\.ipynb_checkpoints|\.git)(/|$)"
    r"|((\._|~\$)[^/]*|\.DS_Store|\.directory|\.git\w+|Thumbs\.db"
    r"|[dD]esktop\.ini|(README|LICEN[CS]E)(\.md|\.txt)?|_SUCCESS|(MD5|SHA\d+)SUMS)$)"
)


def is_clutter(path: str) -> bool:
    """Whether this is among what systems and people leave beside data."""
    return bool(_CLUTTER.search(path))


def expand(source: str) -> list[str]:
    """Takes lists (`a,b` or `a::b`), brace ranges, globs and folders of shards. Matches are sorted."""
    return [shard for shards in expand_each(source) for shard in shards]


def expand_each(source: str) -> list[list[str]]:
    """The shards of each of the sources that `,` or `::` joins."""
    if not source.strip(" \t\n,:{}"):
        raise UserError("the source is empty; name a database, a file or a pattern of shards.")
    if "\0" in source:
        raise UserError("the source holds \\0, which no file name can; write / between folders.")
    if os.path.exists(whole := on_disk(source)):
        return [_shards_at(whole)]
    joined = []
    for part in _PART.findall(source):
        check_scheme(part)
        shards = []
        for name in _without_braces(part.strip()):
            shards += [name] if is_url(name) else _matches(os.path.expanduser(name))
        if shards:
            joined.append(shards)
    return joined


def check_scheme(address: str) -> None:
    if address.startswith("pipe:"):  # The command is not shown: it may hold a token.
        raise UserError("a source that starts with pipe: is never run; give the shards' paths or URLs.")
    if is_url(address) and not address.startswith(tuple(f"{scheme}:" for scheme in _SCHEMES)):
        raise UserError(
            f"{address}: not a kind of address that is read; use a path or {', '.join(_SCHEMES)}."
        )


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
    if os.path.exists(path := on_disk(pattern)):
        return _shards_at(path)
    folder, files = os.path.split(pattern)
    pattern = os.path.join(on_disk(folder), files)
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
    names = [name for name in names if not (_COMPANION.search(name) or is_clutter(os.path.basename(name)))]
    has_archives = any(map(_ARCHIVE.search, names))
    return [name for name in names if not (has_archives and _NOTE.search(name))]
