"""Lays out protobuf files, leaving a gap for the values of each blob."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from pathlib import Path

from caffepy.schema import pb
from caffepy.urls import without_secrets
from caffepy.weights import companions
from caffepy.weights.payload import Gap, Payload
from caffepy.weights.wire import header

# Protobuf reads files under 2 GiB. The margin is for what is appended once the gaps are filled.
MAX_FILE_BYTES = 2**31 - 2**24


class _Slot:
    """Stands for values among the bytes of a file, and learns its place when that file is written."""

    gap: Gap

    def __init__(self, length: int) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length


Piece = bytes | _Slot


def lay_out_caffemodel(path: Path, net: pb.NetParameter, blobs: Mapping[str, Sequence[Payload]]) -> list[Gap]:
    """Layers of `blobs` that `net` lacks are written with a name alone."""
    head = pb.NetParameter(name=net.name).SerializeToString()
    definitions = list(net.layer)
    defined = {layer.name for layer in definitions}
    definitions += [pb.LayerParameter(name=name) for name in blobs if name not in defined]

    # Gaps follow the order of `blobs`, whatever that of the net.
    payloads = [payload for layer in blobs.values() for payload in layer]
    numbers = iter(range(len(payloads)))
    numbered = {name: [next(numbers) for _ in layer] for name, layer in blobs.items()}
    messages = [(_bare(layer), numbered.pop(layer.name, [])) for layer in definitions]

    def encode(encoded: Sequence[list[Piece]]) -> list[Piece]:
        pieces: list[Piece] = [head]
        for definition, members in messages:
            layer: list[Piece] = [definition]
            for number in members:
                layer += _field(pb.LayerParameter.BLOBS_FIELD_NUMBER, encoded[number])
            pieces += _field(pb.NetParameter.LAYER_FIELD_NUMBER, layer)
        return pieces

    return _lay_out(path, payloads, encode)


def lay_out_state(path: Path, state: pb.SolverState, history: Sequence[Payload]) -> list[Gap]:
    # Our own field goes first, or a file cut short just before it would pass for one of Caffe's.
    ours, caffes = pb.SolverState(run=state.run if state.HasField("run") else None), copy(state)
    caffes.ClearField("run")
    head = [ours.SerializeToString(), caffes.SerializeToString()]

    def encode(blobs: Sequence[list[Piece]]) -> list[Piece]:
        fields = (_field(pb.SolverState.HISTORY_FIELD_NUMBER, blob) for blob in blobs)
        return [*head, *(piece for field in fields for piece in field)]

    return _lay_out(path, history, encode)


def lay_out_blob(path: Path, payload: Payload) -> list[Gap]:
    """With four axes the shape is written the old way too, which is where scripts look in a mean file."""
    legacy = pb.BlobProto()
    if len(payload.shape) == 4:
        legacy.num, legacy.channels, legacy.height, legacy.width = payload.shape
    return _lay_out(path, [payload], lambda blobs: [legacy.SerializeToString(), *blobs[0]])


def _lay_out(
    path: Path, payloads: Sequence[Payload], encode: Callable[[Sequence[list[Piece]]], list[Piece]]
) -> list[Gap]:
    slots = [[_Slot(part.nbytes) for part in payload.with_diff()] for payload in payloads]
    blobs = [_inline(payload, own) for payload, own in zip(payloads, slots, strict=True)]
    excess = _length(encode(blobs)) - MAX_FILE_BYTES
    for number in sorted(range(len(payloads)), key=lambda number: -payloads[number].nbytes):
        if excess <= 0:
            break
        excess -= _length(blobs[number])
        blobs[number] = _in_companions(path, number, payloads[number], slots[number])
        excess += _length(blobs[number])
    _write(path, encode(blobs))
    return [slot.gap for own in slots for slot in own]


def _inline(payload: Payload, slots: Sequence[_Slot]) -> list[Piece]:
    blob = pb.BlobProto
    if payload.dtype.itemsize == 8:
        numbers = (blob.DOUBLE_DATA_FIELD_NUMBER, blob.DOUBLE_DIFF_FIELD_NUMBER)
    else:
        numbers = (blob.DATA_FIELD_NUMBER, blob.DIFF_FIELD_NUMBER)
    pieces: list[Piece] = [blob(shape=pb.BlobShape(dim=payload.shape)).SerializeToString()]
    for number, slot in zip(numbers, slots, strict=False):
        pieces += _field(number, [slot])
    return pieces


def _in_companions(path: Path, number: int, payload: Payload, slots: Sequence[_Slot]) -> list[Piece]:
    companion = pb.Companion(format_version=companions.FORMAT_VERSION, data_file=f"{path.name}.{number}.npy")
    if payload.diff:
        companion.diff_file = f"{path.name}.{number}.diff.npy"
    for name, slot in zip((companion.data_file, companion.diff_file), slots, strict=False):
        _write(path.with_name(name), [companions.header(payload.shape, payload.dtype), slot])
    return [pb.BlobProto(shape=pb.BlobShape(dim=payload.shape), companion=companion).SerializeToString()]


def _write(path: Path, pieces: Sequence[Piece]) -> None:
    with open(path, "wb") as file:
        for piece in pieces:
            if isinstance(piece, bytes):
                file.write(piece)
            else:
                piece.gap = Gap(path.name, file.tell())
                file.seek(len(piece), os.SEEK_CUR)
        file.truncate()


def _bare(layer: pb.LayerParameter) -> bytes:
    copy = pb.LayerParameter()
    copy.CopyFrom(layer)
    if copy.data_param.source:  # Weights are passed around, and a URL may hold a password.
        copy.data_param.source = without_secrets(copy.data_param.source)
    copy.ClearField("blobs")
    copy.ClearField("origin")
    return copy.SerializePartialToString()


def _field(number: int, content: Sequence[Piece]) -> list[Piece]:
    return [header(number, _length(content)), *content]


def _length(pieces: Sequence[Piece]) -> int:
    return sum(map(len, pieces))
