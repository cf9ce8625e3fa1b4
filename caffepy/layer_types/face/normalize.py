"""Scaling features to unit length, in the three ways that forks have named Normalize or NormL2."""

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.parameters import Parameter
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import EPSILON
from caffepy.program import Shape, Tensor, Trace


@register("Normalize", "NormL2")
class Normalize(Layer):
    """Divides by the norm over the channels; NormL2 by that of the whole sample. A second top is the norm.

    With SSD's `norm_param`, a learned scale follows."""

    top_count = range(1, 3)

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
            self.whole_sample, self.top_shape = spec.type == "NormL2", self.image
            self.eps = 1e-7 if self.whole_sample else EPSILON
        self.norm_shape = (shape[0], 1, *((1, 1) if self.whole_sample else self.image[2:]))
        return [self.top_shape, self.norm_shape][: len(spec.top)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        saved = t.saved[self]
        x = self._vectors(self._pixels(t, bottoms[0]))
        saved.unit, saved.norms = t.like(x, reuse=True), t.empty(x.shape[:1], t.real)
        t.kernel("normalize_forward", x.shape, x=x, y=saved.unit, norms=saved.norms, l1=self.l1, eps=self.eps)
        y = self._blob(t, self._scaled(t, saved.unit.view(-1, self.image[1])), self.top_shape)
        return [y, saved.norms.view(*self.norm_shape)][: len(self.spec.top)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        saved = t.saved[self]
        param, (dy, *others) = self.spec.normalize_param, b.gradients
        dy = self._pixels(t, dy or t.full(self.image, 0))
        if self.scale and b.learns(self.scale):
            by_channel = t.sum_columns(dy, saved.unit)
            b.accumulate(self.scale, by_channel if self.scale.shape else t.sum(by_channel))
        dy = self._vectors(self._scaled(t, dy))
        dx = t.like(dy, reuse=True)
        t.kernel(
            "normalize_backward",
            dy.shape,
            y=saved.unit,
            dy=dy,
            norms=saved.norms,
            dnorms=others[0] if others and param.bp_norm else None,
            dx=dx,
            l1=self.l1,
            unscaled=param.fix_gradient,
        )
        return [self._blob(t, dx, b.x.shape)]

    def _pixels(self, t: Trace, blob: Tensor) -> Tensor:
        return t.rows(t.reshape(blob, self.image), 1)

    def _vectors(self, pixels: Tensor) -> Tensor:
        return pixels.view(self.image[0], -1) if self.whole_sample else pixels

    def _blob(self, t: Trace, matrix: Tensor, shape: Shape) -> Tensor:
        return t.reshape(t.from_rows(matrix, self.image, 1), shape)

    def _scaled(self, t: Trace, pixels: Tensor) -> Tensor:
        if not self.scale:
            return pixels
        y, factors = t.like(pixels, reuse=True), t.standard(self.scale.data.broadcast(self.image[1:2]))
        t.kernel("affine_forward", pixels.shape, x=pixels, a=factors, y=y)
        return y
