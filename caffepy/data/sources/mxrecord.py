"""MXNet's RecordIO (.rec with an optional .idx), flat or with insightface's header and identity records."""

import struct
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from caffepy.data import images
from caffepy.data.samples import Array, BadRecord, Sample, check_record_size
from caffepy.data.sources.base import ANY_LABELS, Choices, IndexedShard, Writer
from caffepy.data.sources.changes import Watch
from caffepy.data.store.kept import Arrays, version_of
from caffepy.errors import UserError
from caffepy.files import read_text
from caffepy.text import lines

MAGIC = struct.pack("<I", 0xCED7230A)

_FRAME = struct.Struct("<4sI")
_HEADER = struct.Struct("<IfQQ")  # The number of labels that follow, the label if none do, and two ids.
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
_LARGEST_EXACT = 2**24
_LARGEST_WITHOUT_IMAGE = 96  # Header and identity records take 40 bytes.


class MxRecordShard(IndexedShard):
    row_type = np.dtype([("key", "<i8"), ("offset", "<i8"), ("span", "<i8")])

    def __init__(self, name: str, path: Path, choices: Choices) -> None:
        super().__init__(name, path, choices)
        self._listing = path.with_suffix(".idx")
        if self._listing.exists():
            self.watches.append(Watch(self._listing))

    def depends_on(self) -> object:
        return version_of(self._listing) if self._listing.exists() else None

    def scan(self, problems: list[str]) -> Arrays:
        rows = self._listed() if self.depends_on() else np.fromiter(self._walk(problems), self.row_type)
        small = np.flatnonzero(rows["span"] <= _LARGEST_WITHOUT_IMAGE)
        return {
            "rows": np.delete(rows, [index for index in small if self._is_imageless(*rows.item(index)[1:])])
        }

    def first(self, count: int) -> Iterable[Callable[[], Sample]]:
        rows = (row[1:] for row in self._walk([]) if not self._is_imageless(*row[1:]))
        return (partial(self._sample, *row) for row in islice(rows, count))

    def read(self, index: int) -> Sample:
        _, offset, span = self.rows.item(index)
        return self._sample(offset, span)

    def place(self, index: int) -> str:
        key, offset, _ = self.rows.item(index)
        return f"{self.name}, key {key} at byte {offset}"

    def _sample(self, offset: int, span: int) -> Sample:
        record = self._record(offset, span)
        try:
            count, label, _, _ = _HEADER.unpack_from(record)
            if count:
                (label,) = struct.unpack_from("<f", record, _HEADER.size)
        except struct.error:
            raise BadRecord("it is too short for an image record") from None
        image = record[_HEADER.size + 4 * count :]
        if image and not abs(label) <= _LARGEST_EXACT:
            raise BadRecord(
                f"its label {label:.0f} is past {_LARGEST_EXACT:,}, where a .rec rounds class ids"
            )
        return Sample(image, int(label) if label.is_integer() else label)

    def _is_imageless(self, offset: int, span: int) -> bool:
        try:
            return len(self._sample(offset, span).content) == 0
        except BadRecord:
            return False  # It is reported when it is read.

    def _record(self, offset: int, span: int) -> bytes:
        """The writer cuts a record wherever the magic occurs in it."""
        data = self.file.read(offset, min(span, 1 << 20))
        pieces: list[bytes] = []
        at = 0
        while True:
            head = data[at : at + _FRAME.size]
            kind, size = _parse_frame(
                head if len(head) == _FRAME.size else self.file.read(offset + at, _FRAME.size)
            )
            if (kind in (_WHOLE, _FIRST)) == bool(pieces):
                raise BadRecord("its pieces are out of order")
            at += _FRAME.size
            check_record_size(at + size)
            pieces.append(
                data[at : at + size] if at + size <= len(data) else self.file.read(offset + at, size)
            )
            if kind in (_WHOLE, _LAST):
                return MAGIC.join(pieces)
            at += size + -size % 4

    def _walk(self, problems: list[str]) -> Iterator[tuple[int, int, int]]:
        key = start = at = 0
        try:
            while start < self.file.size:
                kind, size = _parse_frame(self.file.read(at, _FRAME.size))
                at += _FRAME.size + size + -size % 4
                self.file.read(at, 0)
                if kind in (_WHOLE, _LAST):
                    yield key, start, at - start
                    key, start = key + 1, at
        except BadRecord as problem:
            problems.append(f", record {key} at byte {start}: {problem}")

    def _listed(self) -> Array:
        """Rows in the order of the listing. A record ends where the next one in the file starts."""
        try:
            with warnings.catch_warnings(action="ignore"):  # NumPy warns of an empty file.
                table = np.loadtxt(
                    [line for _, line in lines(read_text(self._listing))], np.int64, comments=None, ndmin=2
                )
            if table.shape[1] != 2 or table[:, 1].min() < 0:
                raise ValueError("expected a key and an offset on each line")
        except ValueError as error:
            raise UserError(
                f"{self._listing}: {error}. Repair it, or remove it to read the records in turn."
            ) from None
        rows = np.empty(len(table), self.row_type)
        rows["key"], rows["offset"] = table.T
        starts, which = np.unique(rows["offset"], return_inverse=True)
        ends = np.minimum(np.append(starts[1:], self.file.size), self.file.size)
        rows["span"] = np.maximum(ends - starts, _FRAME.size)[which]
        return rows


def _parse_frame(head: bytes) -> tuple[int, int]:
    magic, word = _FRAME.unpack(head)
    if magic != MAGIC or word >> _LENGTH_BITS > _LAST:
        raise BadRecord("no record starts there; the file is damaged, or the .idx is another file's")
    return word >> _LENGTH_BITS, word & (1 << _LENGTH_BITS) - 1


class MxRecordWriter(Writer):
    suffix = ".rec"
    prefers_files = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = path.open("xb")
        self._listing = path.with_suffix(".idx").open("x")
        self._count = 0

    @staticmethod
    def storable(sample: Sample) -> Sample:
        content, label = sample
        if np.size(label) != 1 or np.abs(label) > _LARGEST_EXACT:
            raise BadRecord(
                f"its label {label} is not one number up to {_LARGEST_EXACT:,}, as a .rec needs; {ANY_LABELS}"
            )
        return sample if isinstance(content, bytes) else Sample(images.encode(content, "png"), label)

    @staticmethod
    def companions(path: Path) -> list[Path]:
        return [path.with_suffix(".idx")]

    def add(self, key: str, sample: Sample) -> None:
        self._listing.write(f"{self._count}\t{self._file.tell()}\n")
        record = _HEADER.pack(0, np.ravel(sample.label)[0], self._count, 0) + bytes(sample.content)
        cuts = 4 * np.flatnonzero(np.frombuffer(record, "S4", len(record) // 4) == MAGIC)
        pieces = [
            record[start:end] for start, end in zip([0, *(cuts + 4)], [*cuts, len(record)], strict=True)
        ]
        kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if len(cuts) else [_WHOLE]
        for kind, piece in zip(kinds, pieces, strict=True):
            self._file.writelines(
                [_FRAME.pack(MAGIC, kind << _LENGTH_BITS | len(piece)), piece, bytes(-len(piece) % 4)]
            )
        self._count += 1

    def close(self) -> None:
        with self._listing:
            self._file.close()
