"""Layers that cut, repeat or reorder elements in a fixed pattern."""

from itertools import pairwise

import numpy as np

from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes
from caffepy.schema import pb


@register("Slice")
class Slice(Layer):
    """Cuts the bottom along `axis`, at the slice points or into equal parts."""

    top_count = range(1, MANY)
    keeps_types = keeps_layouts = True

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

    def copied_bottoms(self, top: int) -> list[int]:
        return [] if self.along == 1 else [0]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [bottoms[0].narrow(self.along, *span) for span in self.spans]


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

    def copied_bottoms(self, top: int) -> list[int]:
        return [] if any(axis == 1 for axis, _, _ in self.cuts) else [0]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        part = bottoms[0]
        for cut in self.cuts:
            part = part.narrow(*cut)
        return [part]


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


@register("Flip")
class Flip(Layer):
    """Mirrors images left to right, top to bottom, or both."""

    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require(len(bottoms[0]) == 4, f"the bottom must have four axes, not shape {bottoms[0]}")
        return bottoms

    def copied_bottoms(self, top: int) -> list[int]:
        return [0]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.spec.flip_param, bottoms[0]
        x = x.flip(2) if param.flip_height else x
        return [x.flip(3) if param.flip_width else x]


def whole_order(param: pb.PermuteParameter, axes: int) -> list[int]:
    return [*param.order, *(axis for axis in range(axes) if axis not in param.order)]


@register("Permute")
class Permute(Layer):
    """Axis i of the top is axis order[i] of the bottom. Axes that are left out follow in rising order."""

    keeps_types = keeps_layouts = rearranges = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.permute_param, bottoms[0]
        self.order = whole_order(param, len(shape))
        self.require(
            len(self.order) == len(shape),
            f"order may name each axis of the bottom {shape} once, counting from 0, but is {param.order}",
        )
        return [tuple(shape[axis] for axis in self.order)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [bottoms[0].permute(self.order)]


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
        return [t.from_rows(self._interleave(t, t.rows(bottoms[0], 1), self.groups), bottoms[0].shape, 1)]

    def _interleave(self, t: Trace, x: Tensor, runs: int) -> Tensor:
        order = np.arange(self.channels, dtype=dtypes.INT32).reshape(runs, -1).T.ravel()
        y = t.like(x)
        t.kernel("take_columns", x.shape, x=x, indices=t.constant(order), y=y)
        return t.derive(y, (x, lambda dy: self._interleave(t, dy, self.channels // runs)))
