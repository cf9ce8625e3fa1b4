"""Joining blobs along an axis."""

from itertools import accumulate

from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


@register("Concat")
class Concat(Layer):
    """The bottoms side by side along `axis`."""

    bottom_count = range(1, MANY)
    keeps_types = keeps_layouts = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.concat_param
        self.require(
            not (param.HasField("axis") and param.HasField("concat_dim")),
            "give only one of axis and concat_dim",
        )
        self.along = axis = self.axis(
            param.concat_dim if param.HasField("concat_dim") else param.axis, bottoms[0]
        )
        rests = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in bottoms}
        self.require(len(rests) == 1, f"the bottoms may differ only along axis {axis}, but are {bottoms}")
        self.sizes = [shape[axis] for shape in bottoms]
        self.top_shape = (*bottoms[0][:axis], sum(self.sizes), *bottoms[0][axis + 1 :])
        return [self.top_shape]

    def copied_bottoms(self, top: int) -> list[int]:
        return [] if self.along == 1 else list(range(len(self.sizes)))

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if len(bottoms) == 1:
            return bottoms
        types = {x.dtype for x in bottoms}
        row_major = all(x.is_row_major for x in bottoms) and not all(x.is_standard for x in bottoms)
        y = t.empty(self.top_shape, types.pop() if len(types) == 1 else t.real, row_major=row_major)
        for x, start in zip(bottoms, accumulate(self.sizes, initial=0), strict=False):
            t.place(x, y.narrow(self.along, start, x.shape[self.along]))
        return [y]
