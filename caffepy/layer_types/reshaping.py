"""Layers that pass their bottom's elements on in the same order."""

from math import prod

from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


class _Reshaping(Layer):
    keeps_types = keeps_layouts = rearranges = True
    top_shape: Shape

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [t.reshape_in_any_layout(bottoms[0], self.top_shape)]


@register("Reshape")
class Reshape(_Reshaping):
    """Gives `num_axes` axes from `axis` a new shape, in which 0 copies a size and -1 takes what is left."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, old = self.spec.reshape_param, bottoms[0]
        start = param.axis if param.axis >= 0 else len(old) + param.axis + 1
        stop = len(old) if param.num_axes == -1 else start + param.num_axes
        self.require(0 <= start <= stop <= len(old), f"axis and num_axes reach outside the bottom {old}")
        dims = list(param.shape.dim)
        self.require(
            min(dims, default=0) >= -1 and dims.count(-1) <= 1, "only one dim may be negative, and only -1"
        )
        self.require(0 not in dims[len(old) - start :], f"a dim of 0 has no axis of the bottom {old} to copy")
        sizes = (*old[:start], *(size or old[start + i] for i, size in enumerate(dims)), *old[stop:])
        rest = prod(old) // max(1, -prod(sizes))
        self.top_shape = tuple(rest if size == -1 else size for size in sizes)
        fits = prod(self.top_shape) == prod(old)
        self.require(fits, f"the {prod(old)} values of the bottom {old} do not fit the shape {sizes}")
        return [self.top_shape]


@register("Flatten")
class Flatten(_Reshaping):
    """Merges the axes from `axis` to `end_axis` into one."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, old = self.spec.flatten_param, bottoms[0]
        start, stop = self.axis(param.axis, old), self.axis(param.end_axis, old) + 1
        self.require(start <= stop, "end_axis comes before axis")
        self.top_shape = (*old[:start], prod(old[start:stop]), *old[stop:])
        return [self.top_shape]


@register("Split")
class Split(Layer):
    """The bottom under several names. Any blob may have several readers without it."""

    top_count = range(1, MANY)
    keeps_types = keeps_layouts = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        return bottoms * len(self.spec.top)

    def copied_bottoms(self, top: int) -> list[int]:
        return [0]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return bottoms * len(self.spec.top)


@register("Silence")
class Silence(Layer):
    """Reads its bottoms, so that they are not outputs of the net."""

    bottom_count = range(1, MANY)
    top_count = 0
    keeps_types = keeps_layouts = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        return []

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return []
