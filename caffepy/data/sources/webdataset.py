"""WebDataset: tars in which adjacent files with one stem make a sample."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from caffepy import logs
from caffepy.data import images
from caffepy.data.samples import MAX_RECORD_BYTES, Array, BadRecord, Label, Sample, channels_last, class_id
from caffepy.data.sources import tar
from caffepy.data.sources.base import ANY_LABELS, Choices, IndexedShard, Writer
from caffepy.data.sources.changes import Watch
from caffepy.data.sources.paths import is_clutter
from caffepy.data.store.kept import Arrays, kept_folder, version_of
from caffepy.errors import UserError
from caffepy.files import open_input
from caffepy.text import as_written

COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}

_SERIAL_FIELDS = ("index", "inx", "id")  # They hold a whole number, but seldom a class.
_LABEL_FIELDS = ("cls", "cls2", "class", "label", "json:label", "json:cls", *_SERIAL_FIELDS)
_NAME = re.compile(rb"((?:.*/)?[^./]+|.*/)\.([^/]*)", re.DOTALL)
_METADATA = re.compile(rb"__[^/]*__(/|$)")
_GZIPPED, _NUMPY, _FRACTIONAL = 1, 2, 4
_MAX_LABEL_BYTES = 16 << 20

Fields = dict[str, tuple[int, int]]  # The offset and the size of each.
Row = tuple[int, int, float, int]


class WebDatasetShard(IndexedShard):
    streamed = True
    leaves_open = ("image_field", "label_field")
    row_type = np.dtype([("offset", "<u8"), ("size", "<u8"), ("label", "<f8"), ("flags", "u1")])

    def __init__(self, name: str, path: Path, choices: Choices) -> None:
        super().__init__(name, path, choices)
        self.path = _plain(path, name)
        if self.path != path:
            self.watches.append(Watch(self.path))

    def scan(self, problems: list[str]) -> Arrays:
        return {"rows": np.fromiter(self._rows(problems), self.row_type)}

    def first(self, count: int) -> Iterable[Callable[[], Sample]]:
        return (partial(self._sample, *row) for row in itertools.islice(self._rows([]), count))

    def read(self, index: int) -> Sample:
        return self._sample(*self.rows.item(index))

    def label(self, index: int) -> Label:
        return float(self.rows.item(index)[2])

    def key(self, index: int) -> str:
        name = self.file.read(self.rows.item(index)[0] - tar.BLOCK, 100).partition(b"\0")[0]
        match = _NAME.fullmatch(name)
        return os.fsdecode(match[1] if match else name)

    def place(self, index: int) -> str:
        return f"{self.name}, key {self.key(index)!r} at byte {self.rows.item(index)[0]}"

    def _sample(self, offset: int, size: int, label: float, flags: int) -> Sample:
        content = self.file.read(offset, size)
        if flags & _GZIPPED:
            content = _gunzip(content)
        return Sample(
            _array(content) if flags & _NUMPY else content, label if flags & _FRACTIONAL else int(label)
        )

    def _rows(self, problems: list[str]) -> Iterator[Row]:
        for key, group in itertools.groupby(self._members(problems), lambda member: member[0]):
            members = list(group)
            try:
                yield self._row(_by_field(members))
            except BadRecord as problem:
                problems.append(f", key {key.decode(errors='replace')!r} at byte {members[0][2]}: {problem}")

    def _members(self, problems: list[str]) -> Iterator[tuple[bytes, str, int, int]]:
        with open_input(self.path) as file:
            try:
                for name, offset, size in tar.members(file, self.file.size):
                    is_data = not (_METADATA.match(name) or is_clutter(name.decode("latin-1")))
                    if is_data and (match := _NAME.fullmatch(name)):
                        yield match[1], match[2].decode(errors="replace").lower(), offset, size
            except tar.BadTar as problem:
                problems.append(f", byte {problem.offset}: {problem}")

    def _row(self, fields: Fields) -> Row:
        image, *others = [field for field in self._image_fields if field in fields] or [""]
        if not image:
            raise BadRecord(_incomplete("image", self.choices.image_field, fields))
        if others and not self.choices.image_field:
            self._doubt = f": the image is taken from .{image} and not .{others[0]}; choose with image_field"
        label = self._label(fields) if self.choices.labelled else 0
        flags = _GZIPPED * image.endswith(".gz") | _NUMPY * image.removesuffix(".gz").endswith("npy")
        return *_place(fields, image), label, flags | _FRACTIONAL * isinstance(label, float)

    @cached_property
    def _image_fields(self) -> list[str]:
        chosen = self.choices.image_field.lower()
        fields = chosen.split(";") if chosen else [*images.SUFFIXES, "img", "image", "npy"]
        return [*fields, *(f"{field}.gz" for field in fields)]

    def _label(self, fields: Fields) -> int | float:
        chosen = self.choices.label_field
        for choice in chosen.split(";") if chosen else _LABEL_FIELDS:
            field, _, json_key = choice.partition(":")
            for stored in (field.lower(), f"{field.lower()}.gz"):
                if stored in fields:
                    offset, size = _place(fields, stored)
                    text = self.file.read(offset, min(size, _MAX_LABEL_BYTES))
                    label = _number(_gunzip(text) if stored.endswith(".gz") else text, stored, json_key)
                    if field in _SERIAL_FIELDS and not chosen:
                        self._doubt = (
                            f": the label is taken from .{field}; confirm or choose with label_field"
                        )
                    if label is not None:
                        return label
        raise BadRecord(_incomplete("label", chosen, fields))


def _by_field(members: list[tuple[bytes, str, int, int]]) -> Fields:
    fields = {field: (offset, size) for _, field, offset, size in members}
    if len(fields) < len(members):
        raise BadRecord(f"a field comes twice among {', '.join(member[1] for member in members[:20])}")
    return fields


def _place(fields: Fields, field: str) -> tuple[int, int]:
    if fields[field][1] == tar.ELSEWHERE:
        raise BadRecord(f"its field {field!r} is a link out of the tar, which tar --dereference would follow")
    return fields[field]


def _incomplete(part: str, chosen: str, fields: Fields) -> str:
    if any("." in field.removesuffix(".gz") for field in fields):
        cause = "A key ends at the first dot of a name, so other dots become part of the field"
    elif len(fields) == 1:
        cause = "A sample's files must be adjacent, as tar --sort=name makes them"
    else:
        cause = f"Choose one with {part}_field" + (', as in "json:key"' if part == "label" else "")
    return (
        f"it has no {part}{f' {chosen!r}' if chosen else ''} among its fields ({', '.join(fields)}). {cause}"
    )


def _number(text: bytes, field: str, json_key: str) -> int | float | None:
    """The label in a field, or None if it is JSON without that key."""
    try:
        if not json_key:
            written = as_written(text).strip()
            return class_id(int(written)) if written.lstrip("+-").isdigit() else _finite(float(written))
        value = json.loads(text)
        for step in json_key.split("."):
            if step not in value:
                return None
            value = value[step]
        return _finite(value) if isinstance(value, float) else class_id(int(value))
    except (ValueError, TypeError, RecursionError):
        raise BadRecord(
            f"its field {field!r} holds {text[:40]!r}, which gives no number as a label"
        ) from None


def _finite(value: float) -> float:
    if not abs(value) < 1e38:
        raise ValueError
    return value


def _gunzip(data: bytes) -> bytes:
    try:
        stream = zlib.decompressobj(wbits=31)
        plain = stream.decompress(data, MAX_RECORD_BYTES)
    except zlib.error:
        raise BadRecord("its gzip data is damaged") from None
    if not stream.eof:
        raise BadRecord(f"its gzip data is cut short, or past the limit of {MAX_RECORD_BYTES >> 20} MiB")
    return plain


def _array(file: bytes) -> Array:
    """The header is read by hand, since `np.load` would allocate whatever it claims."""
    stream = io.BytesIO(file)
    try:
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, fortran, dtype = (
            np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        )(stream)
        values = np.frombuffer(file, dtype, offset=stream.tell()).reshape(
            shape, order="F" if fortran else "C"
        )
    except Exception:  # NumPy parses the header as Python, so that errors are of many kinds.
        raise BadRecord("it is not a .npy file, or a damaged one") from None
    if dtype.kind not in "biuf" or not values.size:
        raise BadRecord("its array holds no numbers")
    return channels_last(values)


def decompressor(path: Path) -> Callable[[Path], Any] | None:
    with open_input(path) as file:
        start = file.read(tar.BLOCK)
    if start.startswith(b"ustar", 257):
        return None
    return next((opener for magic, opener in COMPRESSIONS.items() if start.startswith(magic)), None)


def _plain(path: Path, name: str) -> Path:
    """The tar itself, or a local copy of it that is not compressed."""
    if (opener := decompressor(path)) is None:
        return path

    def unpack(folder: Path) -> None:
        logs.info(f"Unpacking {name} to a local copy, once")
        with opener(path) as packed, open(folder / "shard.tar", "wb") as plain:
            try:
                if (first := packed.read(tar.BLOCK)).strip(b"\0") and not first.startswith(b"ustar", 257):
                    raise UserError(f"{name}: this is compressed, but not a tar; unpack it first.")
                plain.write(first)
                shutil.copyfileobj(packed, plain, 1 << 20)
            except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                raise UserError(
                    f"{name}: damaged after {plain.tell():,} bytes ({error}); copy it again."
                ) from None

    return kept_folder("copies", str(path.resolve()), version_of(path), unpack) / "shard.tar"


class WebDatasetWriter(Writer):
    suffix = ".tar"
    prefers_files = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = path.open("xb")

    @staticmethod
    def storable(sample: Sample) -> Sample:
        content = sample.content
        if np.size(sample.label) != 1:
            raise BadRecord(f"it has several labels, and a WebDataset sample is given one; {ANY_LABELS}")
        if isinstance(content, bytes) or content.dtype != np.uint8 or content.shape[2] not in (1, 3):
            return sample
        return Sample(images.encode(content, "png"), sample.label)

    def add(self, key: str, sample: Sample) -> None:
        stem = re.sub(r"[./\0]", "_", key)  # A dot would end the key.
        if isinstance(sample.content, bytes):
            self._add_file(f"{stem}.{images.suffix_of(sample.content) or 'img'}", sample.content)
        else:
            np.save(array := io.BytesIO(), np.ascontiguousarray(sample.content.transpose(2, 0, 1)))
            self._add_file(f"{stem}.npy", array.getvalue())
        label = np.ravel(sample.label)[0].item()
        if isinstance(label, int):
            self._add_file(f"{stem}.cls", str(label).encode())
        else:
            self._add_file(f"{stem}.json", json.dumps({"label": label}).encode())

    def close(self) -> None:
        with self._file:
            self._file.write(bytes(2 * tar.BLOCK))

    def _add_file(self, name: str, content: bytes) -> None:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        self._file.writelines([member.tobuf(), content, bytes(-len(content) % tar.BLOCK)])
