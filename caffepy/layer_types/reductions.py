"""Layers that sum up, rank or standardise the trailing axes of each sample."""

from collections.abc import Iterator
from math import prod

from caffepy.layer_types.base import Layer
from caffepy.layer_types.broadcasting import Alignment
from caffepy.layer_types.curves import apply_curve, as_floats
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes
from caffepy.schema import pb

_Operation = pb.ReductionParameter


@register("Reduction")
class Reduction(Layer):
    """coeff times the sum, mean, absolute sum or sum of squares over the axes from `axis` on."""

    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.reduction_param, bottoms[0]
        self.start, self.operation = self.axis(param.axis, shape), param.operation
        terms = prod(shape[self.start :]) if self.operation == _Operation.MEAN else 1
        self.factor = param.coeff / max(terms, 1)
        return [shape[: self.start]]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = as_floats(t, bottoms[0])
        x = apply_curve(t, "abs_curve", x) if self.operation == _Operation.ASUM else x
        # The order within a row does not matter, so whole samples need no copy.
        packed = x if self.start <= 1 else t.row_major(x)
        rows = packed.view(prod(x.shape[: self.start]), prod(x.shape[self.start :]))
        add_up = t.sum_rows if self.start else t.sum
        totals = add_up(rows, rows if self.operation == _Operation.SUMSQ else None, self.factor)
        return [totals.view(*x.shape[: self.start])]


@register("ArgMax")
class ArgMax(Layer):
    """The places of the top_k largest values of each sample, or along `axis`. It passes no gradient."""

    keeps_types = True
    differentiable = False
    gives = "classes"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.argmax_param, bottoms[0]
        if param.HasField("axis"):
            axis = self.axis(param.axis, shape)
            self.span = (axis, 1)
            self.top_shape = (*shape[:axis], param.top_k, *shape[axis + 1 :])
        else:
            self.span = (self.axis(0, shape) + 1, len(shape) - 1)
            self.top_shape = (shape[0], 1 + param.out_max_val, param.top_k, *[1] * (len(shape) - 3))
        choices = prod(shape[self.span[0] : sum(self.span)])
        self.require(1 <= param.top_k <= choices, f"top_k must be from 1 to {choices}, not {param.top_k}")
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.spec.argmax_param, t.rows(as_floats(t, bottoms[0]), *self.span)
        shape = (x.shape[0], param.top_k)
        values, indices = t.empty(shape, t.real), t.empty(shape, dtypes.INT32)
        t.kernel("rank_columns", x.shape, x=x, values=values, indices=indices, k=param.top_k)
        if param.HasField("axis"):
            return [t.from_rows(values if param.out_max_val else indices, self.top_shape, *self.span)]
        if not param.out_max_val:
            return [indices.view(*self.top_shape)]
        both = t.empty((shape[0], 2, shape[1]), t.real)
        t.copy(indices, both.select(1, 0))
        t.copy(values, both.select(1, 1))
        return [both.view(*self.top_shape)]


@register("MVN")
class MVN(Layer):
    """Gives each channel of each sample, or each whole sample, mean 0 and optionally deviation 1."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require(len(bottoms[0]) <= 4, f"the bottom may have four axes at most, not shape {bottoms[0]}")
        self.images = Alignment((*bottoms[0], 1, 1, 1, 1)[:4], 0, 2)
        return bottoms

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        if prod(bottoms[0][1 if self.spec.mvn_param.across_channels else 2 :]) == 1:
            yield "it normalises each value by itself, which always gives 0; check across_channels"

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.spec.mvn_param, bottoms[0]
        y = self._centred(t, x)
        if param.normalize_variance:
            deviation = apply_curve(t, "power_curve", self._mean(t, y, y), scale=1, power=0.5)
            inverse = apply_curve(t, "power_curve", deviation, scale=1, shift=param.eps, power=-1)
            y = self.images.apply(t, y, inverse)

        def backward(dy: Tensor) -> Tensor:
            dx = self._centred(t, dy)
            if param.normalize_variance:
                along_y = t.multiply(self._mean(t, dx, y, sign=-1), inverse)
                dx = self.images.apply(t, y, along_y, addend=self.images.apply(t, dx, inverse))
            return self._blob(t, dx, x)

        return [t.derive(self._blob(t, y, x), (x, backward))]

    def _centred(self, t: Trace, blob: Tensor) -> Tensor:
        x = self.images.matrix(t, t.reshape(blob, self.images.shape))
        return self.images.apply(t, x, None, self._mean(t, x, sign=-1))

    def _blob(self, t: Trace, matrix: Tensor, like: Tensor) -> Tensor:
        return t.reshape(self.images.blob(t, matrix, like), like.shape)

    def _mean(self, t: Trace, x: Tensor, z: Tensor | None = None, sign: int = 1) -> Tensor:
        """Of x, or of x * z, as one value for each channel of each sample."""
        totals, pooled = self.images.total(t, x, z), self.spec.mvn_param.across_channels
        if pooled:
            totals = t.standard(t.sum_rows(totals).broadcast(totals.shape))
        return t.scale(totals, sign / max(1, prod(self.images.shape[1 if pooled else 2 :])))
