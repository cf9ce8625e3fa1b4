"""Finds the files in a tar. `tarfile` does that too, but at a tenth of the speed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from posixpath import dirname, join, normpath
from typing import BinaryIO, NamedTuple

from caffepy.data.samples import BadRecord

BLOCK = 512
ELSEWHERE = -1

_END = bytes(BLOCK)
_REGULAR = b"0\x007"
_HARD_LINK, _SYMBOLIC_LINK, _SPARSE, _LONG_NAME, _LONG_TARGET, _EXTENDED = b"12SLKx"
_MAX_EXTENSION = 1 << 20
_LINKS_IN_A_ROW = 8

Member = tuple[bytes, int, int]


class _Entry(NamedTuple):
    name: bytes
    offset: int
    size: int
    target: bytes | None = None  # Of a link.


class BadTar(BadRecord):
    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


def members(file: BinaryIO, file_size: int) -> Iterator[Member]:
    """The name, offset and size of each file. A link has its target's, or the size `ELSEWHERE`."""
    by_path: dict[bytes, list[_Entry]] = {}
    for entry in _entries(file, file_size):
        if entry.target is None:
            yield entry.name, entry.offset, entry.size
            continue
        if not by_path:  # Few tars have links, so only they pay for this.
            with suppress(BadTar):
                for each in _entries(file, file_size):
                    by_path.setdefault(normpath(each.name), []).append(each)
        yield entry.name, *_content(entry, by_path)


def _content(entry: _Entry, by_path: dict[bytes, list[_Entry]]) -> tuple[int, int]:
    for _ in range(_LINKS_IN_A_ROW):
        if entry.target is None:
            return entry.offset, entry.size
        if not (named := by_path.get(normpath(entry.target))):
            break
        earlier = [each for each in named if each.offset < entry.offset]
        entry = earlier[-1] if earlier else named[0]
    return entry.offset, ELSEWHERE


def _entries(file: BinaryIO, file_size: int) -> Iterator[_Entry]:
    """Tars that were joined by `cat` are read through."""
    overrides: dict[bytes, bytes] = {}
    header, at = b"", 0
    while at < file_size:
        file.seek(at)
        header = file.read(BLOCK)
        if not header.strip(b"\0"):
            header, at = _END, at + BLOCK
            continue
        name, kind, size = _parse_header(header, at)
        name = overrides.get(b"path", name)
        if kind in _REGULAR and b"size" in overrides:
            size = int(overrides[b"size"])
        if at + BLOCK + size > file_size:
            raise BadTar(at, f"the file is cut short inside {name.decode(errors='replace')!r}")
        if kind in (_LONG_NAME, _LONG_TARGET, _EXTENDED):
            if size > _MAX_EXTENSION:
                raise BadTar(at, "the tar header is damaged")
            overrides |= _parse_extension(kind, file.read(size))
        else:
            if kind in _REGULAR:
                yield _Entry(name, at + BLOCK, size)
            elif kind in (_HARD_LINK, _SYMBOLIC_LINK):
                target = overrides.get(b"linkpath") or header[157:257].partition(b"\0")[0]
                yield _Entry(
                    name, at + BLOCK, 0, target if kind == _HARD_LINK else join(dirname(name), target)
                )
            elif kind == _SPARSE:
                raise BadTar(at, "it holds a sparse file; make the tar without --sparse")
            overrides = {}
        at += BLOCK + size + -size % BLOCK
    if header != _END:
        raise BadTar(at, "the file is cut short: the mark that ends a tar is missing")


def is_cut(path: Path) -> bool:
    """Whether a tar that is not compressed lacks the mark at its end."""
    with path.open("rb") as file:
        is_plain = file.read(BLOCK).startswith(b"ustar", 257)
        file.seek(max(0, path.stat().st_size - BLOCK))
        return is_plain and file.read() != _END


def _parse_header(header: bytes, at: int) -> tuple[bytes, int, int]:
    if len(header) < BLOCK:
        raise BadTar(at, "the file is cut short")
    try:
        if int(header[148:156].strip(b"\0 "), 8) != sum(header) - sum(header[148:156]) + 8 * ord(" "):
            raise ValueError
        field = header[124:136]
        size = int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b"\0 ") or b"0", 8)
        if size < 0:
            raise ValueError
    except ValueError:
        raise BadTar(at, "the tar header is damaged") from None
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        name = header[345:500].partition(b"\0")[0] + b"/" + name
    return name, header[156], size


def _parse_extension(kind: int, content: bytes) -> dict[bytes, bytes]:
    if kind != _EXTENDED:
        return {b"path" if kind == _LONG_NAME else b"linkpath": content.rstrip(b"\0")}
    found = re.findall(rb"(?m)^\d+ (?:(path|linkpath)=(.*)|(size)=(\d{1,19}))$", content)
    return {path or size: name or digits for path, name, size, digits in found}
