"""Scaling features to unit length, in the three ways that forks have named Normalize or NormL2."""

from math import prod

from caffepy.layer_types.base import Layer
from caffepy.layer_types.broadcasting import Alignment
from caffepy.layer_types.parameters import Parameter
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import EPSILON
from caffepy.program import Shape, Tensor, Trace


@register("Normalize")
class Normalize(Layer):
    """Divides by the norm over the channels. A second top is the norm.

    With SSD's `norm_param`, a learned scale follows."""

    top_count = range(1, 3)
    whole_sample, eps = False, EPSILON

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        spec, shape = self.spec, bottoms[0]
        self.require(1 <= len(shape) <= 4, f"the bottom must have one to four axes, not shape {shape}")
        kind = spec.normalize_param.normalize_type
        self.require(kind in ("L1", "L2"), f'normalize_type is "L1" or "L2", not \'{kind}\'')
        self.l1 = kind == "L1"
        self.image = (*shape, 1, 1, 1)[:4]
        self.scale: Parameter | None = None
        if spec.HasField("norm_param"):
            ssd = spec.norm_param
            filler = ssd.scale_filler if ssd.HasField("scale_filler") else 1.0
            self.scale = self.add_parameter(() if ssd.channel_shared else self.image[1:2], filler)
            self.whole_sample, self.eps, self.top_shape = ssd.across_spatial, ssd.eps, shape
        else:
            self.top_shape, self.bounds = self.image, (-1, 1)
            self.has_unit_length = prod(self.image[2:]) == 1
            if not (self.has_unit_length or self.whole_sample or spec.HasField("normalize_param")):
                self.inform(
                    "it normalises each position of the maps by itself; to normalise whole samples, as the "
                    'MPI face fork does, use type "NormL2"'
                )
        self.norm_shape = (shape[0], 1, *((1, 1) if self.whole_sample else self.image[2:]))
        return [self.top_shape, self.norm_shape][: len(spec.top)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        pixels = t.rows(t.reshape(bottoms[0], self.image), 1)
        unit, norms = self._divide(t, pixels.view(self.image[0], -1) if self.whole_sample else pixels)
        y = unit.view(*pixels.shape)
        y = Alignment(y.shape, 1, 1).apply(t, y, self.scale.data) if self.scale else y
        top = t.reshape(t.from_rows(y, self.image, 1), self.top_shape)
        return [top, norms.view(*self.norm_shape)][: len(self.spec.top)]

    def _divide(self, t: Trace, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rows over their norms, and those norms."""
        param, y, norms = self.spec.normalize_param, t.like(x, reuse=True), t.empty(x.shape[:1], t.real)
        operands = {"y": y, "norms": norms, "l1": self.l1}
        t.kernel("normalize_forward", x.shape, x=x, eps=self.eps, **operands)

        def gradient(dy: Tensor, dnorms: Tensor | None = None) -> Tensor:
            dx, unscaled = t.like(dy, reuse=True), param.fix_gradient
            t.kernel(
                "normalize_backward", x.shape, dy=dy, dnorms=dnorms, dx=dx, unscaled=unscaled, **operands
            )
            return dx

        t.derive(norms, (x if param.bp_norm else None, lambda dnorms: gradient(t.fill(t.like(y)), dnorms)))
        return t.derive(y, (x, gradient)), norms


@register("NormL2")
class NormL2(Normalize):
    """A Normalize that divides by the norm of the whole sample."""

    whole_sample, eps = True, 1e-7
