"""Finds the blobs in protobuf files. Only names and blobs are decoded: forks number the rest differently."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffepy.schema import pb
from caffepy.weights import companions
from caffepy.weights.stored import Shape, StoredBlob, mapped_values
from caffepy.weights.wire import BYTES, VARINT, Buffer, Field, Malformed, fields

MAX_AXES = 32

_Blob = pb.BlobProto
_DATA_TYPES = {_Blob.DATA_FIELD_NUMBER: "<f4", _Blob.DOUBLE_DATA_FIELD_NUMBER: "<f8"}
_DIFFS = (_Blob.DIFF_FIELD_NUMBER, _Blob.DOUBLE_DIFF_FIELD_NUMBER)
_LEGACY_AXES = range(_Blob.NUM_FIELD_NUMBER, _Blob.WIDTH_FIELD_NUMBER + 1)

# Numbers of the forks: NVIDIA keeps values as typed bytes, and the MPI fork its sharded weights apart.
_RAW_DATA_TYPE, _RAW_DATA = 10, 12
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2", 3: "<i4", 4: "<u4"}
_DIST_BLOBS = 2001


def decode_layers(buffer: Buffer, folder: Path) -> dict[str, list[StoredBlob]]:
    layers = {}
    for field in fields(buffer, 0, len(buffer)):
        if field.kind != BYTES:
            continue
        if field.number == pb.NetParameter.LAYER_FIELD_NUMBER:
            parts = _parts(buffer, field)
            name, blobs = parts.get(1), parts.get(pb.LayerParameter.BLOBS_FIELD_NUMBER)
            blobs = blobs or parts.get(_DIST_BLOBS)
        elif field.number == pb.NetParameter.LAYERS_FIELD_NUMBER:
            parts = _parts(buffer, field)
            name, blobs = parts.get(4), parts.get(pb.V1LayerParameter.BLOBS_FIELD_NUMBER)
            if version0 := parts.get(pb.V1LayerParameter.LAYER_FIELD_NUMBER):
                parts = _parts(buffer, version0[-1])
                name, blobs = parts.get(1), parts.get(pb.V0LayerParameter.BLOBS_FIELD_NUMBER)
        else:
            continue
        if blobs:
            text = buffer[name[-1].start : name[-1].stop].decode(errors="replace") if name else ""
            try:
                layers[text] = [
                    replace(decode_blob(buffer, blob.start, blob.stop, folder), position=position)
                    for position, blob in enumerate(blobs)
                ]
            except Malformed as error:
                raise Malformed(f"in layer {text[:100]!r}, {error}") from None
    return layers


def decode_state(buffer: Buffer, folder: Path) -> tuple[pb.SolverState, list[StoredBlob]]:
    """A solver state without its history, and that history."""
    state, history, previous_stop = pb.SolverState(), [], 0
    for field in fields(buffer, 0, len(buffer)):
        if (field.number, field.kind) == (pb.SolverState.HISTORY_FIELD_NUMBER, BYTES):
            history.append(decode_blob(buffer, field.start, field.stop, folder))
        elif field.number in pb.SolverState.DESCRIPTOR.fields_by_number:
            state.MergeFromString(buffer[previous_stop : field.stop])
        previous_stop = field.stop
    return state, history


def decode_blob(buffer: Buffer, start: int, stop: int, folder: Path) -> StoredBlob:
    found: dict[int, Field] = {}
    for field in fields(buffer, start, stop):
        if field.number in (*_DATA_TYPES, *_DIFFS) and (field.kind != BYTES or field.number in found):
            return _decode_scattered(buffer[start:stop])
        found[field.number] = field
    parts = {number: field for number, field in found.items() if field.kind == BYTES}
    numbers = {number: field.value for number, field in found.items() if field.kind == VARINT}

    def content(number: int) -> bytes:
        return buffer[parts[number].start : parts[number].stop] if number in parts else b""

    legacy = any(axis in numbers for axis in _LEGACY_AXES)
    if legacy:
        shape = _checked(tuple(numbers.get(axis, 0) for axis in _LEGACY_AXES))
    else:
        shape = _checked(tuple(pb.BlobShape.FromString(content(_Blob.SHAPE_FIELD_NUMBER)).dim))
    if _Blob.COMPANION_FIELD_NUMBER in parts:
        companion = pb.Companion.FromString(content(_Blob.COMPANION_FIELD_NUMBER))
        return StoredBlob(shape, companions.values(companion, folder, shape))

    types = {**_DATA_TYPES, _RAW_DATA: _RAW_TYPES.get(numbers.get(_RAW_DATA_TYPE, 0))}
    for number in (_Blob.DOUBLE_DATA_FIELD_NUMBER, _Blob.DATA_FIELD_NUMBER, _RAW_DATA):
        if number in parts and parts[number].stop > parts[number].start:
            if (name := types[number]) is None:
                raise Malformed(f"a blob has the unknown raw_data_type {numbers[_RAW_DATA_TYPE]}")
            dtype = np.dtype(name)
            _check_count(shape, (parts[number].stop - parts[number].start) / dtype.itemsize)
            return StoredBlob(shape, mapped_values(buffer, parts[number].start, dtype), legacy)
    _check_count(shape, 0)
    dtype = np.dtype("<f8" if _Blob.DOUBLE_DATA_FIELD_NUMBER in parts else "<f4")
    return StoredBlob(shape, mapped_values(b"", 0, dtype), legacy)


def _decode_scattered(encoded: bytes) -> StoredBlob:
    """Values that are not one packed run are legal but rare. Those are left to protobuf."""
    blob = _Blob.FromString(encoded)
    legacy = any(blob.HasField(axis) for axis in ("num", "channels", "height", "width"))
    shape = _checked((blob.num, blob.channels, blob.height, blob.width) if legacy else tuple(blob.shape.dim))
    values = np.array(blob.double_data, "<f8") if blob.double_data else np.array(blob.data, "<f4")
    _check_count(shape, len(values))
    return StoredBlob(shape, lambda start, stop: values[start:stop].copy(), legacy)


def _parts(buffer: Buffer, message: Field) -> dict[int, list[Field]]:
    """The strings and messages inside a message, by field number."""
    parts: dict[int, list[Field]] = {}
    for field in fields(buffer, message.start, message.stop):
        if field.kind == BYTES:
            parts.setdefault(field.number, []).append(field)
    return parts


def _checked(shape: Shape) -> Shape:
    if len(shape) > MAX_AXES:
        raise Malformed(f"a blob has more than the limit of {MAX_AXES} axes")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**59:
        raise Malformed(f"a blob has the impossible shape {shape}")
    return shape


def _check_count(shape: Shape, count: float) -> None:
    if count != math.prod(shape):
        raise Malformed(f"a blob of shape {shape} holds {count:.15g} values")
