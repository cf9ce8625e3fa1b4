"""Checksums of a snapshot's files, appended to its solver state.

The seal is a field that Caffe skips. It ends in a footer, so it is found without parsing what may be damaged.
"""

import json
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from caffepy.files import open_input
from caffepy.schema import pb
from caffepy.weights.payload import Extent
from caffepy.weights.stored import DamagedFile, map_file
from caffepy.weights.wire import header

_FOOTER = struct.Struct("<II8s")  # the table's length and checksum, then the mark
_MARK = b"caffepy\n"
_BLOCK_BYTES = 1 << 22


class Seal(NamedTuple):
    """Here the solver state itself goes by the empty name, so that it may be renamed."""

    sizes: dict[str, int]
    extents: list[Extent]

    def check_sizes(self, state: Path) -> None:
        for name, size in self.sizes.items():
            path = _path(state, name)
            if not path.exists():
                raise DamagedFile(
                    f"{path}: this part of the snapshot is missing; put it beside {state.name}."
                )
            if name and (found := path.stat().st_size) != size:
                raise DamagedFile(
                    f"{path}: has {found} bytes, but was saved with {size}; use another snapshot."
                )

    def check_content(self, state: Path, rank: int = 0, ranks: int = 1) -> None:
        """Each rank checks its share."""
        for extent in sorted(self.extents, key=lambda extent: extent.length)[rank::ranks]:
            path = _path(state, extent.file)
            with open_input(path) as file:
                checksum = _checksum(file, extent.offset, extent.length)
            if checksum != extent.crc32:
                raise DamagedFile(
                    f"{path}: was damaged or edited after it was saved (wrong checksum in bytes "
                    f"{extent.offset} to {extent.offset + extent.length}); use another snapshot."
                )


def append_seal(state: Path, written: Iterable[Extent]) -> None:
    """Seals every file in the folder of `state`. Bytes outside the `written` extents are read back."""
    known: dict[str, list[Extent]] = {path.name: [] for path in sorted(state.parent.iterdir())}
    for extent in written:
        known[extent.file].append(extent)

    seal = Seal({}, [])
    for file, extents in known.items():
        path, name, covered = state.with_name(file), "" if file == state.name else file, 0
        size = seal.sizes[name] = path.stat().st_size
        for extent in [*sorted(extents), Extent(file, size, 0, 0)]:
            if gap := extent.offset - covered:
                with open(path, "rb") as draft:  # Not a user's input: a failure here is one of writing.
                    seal.extents.append(Extent(name, covered, gap, _checksum(draft, covered, gap)))
            if extent.length:
                seal.extents.append(extent._replace(file=name))
            covered = extent.offset + extent.length

    table = zlib.compress(json.dumps(seal).encode())
    content = table + _FOOTER.pack(len(table), zlib.crc32(table), _MARK)
    with open(state, "ab") as output:
        output.write(header(pb.SolverState.SEAL_FIELD_NUMBER, len(content)) + content)


def read_seal(state: Path) -> Seal | None:
    buffer = map_file(state)
    end = len(buffer) - _FOOTER.size
    if end < 0 or buffer[-len(_MARK) :] != _MARK:
        return None
    length, checksum, _ = _FOOTER.unpack(buffer[end:])
    table = buffer[max(0, end - length) : end]
    if not table or zlib.crc32(table) != checksum:
        raise DamagedFile(f"{state}: its table of checksums is damaged; use another snapshot.")
    sizes, extents = json.loads(zlib.decompress(table))
    return Seal(sizes, [Extent(*extent) for extent in extents])


def _path(state: Path, name: str) -> Path:
    return state.resolve().with_name(name) if name else state


def _checksum(file: BinaryIO, offset: int, length: int) -> int:
    checksum = 0
    file.seek(offset)
    while length and (block := file.read(min(length, _BLOCK_BYTES))):
        checksum = zlib.crc32(block, checksum)
        length -= len(block)
    return checksum
