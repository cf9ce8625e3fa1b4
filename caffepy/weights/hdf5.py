"""Weights and solver states in Caffe's HDF5 layout."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from caffepy import hdf5_files
from caffepy.errors import UserError
from caffepy.files import StrPath
from caffepy.schema import pb
from caffepy.weights.payload import Gap, Payload
from caffepy.weights.stored import Array, StoredBlob, change_check, float_type
from caffepy.weights.wire import Malformed

# The dataset holding our additions to a solver state, as a serialised SolverState.
_ADDITIONS = "caffepy"

# h5py reports a damaged file in many ways.
_H5PY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, IndexError)


def read_layers(path: StrPath) -> dict[str, list[StoredBlob]]:
    layers: dict[str, list[StoredBlob]] = {}

    def visit(name: str, node: Any) -> None:
        layer, _, position = name.rpartition("/")  # Slashes in a layer's name nest its group.
        if position.isdecimal() and hasattr(node, "shape"):
            layers.setdefault(layer, []).append(_stored(path, node, int(position)))

    with _opened(path) as file:
        file["data"].visititems(visit)
    return {name: sorted(blobs, key=lambda blob: blob.position) for name, blobs in layers.items()}


def read_state(path: StrPath) -> tuple[pb.SolverState, list[StoredBlob]]:
    with _opened(path) as file:
        state = pb.SolverState.FromString(file[_ADDITIONS][()].tobytes() if _ADDITIONS in file else b"")
        state.iter = file["iter"][0]
        state.current_step = file["current_step"][0]
        if "learned_net" in file:
            state.learned_net = bytes(file["learned_net"][()]).decode()
        history = file["history"]
        return state, [_stored(path, history[str(number)], 0) for number in range(len(history))]


def check_layer_name(name: str) -> None:
    if {"", "."} & set(name.split("/")) or "\0" in name:
        raise UserError(f"layer '{name}': HDF5 cannot hold this name; rename it or use BINARYPROTO.")


def lay_out_caffemodel(path: Path, net: pb.NetParameter, blobs: Mapping[str, Sequence[Payload]]) -> list[Gap]:
    gaps = []
    with hdf5_files.writing(path) as file:
        file.create_group("data")
        for name, layer in blobs.items():
            check_layer_name(name)
            for position, payload in enumerate(layer):
                for group, part in zip(("data", "diff"), payload.with_diff(), strict=False):
                    gaps.append(_reserve(file.require_group(f"{group}/{name}"), position, part, path))
    return gaps


def lay_out_state(path: Path, state: pb.SolverState, history: Sequence[Payload]) -> list[Gap]:
    with hdf5_files.writing(path) as file:
        file["iter"] = np.array([state.iter], np.int32)
        file["current_step"] = np.array([state.current_step], np.int32)
        name = state.learned_net.encode()
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe counts on the closing zero.
        file[_ADDITIONS] = np.frombuffer(state.SerializeToString(), np.uint8)
        group = file.create_group("history")
        return [_reserve(group, number, payload, path) for number, payload in enumerate(history)]


def _reserve(group: Any, number: int, payload: Payload, path: Path) -> Gap:
    """A contiguous dataset with its space set aside, which any rank can then write without HDF5."""
    from h5py import h5d, h5p, h5s, h5t

    options = h5p.create(h5p.DATASET_CREATE)
    options.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    options.set_fill_time(h5d.FILL_TIME_NEVER)
    space = h5s.create_simple(payload.shape)
    dataset = h5d.create(group.id, b"%d" % number, h5t.py_create(payload.dtype), space, options)
    return Gap(path.name, dataset.get_offset() or 0)


def _stored(path: StrPath, dataset: Any, position: int) -> StoredBlob:
    shape, name = tuple(dataset.shape), dataset.name
    if dataset.dtype.kind not in "fiu" or dataset.external or dataset.is_virtual:
        raise Malformed(f"{name} is not a plain array of numbers")
    dtype, width = float_type(dataset.dtype), max(1, math.prod(shape[1:]))

    check_unchanged = change_check(path)

    def values(start: int, stop: int) -> Array:
        check_unchanged()
        first, last = start // width, -(-stop // width)
        try:
            rows = np.asarray(dataset[first:last] if shape else dataset[()], dtype)
        except _H5PY_ERRORS as error:
            raise UserError(f"{path}: {name} is damaged ({error}); copy the file again.") from None
        return rows.reshape(-1)[start - first * width : stop - first * width]

    return StoredBlob(shape, values, position=position)


@contextmanager
def _opened(path: StrPath) -> Iterator[Any]:
    """The file stays open for as long as a blob refers to it."""
    try:
        yield hdf5_files.reading(path)
    except _H5PY_ERRORS as error:
        raise Malformed(f"HDF5 says: {error}") from None
