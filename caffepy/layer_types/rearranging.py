"""Layers that cut, repeat or reorder elements in a fixed pattern."""

from itertools import pairwise

import numpy as np

from caffepy.layer_types.base import MANY, Backward, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes


@register("Slice")
class Slice(Layer):
    """Cuts the bottom along `axis`, at the slice points or into equal parts."""

    top_count = range(1, MANY)
    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape, tops = self.spec.slice_param, bottoms[0], len(self.spec.top)
        legacy = param.HasField("slice_dim")
        self.require(not (legacy and param.HasField("axis")), "give only one of axis and slice_dim")
        self.along = axis = self.axis(param.slice_dim if legacy else param.axis, shape)
        length, points = shape[axis], list(param.slice_point)
        if points:
            self.require(len(points) == tops - 1, f"{tops} tops need {tops - 1} slice points, or none")
            rising = all(a < b for a, b in pairwise([0, *points])) and points[-1] <= length
            self.require(rising, f"slice points must rise from above 0 to at most {length}, but are {points}")
        else:
            self.require(
                length % tops == 0, f"{length} does not divide into {tops} equal tops; set slice_point"
            )
            points = [length // tops * top for top in range(1, tops)]
        self.spans = [(start, stop - start) for start, stop in pairwise([0, *points, length])]
        return [(*shape[:axis], size, *shape[axis + 1 :]) for _, size in self.spans]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [bottoms[0].narrow(self.along, *span) for span in self.spans]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        dx = t.empty(b.x.shape, next(dy.dtype for dy in b.gradients if dy))
        for span, dy in zip(self.spans, b.gradients, strict=True):
            part = dx.narrow(self.along, *span)
            t.copy(dy, part) if dy else t.fill(part)
        return [dx]


@register("Crop")
class Crop(Layer):
    """The part of the first bottom, from `offset`, that has the second one's sizes from `axis` on."""

    bottom_count = 2
    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, (shape, reference) = self.spec.crop_param, bottoms
        self.require(len(shape) == len(reference), f"the bottoms {bottoms} must have equally many axes")
        axes = range(self.axis(param.axis, shape), len(shape))
        offsets = list(param.offset) or [0]
        self.require(
            len(offsets) in (1, len(axes)),
            f"give one offset, or one for each of the {len(axes)} cropped axes",
        )
        self.cuts = [(axis, offsets[i % len(offsets)], reference[axis]) for i, axis in enumerate(axes)]
        for axis, offset, size in self.cuts:
            self.require(
                offset + size <= shape[axis],
                f"{size} values from offset {offset} reach past axis {axis} of the bottom {shape}",
            )
        return [shape[: axes.start] + reference[axes.start :]]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [self._part(bottoms[0])]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.wanted[0]:
            return []
        dx = t.full(b.x.shape, 0, b.dy.dtype)
        t.copy(b.dy, self._part(dx))
        return [dx]

    def _part(self, whole: Tensor) -> Tensor:
        for cut in self.cuts:
            whole = whole.narrow(*cut)
        return whole


@register("Tile")
class Tile(Layer):
    """`tiles` copies of the bottom, side by side along `axis`."""

    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.tile_param, bottoms[0]
        self.require(param.tiles > 0, "set tiles to 1 or more in tile_param")
        self.along = axis = self.axis(param.axis, shape)
        self.parts = (param.tiles, shape[axis])
        self.top_shape = (*shape[:axis], param.tiles * shape[axis], *shape[axis + 1 :])
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        y = t.empty(self.top_shape, bottoms[0].dtype)
        copies = y.split(self.along, self.parts)
        t.copy(bottoms[0].split(self.along, (1, self.parts[1])).broadcast(copies.shape), copies)
        return [y]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        copies = b.dy.split(self.along, self.parts)
        tiles_first = sorted(range(len(copies.shape)), key=lambda axis: axis != self.along)
        stacked = t.row_major(copies.permute(tiles_first)).view(self.parts[0], b.x.size)
        return [t.sum_columns(stacked).view(*b.x.shape)]


@register("Flip")
class Flip(Layer):
    """Mirrors images left to right, top to bottom, or both."""

    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require(len(bottoms[0]) == 4, f"the bottom must have four axes, not shape {bottoms[0]}")
        return bottoms

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [self._mirrored(bottoms[0])]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [self._mirrored(b.dy)]

    def _mirrored(self, x: Tensor) -> Tensor:
        param, strides, shift = self.spec.flip_param, list(x.strides), 0
        for axis, flips in ((2, param.flip_height), (3, param.flip_width)):
            if flips:
                shift += (x.shape[axis] - 1) * strides[axis]
                strides[axis] *= -1
        return x.strided(x.shape, strides, shift)


@register("ShuffleChannel")
class ShuffleChannel(Layer):
    """Interleaves `group` equal runs of channels."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.groups = self.spec.shuffle_channel_param.group
        self.channels = bottoms[0][self.axis(1, bottoms[0])]
        divides = self.groups and self.channels % self.groups == 0
        self.require(divides, f"group {self.groups} must divide the {self.channels} channels")
        return bottoms

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [self._interleave(t, bottoms[0], self.groups)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [self._interleave(t, b.dy, self.channels // self.groups)]

    def _interleave(self, t: Trace, blob: Tensor, runs: int) -> Tensor:
        order = np.arange(self.channels, dtype=dtypes.INT32).reshape(runs, -1).T.ravel()
        x = t.rows(blob, 1)
        y = t.like(x)
        t.kernel("take_columns", x.shape, x=x, indices=t.constant(order), y=y)
        return t.from_rows(y, blob.shape, 1)
