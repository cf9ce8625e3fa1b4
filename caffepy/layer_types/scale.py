"""Multiplication by, and addition of, a smaller blob that is learned or is another bottom."""

from math import inf, prod

from caffepy.layer_types.affine import AffineLayer
from caffepy.layer_types.affine_parts import Affine
from caffepy.layer_types.base import Layer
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

    def multiplies(self, bottom: int) -> bool:
        return False  # not even with an operand of two axes

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if self.as_affine():
            return super().forward(t, bottoms)
        x, alignment = bottoms[0], self.alignment
        return [alignment.blob(t, alignment.apply(t, alignment.matrix(t, x), *self.operands(t, bottoms)), x)]

    def operands(self, t: Trace, bottoms: list[Tensor]) -> tuple[Tensor | None, Tensor | None]:
        """The factor and the addend."""
        raise NotImplementedError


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

    def operands(self, t: Trace, bottoms: list[Tensor]) -> tuple[Tensor | None, Tensor | None]:
        param, gamma, beta = self.spec.scale_param, self.affine.gamma, self.affine.beta
        if gamma and self.is_bounded:
            low = param.min_value if param.HasField("min_value") else -inf
            high = param.max_value if param.HasField("max_value") else inf
            with t.taping(None):
                t.kernel("clamp_parameter", gamma.data.size, w=gamma.data, low=low, high=high)
        return gamma.data if gamma else bottoms[1], beta.data if beta else None


@register("Bias")
class Bias(_LinedUp):
    """x + bias, where the bias lines up with x at `axis` and is repeated along the other axes."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = self.line_up(self.spec.bias_param, bottoms)
        beta = self.add_parameter(shape, self.spec.bias_param.filler) if len(bottoms) == 1 else None
        self.affine = Affine(beta=beta)
        return bottoms[:1]

    def operands(self, t: Trace, bottoms: list[Tensor]) -> tuple[Tensor | None, Tensor | None]:
        return None, self.affine.beta.data if self.affine.beta else bottoms[1]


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
        result = alignment.apply(t, alignment.matrix(t, x), a, addend=alignment.matrix(t, y))
        return [alignment.blob(t, result, x)]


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
        param, x = self.spec.channel_scale_param, t.rows(bottoms[0], 1)
        factors = t.cast(bottoms[1], t.real).view(x.shape[0])
        y = t.scale_rows(x, factors) if param.do_forward else t.copy(x, t.like(x))
        t.derive(
            y,
            (factors if param.do_backward_scale else None, lambda dy: t.sum_rows(dy, x)),
            (x, lambda dy: t.scale_rows(dy, factors) if param.do_backward_feature else dy),
        )
        return [t.from_rows(y, bottoms[0].shape, 1)]
