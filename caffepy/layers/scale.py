"""Multiplication by a learned blob, or by a second bottom."""

from math import inf

from caffepy.layers.affine import Affine, AffineLayer
from caffepy.layers.base import Backward
from caffepy.layers.registry import register
from caffepy.program import Shape, Tensor, Trace


@register("Scale")
class Scale(AffineLayer):
    """x * scale + bias, where the scale lines up with x at `axis` and is repeated along the other axes."""

    bottom_count = range(1, 3)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, x = self.spec.scale_param, bottoms[0]
        if len(bottoms) == 2:
            shape = bottoms[1]
        else:
            self.require(param.num_axes >= -1, "num_axes is -1 (all from `axis` on) or more")
            rest = x[self.axis(param.axis, x) :] if param.num_axes else ()
            self.require(param.num_axes <= len(rest), f"num_axes reaches past the end of the bottom {x}")
            shape = rest if param.num_axes < 0 else rest[: param.num_axes]
        axis = self.axis(param.axis, x) if shape else 0
        lines_up = x[axis : axis + len(shape)] == shape
        self.require(lines_up, f"a scale of shape {shape} does not line up with {x} at axis {axis}")
        self.span = (axis, len(shape))
        filler = param.filler if param.HasField("filler") else 1.0
        gamma = self.add_parameter(shape, filler) if len(bottoms) == 1 else None
        beta = self.add_parameter(shape, param.bias_filler) if param.bias_term else None
        self.affine = Affine(gamma=gamma, beta=beta)
        self.is_bounded = param.HasField("min_value") or param.HasField("max_value")
        return [x]

    def as_affine(self) -> Affine | None:
        return self.affine if self.affine.gamma and self.span == (1, 1) and not self.is_bounded else None

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if self.as_affine():
            return super().forward(t, bottoms)
        param, gamma, beta = self.spec.scale_param, self.affine.gamma, self.affine.beta
        if gamma and self.is_bounded:
            low = param.min_value if param.HasField("min_value") else -inf
            high = param.max_value if param.HasField("max_value") else inf
            t.kernel("clamp_parameter", gamma.data.size, w=gamma.data, low=low, high=high)
        self.x = t.rows(bottoms[0], *self.span)
        self.factor = t.row_major(gamma.data if gamma else t.cast(bottoms[1], t.real))
        y = t.like(self.x, reuse=True)
        t.kernel("affine_forward", y.shape, x=self.x, a=self.factor, b=beta and t.row_major(beta.data), y=y)
        return [t.from_rows(y, bottoms[0].shape, *self.span)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if self.as_affine():
            return super().backward(t, b)
        gamma, beta, dy = self.affine.gamma, self.affine.beta, t.rows(b.dy, *self.span)
        if beta and b.learns(beta):
            b.accumulate(beta, t.sum_columns(dy))
        if gamma and b.learns(gamma):
            b.accumulate(gamma, t.sum_columns(dy, self.x))
        gradients: list[Tensor | None] = [None]
        if not gamma and b.wanted[1]:
            gradients.append(t.reshape(t.sum_columns(dy, self.x), b.bottoms[1].shape))
        if b.wanted[0]:
            dx = t.like(dy, reuse=True)
            t.kernel("affine_backward", dy.shape, dy=dy, factor=self.factor, dx=dx)
            gradients[0] = t.from_rows(dx, b.x.shape, *self.span)
        return gradients
