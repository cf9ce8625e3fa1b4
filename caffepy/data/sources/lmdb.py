"""LMDB databases of Datums.

The library writes them. Reading walks the B-tree once for the offsets of the values, because the library maps
the file: a cut file would end the process with SIGBUS, every page read would count as resident memory, and a
script that had the database open could not train on it. With no read transaction a writer may reuse any page,
so a new transaction counts as a change.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffepy.data.samples import BadRecord, Sample
from caffepy.data.sources.base import Choices, IndexedShard, Writer, write_error
from caffepy.data.sources.changes import InputChanged
from caffepy.data.sources.datum import parse_datum, serialize_datum
from caffepy.data.store.kept import Arrays
from caffepy.errors import UserError

MAGIC = struct.pack("<I", 0xBEEFC0DE)

_BRANCH, _LEAF = 1, 2  # Flags of a page.
_ON_OWN_PAGES = 1  # Flag of a node.
_NODE = struct.Struct(
    "<IHH"
)  # The value's size, flags, and the key's size. In a branch the first two are a page.
_META = struct.Struct("<4sI16xI44x4xHH24xQQ8xQ")
_MAX_KEY_BYTES = 511
_TRANSACTION_BYTES = 32 << 20


class _Layout(NamedTuple):
    header: int  # The bytes that open every page.
    base: int  # Where offsets within a page count from.
    key_alignment: int


_LAYOUTS = {1: _Layout(16, 0, 1), 3: _Layout(24, 24, 2)}  # By file version: LMDB 0.9 and 1.0.


class _Meta(NamedTuple):
    magic: bytes
    version: int
    page_size: int
    flags: int
    depth: int
    entries: int
    root: int
    transaction: int


class LmdbShard(IndexedShard):
    holds_datums = True
    row_type = np.dtype([("offset", "<u8"), ("size", "<u4"), ("key_offset", "<u8"), ("key_size", "<u2")])

    def __init__(self, name: str, path: Path, choices: Choices) -> None:
        super().__init__(name, path / "data.mdb" if path.is_dir() else path, choices)
        try:
            self._layout, self._meta = self._read_meta()
        except BadRecord as problem:
            raise UserError(f"{name}: not a usable LMDB: {problem}. Copy or convert it again.") from None

    def check_unchanged(self) -> None:
        super().check_unchanged()
        with suppress(BadRecord):
            if self._read_meta()[1] == self._meta:  # A writer that maps the file may leave its time alone.
                return
        raise InputChanged(self.name) from None

    def depends_on(self) -> object:
        return self._meta

    def scan(self, problems: list[str]) -> Arrays:
        return {"rows": np.fromiter(self._records(problems), self.row_type)}

    def first(self, count: int) -> Iterable[Callable[[], Sample]]:
        return (partial(self._sample, row[0], row[1]) for row in itertools.islice(self._records([]), count))

    def read(self, index: int) -> Sample:
        offset, size, _, _ = self.rows.item(index)
        return parse_datum(self.file.read(offset, size))

    def key(self, index: int) -> str:
        _, _, offset, size = self.rows.item(index)
        return self.file.read(offset, size).decode(errors="surrogateescape")

    def place(self, index: int) -> str:
        return f"{self.name}, key {self.key(index)!r} at byte {self.rows.item(index)[0]}"

    def _sample(self, offset: int, size: int) -> Sample:
        return parse_datum(self.file.read(offset, size))

    def _read_meta(self) -> tuple[_Layout, _Meta]:
        """The first two pages each describe a tree, and the later transaction wins."""
        for version, layout in _LAYOUTS.items():
            first = _Meta(*_META.unpack(self.file.read(layout.header, _META.size)))
            if (first.magic, first.version) == (MAGIC, version) and 512 <= first.page_size <= 65536:
                second = _Meta(*_META.unpack(self.file.read(first.page_size + layout.header, _META.size)))
                newer = second[:3] == first[:3] and second.transaction > first.transaction
                return layout, second if newer else first
        raise BadRecord("its header is not that of a 64-bit LMDB 0.9 or 1.0")

    def _records(self, problems: list[str]) -> Iterator[tuple[int, int, int, int]]:
        pages, seen, count = [self._meta.root] if self._meta.entries else [], set(), 0
        while pages:
            start = pages.pop() * self._meta.page_size
            try:
                if start in seen:
                    raise BadRecord("the page is in the tree twice")
                seen.add(start)
                children, records = self._parse_page(start)
            except BadRecord as problem:
                problems.append(f", page at byte {start}: {problem}")
                continue
            pages += reversed(children)
            count += len(records)
            yield from records
        if count != self._meta.entries and not problems:
            problems.append(f": {count:,} records were found where its header counts {self._meta.entries:,}")

    def _parse_page(self, start: int) -> tuple[list[int], list[tuple[int, int, int, int]]]:
        """The pages that a branch points to, or the rows of a leaf."""
        (header, base, alignment), page_size = self._layout, self._meta.page_size
        page = self.file.read(start, page_size)
        kind, end_of_offsets = struct.unpack_from("<HH", page, header - 6)
        children, records = [], []
        try:
            if struct.unpack_from("<Q", page)[0] * page_size != start or not kind & (_BRANCH | _LEAF):
                raise struct.error
            for node in struct.unpack_from(f"<{(end_of_offsets + base - header) // 2}H", page, header):
                size, flags, key_size = _NODE.unpack_from(page, base + node)
                key = base + node + _NODE.size
                value = key + key_size + -key_size % alignment
                if kind & _BRANCH:
                    children.append(flags << 32 | size)
                elif flags & ~_ON_OWN_PAGES:
                    raise BadRecord("it holds named databases or repeated keys, not one Datum for each key")
                elif value + (8 if flags else size) > page_size:
                    raise struct.error
                elif flags:
                    own_page = min(struct.unpack_from("<Q", page, value)[0], 2**40)
                    records.append((own_page * page_size + header, size, start + key, key_size))
                else:
                    records.append((start + value, size, start + key, key_size))
        except struct.error:
            raise BadRecord("the page is damaged") from None
        return children, records


class LmdbWriter(Writer):
    def __init__(self, path: Path) -> None:
        import lmdb

        super().__init__(path)
        with _as_os_error(path):
            self._database = lmdb.open(bytes(path), _TRANSACTION_BYTES, lock=False, sync=False, mode=0o777)
        self._waiting: list[tuple[bytes, bytes]] = []
        self._waiting_bytes = 0

    def add(self, key: str, sample: Sample) -> None:
        self.put(key.encode(errors="surrogateescape"), serialize_datum(sample))

    def put(self, key: bytes, value: bytes) -> None:
        self._waiting.append((key[:_MAX_KEY_BYTES], value))
        self._waiting_bytes += len(key) + len(value)
        if self._waiting_bytes > _TRANSACTION_BYTES:
            self._commit()

    def close(self) -> None:
        try:
            self._commit()
        finally:
            self._database.close()

    def _commit(self) -> None:
        import lmdb

        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        with _as_os_error(self.path):
            while waiting:
                try:
                    with self._database.begin(write=True) as transaction:
                        transaction.cursor().putmulti(waiting, append=True)
                    return
                except lmdb.MapFullError:
                    self._database.set_mapsize(2 * self._database.info()["map_size"])


@contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    import lmdb

    try:
        yield
    except lmdb.Error as error:
        raise write_error(path, error) from None
