"""Protobuf's wire format, walked without copying. Protobuf itself would hold several copies of each blob."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
MAX_FIELDS = 200_000

Buffer = mmap.mmap | bytes


class Malformed(Exception):
    """The bytes are not what they should be. Whoever knows the file's name turns this into a UserError."""


class Field(NamedTuple):
    number: int
    kind: int
    start: int  # of the content, after tag and length
    stop: int
    value: int  # of a varint


def fields(buffer: Buffer, start: int, stop: int) -> Iterator[Field]:
    """The fields of the message in `buffer[start:stop]`."""
    for _ in range(MAX_FIELDS + 1):
        if start == stop:
            return
        tag, content = read_varint(buffer, start, stop)
        number, kind, value = tag >> 3, tag & 7, 0
        if number == 0 or kind not in (VARINT, FIXED64, BYTES, FIXED32):
            raise Malformed(f"byte {start} starts no field")
        if kind == VARINT:
            value, start = read_varint(buffer, content, stop)
        elif kind == BYTES:
            length, content = read_varint(buffer, content, stop)
            start = content + length
        else:
            start = content + (8 if kind == FIXED64 else 4)
        if start > stop:
            raise Malformed(f"it is cut short at byte {stop}")
        yield Field(number, kind, content, start, value)
    raise Malformed(f"a message has more than the limit of {MAX_FIELDS:,} fields")


def read_varint(buffer: Buffer, start: int, stop: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    value = 0
    for position in range(start, min(start + 10, stop)):
        byte = buffer[position]
        value |= (byte & 0x7F) << 7 * (position - start)
        if byte < 0x80:
            return value, position + 1
    raise Malformed(f"the number at byte {start} does not end")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def header(number: int, length: int) -> bytes:
    """What precedes the content of a string, message or packed field."""
    return varint(number << 3 | BYTES) + varint(length)
