"""Paddle Fluid's RecordIO: chunks of records, each record a batch of images and a batch of labels.

The index addresses the chunks' contents as one plain stream. Snappy compresses it in independent blocks of
32 KiB, so a sample is read without the rest of its chunk.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffepy.data import images
from caffepy.data.samples import Array, BadRecord, Label, Sample, channels_last, check_record_size, class_id
from caffepy.data.sources.base import IndexedShard, Writer, stored_label
from caffepy.data.store.kept import Arrays
from caffepy.weights.wire import Malformed, read_varint, varint

MAGIC = struct.pack("<I", 0x01020304)
MAX_CHUNK_BYTES = 2 << 30

_CHUNK = struct.Struct("<4sIIII")  # The magic, records, CRC-32, compression and stored bytes.
_BLOCK = struct.Struct(">BHI")  # Compression, stored bytes, and a checksum that the chunk's makes needless.
_SNAPPY_OPENER = b"snappy\0"
_SNAPPY_BLOCK_BYTES = 32768
_PLAIN, _SNAPPY = 0, 1
_TYPES = {0: "?", 1: "<i2", 2: "<i4", 3: "<i8", 4: "<f2", 5: "<f4", 6: "<f8", 19: "<u8", 20: "u1", 21: "i1"}
_CODES = {np.dtype(name): code for code, name in _TYPES.items()}
_CHUNK_RECORDS, _CHUNK_BYTES = 1000, 16 << 20

Block = tuple[
    int, int, int, bool
]  # Its start in the plain stream, offset, stored size, and whether it is packed.


class _Tensor(NamedTuple):
    offset: int
    code: int
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(_TYPES[self.code]).itemsize


class RecordioShard(IndexedShard):
    streamed = True
    row_type = np.dtype(
        [
            *[("start", "<i8"), ("code", "u1"), ("channels", "<u4"), ("height", "<u4"), ("width", "<u4")],
            *[("label_start", "<i8"), ("label_code", "u1"), ("label_count", "<u4")],
        ]
    )

    def scan(self, problems: list[str]) -> Arrays:
        rows, blocks = [np.empty(0, self.row_type)], list[Block]()
        at = start = 0
        while at < self.file.size:
            end = self.file.size
            try:
                magic, records, checksum, compression, size = _CHUNK.unpack(self.file.read(at, _CHUNK.size))
                if magic != MAGIC:
                    raise BadRecord("no chunk starts there; the file is damaged")
                end = at + _CHUNK.size + size
                plain, its_blocks = _unpack(self._body(at + _CHUNK.size, size, checksum), compression)
                rows.append(np.fromiter(self._rows(plain, records, start), self.row_type))
                blocks += [
                    (start + s, at + _CHUNK.size + offset, n, packed) for s, offset, n, packed in its_blocks
                ]
                start += len(plain)
            except BadRecord as problem:
                problems.append(f", chunk at byte {at}: {problem}")
            at = end
        table = np.array(blocks, np.int64).reshape(-1, 4)
        return {"rows": np.concatenate(rows), "block_starts": table[:, 0].copy(), "blocks": table}

    def read(self, index: int) -> Sample:
        start, code, channels, height, width, *_ = self.rows.item(index)
        values = self._values(start, code, channels * height * width)
        if height == width == 1 and values.dtype == np.uint8 and _is_image_file(values):
            return Sample(values.tobytes(), self.label(index))
        return Sample(channels_last(values.reshape(channels, height, width)), self.label(index))

    def label(self, index: int) -> Label:
        *_, start, code, count = self.rows.item(index)
        if count == 0:
            return 0
        values = self._values(start, code, count)
        if count > 1:
            return values
        return float(values[0]) if values.dtype.kind == "f" else class_id(int(values[0]))

    def place(self, index: int) -> str:
        offset = self.index["blocks"][self._block_at(self.rows.item(index)[0]), 1]
        return f"{self.name}, sample {index} in the block at byte {offset}"

    def _body(self, offset: int, size: int, checksum: int) -> bytes:
        self.file.read(offset + size, 0)
        if size > MAX_CHUNK_BYTES:
            raise BadRecord(f"it is past the limit of {MAX_CHUNK_BYTES >> 30} GiB for a chunk")
        step = 1 << 26
        body = b"".join(self.file.read(offset + at, min(step, size - at)) for at in range(0, size, step))
        if zlib.crc32(body) != checksum:
            raise BadRecord("its checksum is wrong; the file is damaged")
        return body

    def _rows(self, plain: bytes, records: int, start: int) -> Iterator[tuple[int, ...]]:
        at = 0
        for number in range(records):
            try:
                end = at + 4 + struct.unpack_from("<I", plain, at)[0]
                tensors = _parse_tensors(plain, at + 4, end)
            except (struct.error, Malformed, KeyError, IndexError):
                raise BadRecord(f"its record {number} does not hold Fluid tensors") from None
            if tensors:
                yield from self._rows_of(tensors, start, number)
            at = end
        if at != len(plain):
            raise BadRecord(f"it does not hold the {records} records that its header counts")

    def _rows_of(self, tensors: list[_Tensor], start: int, number: int) -> Iterator[tuple[int, ...]]:
        data, label = tensors[0], tensors[min(1, len(tensors) - 1)]
        if len(tensors) == 1 and self.choices.labelled:
            raise BadRecord(f"its record {number} has one tensor, where images and then labels are expected")
        if len(data.shape) > 4 or data.shape[0] != label.shape[0]:
            raise BadRecord(
                f"its record {number} has the shapes {data.shape} and {label.shape}, not one batch's"
            )
        check_record_size(data.row_bytes)
        sizes = data.shape[1:]
        shape = (1, *sizes) if len(sizes) == 2 else (*sizes, 1, 1, 1)[:3]
        label_count = math.prod(label.shape[1:]) if len(tensors) > 1 else 0
        for row in range(data.shape[0]):
            label_start = start + label.offset + row * label.row_bytes
            yield (
                start + data.offset + row * data.row_bytes,
                data.code,
                *shape,
                label_start,
                label.code,
                label_count,
            )

    def _block_at(self, start: int) -> int:
        return int(self.index["block_starts"].searchsorted(start, "right")) - 1

    def _values(self, start: int, code: int, count: int) -> Array:
        dtype = np.dtype(_TYPES[code])
        pieces, missing, block = [], count * dtype.itemsize, self._block_at(start)
        while missing:
            block_start, offset, size, packed = self.index["blocks"][block].tolist()
            skip = start - block_start
            if packed:
                piece = _unsnap(self.file.read(offset, size))[skip : skip + missing]
            else:
                piece = self.file.read(offset + skip, min(missing, size - skip))
            pieces.append(piece)
            start, missing, block = start + len(piece), missing - len(piece), block + 1
        return np.frombuffer(b"".join(pieces), dtype)


def _is_image_file(values: Array) -> bool:
    return images.suffix_of(values[:8].tobytes()) in ("jpg", "png")


def _unpack(body: bytes, compression: int) -> tuple[bytes, list[Block]]:
    if compression == _PLAIN:
        return body, [(0, 0, len(body), False)]
    if compression != _SNAPPY or not body.startswith(_SNAPPY_OPENER):
        raise BadRecord("it is neither plain nor in Fluid's snappy format")
    plain, blocks, at = bytearray(), [], 0
    while at < len(body):
        if body.startswith(_SNAPPY_OPENER, at):
            at += len(_SNAPPY_OPENER)
            continue
        kind, size, _ = _BLOCK.unpack(body[at : at + _BLOCK.size].ljust(_BLOCK.size, b"\xff"))
        at += _BLOCK.size
        if kind > _SNAPPY or at + size > len(body):
            raise BadRecord("its snappy blocks are damaged")
        blocks.append((len(plain), at, size, kind == _SNAPPY))
        plain += _unsnap(body[at : at + size]) if kind == _SNAPPY else body[at : at + size]
        if len(plain) > MAX_CHUNK_BYTES:
            raise BadRecord(f"unpacked, it is past the limit of {MAX_CHUNK_BYTES >> 30} GiB for a chunk")
        at += size
    return bytes(plain), blocks


def _unsnap(block: bytes) -> bytes:
    import cramjam

    try:
        if cramjam.snappy.decompress_raw_len(block) <= 2 * _SNAPPY_BLOCK_BYTES:
            return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError:
        pass
    raise BadRecord("its snappy blocks are damaged")


def _parse_tensors(plain: bytes, at: int, end: int) -> list[_Tensor]:
    if at == end:
        return []
    (count,) = struct.unpack_from("<I", plain, at)
    at += 4
    tensors = []
    for _ in range(count):
        version, levels = struct.unpack_from("<IQ", plain, at)
        at += 12
        for _ in range(levels):
            at = min(end, at + 8 + struct.unpack_from("<Q", plain, at)[0])
            if at == end:
                raise Malformed
        tensor_version, size = struct.unpack_from("<II", plain, at)
        tensor = _Tensor(at + 8 + size, *_parse_description(plain, at + 8, min(end, at + 8 + size)))
        at = tensor.offset + tensor.shape[0] * tensor.row_bytes
        if version or tensor_version or at > end or 0 in tensor.shape:
            raise Malformed
        tensors.append(tensor)
    if at != end or end > len(plain):
        raise Malformed
    return tensors


def _parse_description(plain: bytes, at: int, end: int) -> tuple[int, tuple[int, ...]]:
    """A TensorDesc message: field 1 is the element type, and field 2 comes once for each axis."""
    found: dict[int, list[int]] = {0x08: [], 0x10: []}
    while at < end:
        tag = plain[at]
        value, at = read_varint(plain, at + 1, end)
        found[tag].append(value)
    return found[0x08][0], tuple(found[0x10])


class RecordioWriter(Writer):
    """Writes plain chunks, with one sample in each record."""

    suffix = ".recordio"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = path.open("xb")
        self._body = bytearray()
        self._records = 0

    @staticmethod
    def storable(sample: Sample) -> Sample:
        if isinstance(sample.content, bytes) and images.suffix_of(sample.content) not in ("jpg", "png"):
            return Sample(images.decode(sample.content), sample.label)
        return sample

    def add(self, key: str, sample: Sample) -> None:
        content = sample.content
        values = (
            np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content.transpose(2, 0, 1)
        )
        label = np.ravel(stored_label(sample.label))
        label = label if label.dtype.kind == "f" else label.astype(np.int64)
        record = struct.pack("<I", 2) + _serialize_tensor(values[None]) + _serialize_tensor(label[None])
        self._body += struct.pack("<I", len(record)) + record
        self._records += 1
        if self._records == _CHUNK_RECORDS or len(self._body) > _CHUNK_BYTES:
            self._end_chunk()

    def close(self) -> None:
        with self._file:
            if self._records:
                self._end_chunk()

    def _end_chunk(self) -> None:
        self._file.write(_CHUNK.pack(MAGIC, self._records, zlib.crc32(self._body), _PLAIN, len(self._body)))
        self._file.write(self._body)
        self._body, self._records = bytearray(), 0


def _serialize_tensor(values: Array) -> bytes:
    if values.dtype not in _CODES:
        values = values.astype(np.float32)
    description = b"\x08" + varint(_CODES[values.dtype]) + b"".join(b"\x10" + varint(n) for n in values.shape)
    return struct.pack("<IQII", 0, 0, 0, len(description)) + description + values.tobytes()
