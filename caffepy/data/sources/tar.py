"""Finds the files in a tar. `tarfile` does that too, but at a tenth of the speed."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from caffepy.data.samples import BadRecord

BLOCK = 512

_END = bytes(BLOCK)
_REGULAR = b"0\x007"
_LONG_NAME, _EXTENDED = b"Lx"
_MAX_EXTENSION = 1 << 20


class BadTar(BadRecord):
    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


def members(file: BinaryIO, file_size: int) -> Iterator[tuple[bytes, int, int]]:
    """The name, offset and size of each regular file. Tars that were joined by `cat` are read through."""
    overrides: dict[bytes, bytes] = {}
    header, at = b"", 0
    while at < file_size:
        file.seek(at)
        header = file.read(BLOCK)
        if not header.strip(b"\0"):
            header, at = _END, at + BLOCK
            continue
        name, kind, size = _parse_header(header, at)
        if kind in _REGULAR and overrides:
            name = overrides.get(b"path", name)
            size = int(overrides[b"size"]) if b"size" in overrides else size
        if at + BLOCK + size > file_size:
            raise BadTar(at, f"the file is cut short inside {name.decode(errors='replace')!r}")
        if kind in (_LONG_NAME, _EXTENDED):
            if size > _MAX_EXTENSION:
                raise BadTar(at, "the tar header is damaged")
            overrides |= _parse_extension(kind, file.read(size))
        elif kind != ord("K"):
            overrides = {}
            if kind in _REGULAR:
                yield name, at + BLOCK, size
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
    if kind == _LONG_NAME:
        return {b"path": content.rstrip(b"\0")}
    found = re.findall(rb"(?m)^\d+ (?:(path)=(.*)|(size)=(\d{1,19}))$", content)
    return {path or size: name or digits for path, name, size, digits in found}
