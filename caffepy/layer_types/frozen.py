"""Weights that a layer reads from a file for itself. The solver and snapshots never see them."""

from functools import partial

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.parameters import Parameter
from caffepy.program import Trace
from caffepy.weights import StoredBlob
from caffepy.weights.stored import all_rows, row_chunks


def load_frozen(t: Trace, owner: Layer, path: str, blob: StoredBlob, parameter: Parameter) -> None:
    """Records the reading of this rank's rows, a piece at a time."""

    def read(rows: range) -> list[np.ndarray]:
        values = blob.read(rows, parameter.shape)
        owner.require(
            np.isfinite(values).all(),
            f"{path} has NaN or infinite weights in {parameter.name}; use an earlier snapshot",
        )
        return [values]

    own, data = all_rows(parameter.shape) if parameter.rows is None else parameter.rows, parameter.data
    for rows in row_chunks(own, parameter.shape):
        part = data.narrow(0, rows.start - own.start, len(rows)) if parameter.shape else data
        t.host(partial(read, rows), outputs=[part])
