"""Solver states of the MPI face fork, which saves a sharded blob's history for its first rank only."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from caffepy import logs
from caffepy.layer_types import Parameter
from caffepy.net.loading import fewer_rows
from caffepy.solver.snapshots.reader import Snapshot
from caffepy.weights import StoredBlob
from caffepy.weights.stored import Array, Shape


def with_whole_history(snapshot: Snapshot, parameters: Sequence[Parameter]) -> Snapshot:
    """The snapshot with zeros for the rows of the other ranks. `parameters` has one for each history blob."""
    if snapshot.state.HasField("run") or len(snapshot.history) != len(parameters):
        return snapshot
    history, shortened = list(snapshot.history), {}
    for index, parameter in enumerate(parameters):
        rows = fewer_rows(history[index], parameter.shape)
        if rows and _has_whole_weights(snapshot, parameter):
            history[index], shortened[parameter] = _padded(history[index], parameter.shape), rows
    for parameter, rows in shortened.items():
        logs.warning(
            f"{snapshot.path}: has history for only the first {rows:,} of the {parameter.shape[0]:,} rows of "
            f"{parameter.name}, as the MPI face fork saves a sharded blob. That of the others starts at 0."
        )
    return snapshot._replace(history=history)


def _has_whole_weights(snapshot: Snapshot, parameter: Parameter) -> bool:
    """If the weights are short too, the snapshot is of a net with fewer classes."""
    layer, _, position = parameter.name.rpartition("/")
    stored = snapshot.weights.get(layer, [])
    return any(blob.position == int(position) and blob.fits(parameter.shape) for blob in stored)


def _padded(blob: StoredBlob, shape: Shape) -> StoredBlob:
    size = prod(blob.shape)

    def values(start: int, stop: int) -> Array:
        stored = blob.values(min(start, size), min(stop, size))
        return np.pad(stored, (0, stop - start - len(stored)))

    return replace(blob, shape=shape, values=values, legacy=False)
