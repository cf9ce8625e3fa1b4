"""Elementwise sums, products and maxima."""

from functools import reduce

from caffepy.layer_types.affine_parts import Affine
from caffepy.layer_types.base import MANY, Backward, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

_SUM, _PROD = pb.EltwiseParameter.SUM, pb.EltwiseParameter.PROD


@register("Eltwise")
class Eltwise(Layer):
    """The weighted sum, the product or the maximum of bottoms of one shape."""

    bottom_count = range(2, MANY)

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
        t.saved[self].leaders = leaders = []
        for x, coefficient in zip(bottoms[1:], self.coefficients[1:], strict=True):
            if self.operation == _SUM:
                y, weight = t.combine(weight, y, coefficient, x), 1
            else:
                leaders.append(y)
                y = t.like(x)
                t.kernel("maximum", x.size, x=leaders[-1], z=x, y=y)
        return [y]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if self.operation == _SUM:
            return [
                t.scale(b.dy, c) if on else None for c, on in zip(self.coefficients, b.wanted, strict=True)
            ]
        if self.operation == _PROD:
            others = [b.bottoms[:i] + b.bottoms[i + 1 :] for i in range(len(b.bottoms))]
            return [
                reduce(t.multiply, xs, b.dy) if on else None for xs, on in zip(others, b.wanted, strict=True)
            ]
        gradients: list[Tensor | None] = []
        dy = b.dy
        for i in range(len(b.bottoms) - 1, 0, -1):
            own, rest = (b.bottoms[i], t.like(dy)), (t.saved[self].leaders[i - 1], t.like(dy))
            # As in Caffe on the CPU, the second bottom wins a tie and later ones lose it.
            (x, dx), (z, dz) = (rest, own) if i == 1 else (own, rest)
            t.kernel("maximum_backward", dy.size, x=x, z=z, dy=dy, dx=dx, dz=dz)
            gradients.insert(0, own[1])
            dy = rest[1]
        return [dy, *gradients]
