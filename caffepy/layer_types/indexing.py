"""Layers that pick rows by the values of another blob."""

from functools import partial
from math import prod

import numpy as np

from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.broadcasting import add_to_each_row
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import take_rows
from caffepy.program import Shape, Tensor, Trace, dtypes


def _checked_indices(t: Trace, layer: Layer, raw: Tensor, limit: int, remedy: str) -> Tensor:
    def explain(index: int, position: int) -> str:
        problem = f"index {index} at position {position} is outside the range 0 to {limit - 1}"
        return str(layer.error(f"{problem}; {remedy}"))

    indices = t.empty((raw.size,), dtypes.INT32)
    site = t.error_site(explain)
    t.kernel("check_row_indices", raw.size, raw=t.row_major(raw), indices=indices, limit=limit, **site)
    return indices


@register("Embed")
class Embed(Layer):
    """Replaces each index by that row of a learned table, plus a bias."""

    label_bottoms = (0,)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.embed_param
        self.require(param.num_output and param.input_dim, "set num_output and input_dim in embed_param")
        self.table = self.add_parameter((param.input_dim, param.num_output), param.weight_filler)
        self.bias = self.add_parameter((param.num_output,), param.bias_filler) if param.bias_term else None
        self.top_shape = (*bottoms[0], param.num_output)
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        remedy = "correct the data, or raise input_dim"
        indices = _checked_indices(t, self, bottoms[0], self.table.shape[0], remedy)
        rows = take_rows(t, self.table.data, indices)
        rows = add_to_each_row(t, rows, self.bias.data) if self.bias else rows
        return [t.cast(rows, t.storage).view(*self.top_shape)]


@register("BatchReindex")
class BatchReindex(Layer):
    """The samples of the first bottom that the second one lists, in its order and with its repeats."""

    bottom_count = 2
    label_bottoms = (1,)
    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape, indices = bottoms
        self.require(shape and len(indices) == 1, f"needs a batch and one axis of indices, not {bottoms}")
        return [indices + shape[1:]]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        remedy = "indices count the samples of one rank's batch"
        return [take_rows(t, bottoms[0], _checked_indices(t, self, bottoms[1], bottoms[0].shape[0], remedy))]


@register("Filter")
class Filter(Layer):
    """The samples of each bottom for which the last bottom is nonzero.

    The host reads the selector on each pass, and the layers after it are traced anew if the count changed."""

    bottom_count = range(2, MANY)
    top_count = range(1, MANY)
    keeps_types = True
    _selected: int | None = None  # by the latest pass

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        *shapes, selector = bottoms
        self.require(
            selector and all(shape[:1] == (prod(selector),) == selector[:1] for shape in shapes),
            f"the last bottom needs one value for each sample of the others, but the shapes are {bottoms}",
        )
        samples = selector[0] if self._selected is None else self._selected
        self._samples = min(samples, selector[0])
        return [(self._samples, *shape[1:]) for shape in shapes]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        *blobs, selector = bottoms
        indices = t.empty((self._samples,), dtypes.INT32)
        t.host(partial(self._select, self._samples), [selector], [indices])
        return [take_rows(t, x, indices) for x in blobs]

    def _select(self, traced: int, selector: np.ndarray) -> list[np.ndarray]:
        indices = np.flatnonzero(selector)
        self._selected = len(indices)
        if self._selected != traced:
            raise ShapesChanged(self)
        return [indices]
