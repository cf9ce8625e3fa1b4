"""Multiplication by, and addition of, a smaller blob that is learned or is another bottom."""

from math import inf, prod

from caffepy.layer_types.affine import AffineLayer
from caffepy.layer_types.affine_parts import Affine
from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.broadcasting import Alignment
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


class _LinedUp(AffineLayer):
    """An operand lines up with x at `axis`. One value a channel is the case that `AffineLayer` serves."""

    bottom_count = range(1, 3)

    def line_up(self, param: pb.ScaleParameter | pb.BiasParameter, bottoms: list[Shape]) -> Shape:
        """The operand's shape."""
        x = bottoms[0]
        if len(bottoms) == 2:
            shape = bottoms[1]
        else:
            self.require(param.num_axes >= -1, "num_axes is -1 (all from `axis` on) or more")
            rest = x[self.axis(param.axis, x) :] if param.num_axes else ()
            self.require(param.num_axes <= len(rest), f"num_axes reaches past the end of the bottom {x}")
            shape = rest if param.num_axes < 0 else rest[: param.num_axes]
        axis = self.axis(param.axis, x) if shape else 0
        lines_up = x[axis : axis + len(shape)] == shape
        self.require(lines_up, f"an operand of shape {shape} does not line up with {x} at axis {axis}")
        self.alignment = Alignment(x, axis, len(shape))
        self.is_per_channel = len(bottoms) == axis == len(shape) == 1
        return shape

    def as_affine(self) -> Affine | None:
        return self.affine if self.is_per_channel else None


@register("Scale")
class Scale(_LinedUp):
    """x * scale + bias, where the scale lines up with x at `axis` and is repeated along the other axes."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.scale_param
        shape = self.line_up(param, bottoms)
        filler = param.filler if param.HasField("filler") else 1.0
        gamma = self.add_parameter(shape, filler) if len(bottoms) == 1 else None
        beta = self.add_parameter(shape, param.bias_filler) if param.bias_term else None
        self.affine = Affine(gamma=gamma, beta=beta)
        self.is_bounded = param.HasField("min_value") or param.HasField("max_value")
        return bottoms[:1]

    def as_affine(self) -> Affine | None:
        return None if self.is_bounded else super().as_affine()

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if self.as_affine():
            return super().forward(t, bottoms)
        param, gamma, beta = self.spec.scale_param, self.affine.gamma, self.affine.beta
        if gamma and self.is_bounded:
            low = param.min_value if param.HasField("min_value") else -inf
            high = param.max_value if param.HasField("max_value") else inf
            t.kernel("clamp_parameter", gamma.data.size, w=gamma.data, low=low, high=high)
        saved = t.saved[self]
        saved.x, saved.factor = self.alignment.matrix(t, bottoms[0]), gamma.data if gamma else bottoms[1]
        y = self.alignment.apply(t, saved.x, saved.factor, beta.data if beta else None)
        return [self.alignment.blob(t, y, bottoms[0])]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if self.as_affine():
            return super().backward(t, b)
        gamma, beta, alignment = self.affine.gamma, self.affine.beta, self.alignment
        saved, dy = t.saved[self], alignment.matrix(t, b.dy)
        if beta and b.learns(beta):
            b.accumulate(beta, alignment.total(t, dy))
        if gamma and b.learns(gamma):
            b.accumulate(gamma, alignment.total(t, dy, saved.x))
        dfactor = [alignment.total(t, dy, saved.x)] if not gamma and b.wanted[1] else []
        dx = alignment.blob(t, alignment.apply(t, dy, saved.factor), b.x) if b.wanted[0] else None
        return [dx, *dfactor]


@register("Bias")
class Bias(_LinedUp):
    """x + bias, where the bias lines up with x at `axis` and is repeated along the other axes."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = self.line_up(self.spec.bias_param, bottoms)
        beta = self.add_parameter(shape, self.spec.bias_param.filler) if len(bottoms) == 1 else None
        self.affine = Affine(beta=beta)
        return bottoms[:1]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if self.as_affine():
            return super().forward(t, bottoms)
        alignment, bias = self.alignment, self.affine.beta.data if self.affine.beta else bottoms[1]
        return [
            alignment.blob(t, alignment.apply(t, alignment.matrix(t, bottoms[0]), None, bias), bottoms[0])
        ]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if self.as_affine():
            return super().backward(t, b)
        beta = self.affine.beta
        if not (b.learns(beta) if beta else b.wanted[1]):
            return [b.dy]
        dbias = self.alignment.total(t, self.alignment.matrix(t, b.dy))
        if not beta:
            return [b.dy, dbias]
        b.accumulate(beta, dbias)
        return [b.dy]


@register("Axpy")
class Axpy(Layer):
    """a * x + y, with one value of a for each channel of each sample."""

    bottom_count = 3

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        a, x, y = bottoms
        self.require(
            x == y and len(x) >= 2 and a[:2] == x[:2] and prod(a[2:]) == 1,
            f"the bottoms must be a (N, C), then x and y of one shape (N, C, ...), but are {bottoms}",
        )
        self.alignment = Alignment(x, 0, 2)
        return [x]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        alignment, (a, x, y) = self.alignment, bottoms
        t.saved[self].x = matrix = alignment.matrix(t, x)
        return [alignment.blob(t, alignment.apply(t, matrix, a, None, alignment.matrix(t, y)), x)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        alignment, a, dy = self.alignment, b.bottoms[0], self.alignment.matrix(t, b.dy)
        da = alignment.total(t, dy, t.saved[self].x).view(*a.shape) if b.wanted[0] else None
        dx = alignment.blob(t, alignment.apply(t, dy, a), b.dy) if b.wanted[1] else None
        return [da, dx, b.dy]


@register("ChannelScale")
class ChannelScale(Layer):
    """Multiplies all channels of each pixel by the second bottom's value there."""

    bottom_count = 2

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        x, factors = bottoms
        self.require(
            len(x) >= 2 and factors[:2] == (x[0], 1) and prod(factors[2:]) == prod(x[2:]),
            f"the second bottom must be like the first with one channel, but they are {bottoms}",
        )
        return [x]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, factors = bottoms
        return [self._scaled(t, x, factors) if self.spec.channel_scale_param.do_forward else x]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        param, factors, dfactors = self.spec.channel_scale_param, b.bottoms[1], None
        if b.wanted[1] and param.do_backward_scale:
            dfactors = t.sum_rows(t.rows(b.dy, 1), t.rows(b.x, 1)).view(*factors.shape)
        scales = b.wanted[0] and param.do_backward_feature
        return [self._scaled(t, b.dy, factors) if scales else b.dy, dfactors]

    def _scaled(self, t: Trace, x: Tensor, factors: Tensor) -> Tensor:
        return t.from_rows(t.scale_rows(t.rows(x, 1), t.cast(factors, t.real)), x.shape, 1)
