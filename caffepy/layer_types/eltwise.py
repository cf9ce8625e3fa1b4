"""Elementwise sums, products and maxima."""

from functools import cache, reduce

from caffepy.layer_types.affine_parts import Affine
from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

_SUM, _PROD = pb.EltwiseParameter.SUM, pb.EltwiseParameter.PROD


@register("Eltwise")
class Eltwise(Layer):
    """The weighted sum, the product or the maximum of bottoms of one shape."""

    bottom_count = range(2, MANY)
    keeps_layouts = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.eltwise_param
        self.require(len(set(bottoms)) == 1, f"all bottoms must have one shape, not {bottoms}")
        self.require(len(param.coeff) in (0, len(bottoms)), "give one coeff for each bottom, or none")
        self.require(not param.coeff or param.operation != _PROD, "PROD takes no coeff")
        self.operation = param.operation
        self.coefficients = list(param.coeff) or [1.0] * len(bottoms)
        return bottoms[:1]

    def as_affine(self) -> Affine | None:
        return Affine(residual=True) if self.operation == _SUM and self.coefficients == [1, 1] else None

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if self.operation == _PROD:
            return [reduce(t.multiply, bottoms)]
        y, weight = bottoms[0], self.coefficients[0]
        for index, x in enumerate(bottoms[1:], start=1):
            if self.operation == _SUM:
                y, weight = t.combine(weight, y, self.coefficients[index], x), 1
            else:  # As in Caffe on the CPU, the second bottom wins a tie and later ones lose it.
                x = t.laid_out_as(x, y)
                y = _maximum(t, y, x) if index == 1 else _maximum(t, x, y)
        return [y]


def _maximum(t: Trace, x: Tensor, z: Tensor) -> Tensor:
    """Where they tie, z takes the gradient."""

    @cache
    def gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
        dx, dz = t.like(dy), t.like(dy)
        t.kernel("maximum_backward", dy.size, x=x, z=z, dy=dy, dx=dx, dz=dz)
        return dx, dz

    y = t.like(x)
    t.kernel("maximum", x.size, x=x, z=z, y=y)
    return t.derive(y, (x, lambda dy: gradients(dy)[0]), (z, lambda dy: gradients(dy)[1]))
