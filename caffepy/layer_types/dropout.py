"""Dropping values, or whole samples, at random."""

from math import prod

from caffepy.layer_types.base import Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


@register("Dropout")
class Dropout(Layer):
    """In training, zeroes a share of the values and scales up the rest."""

    keeps_layouts = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.ratio = self.spec.dropout_param.dropout_ratio
        self.require(0 <= self.ratio < 1, f"dropout_ratio must be at least 0 and below 1, not {self.ratio:g}")
        return bottoms

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.spec.dropout_param, bottoms[0]
        y = self._mask(t, x) if self.training or param.sample_weights_test else x
        return [y if param.scale_train else t.scale(y, 1 - self.ratio)]

    def _mask(self, t: Trace, x: Tensor) -> Tensor:
        if not self.ratio or not x.size:
            return x
        is_image = len(x.shape) == 4 and x.is_standard
        x = x if is_image else t.row_major(x)
        cols, pixels = (x.shape[1], prod(x.shape[2:])) if is_image else (prod(x.shape[1:]), 1)
        y = t.like(x, reuse=True)
        random = t.random(f"dropout {self.name} {self.spec.top[0]}")
        place = {"pixels": pixels, "first_index": t.first_index(x.size)}
        t.kernel("dropout", (x.size // cols, cols), x=x, y=y, ratio=self.ratio, **place, **random)
        return t.derive(y, (x, lambda dy: self._mask(t, dy)))


@register("DropPath")
class DropPath(Dropout):
    """In training, zeroes a share of the samples and scales up the rest: stochastic depth."""

    keeps_layouts = False  # so that each sample lies in one piece

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.axis(0, bottoms[0])
        return super().setup(bottoms)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = bottoms[0]
        if not self.training or not self.ratio or not x.size:
            return [x]
        factors = self._mask(t, t.full(x.shape[:1], 1, t.real))
        return [t.scale_rows(x.view(x.shape[0], -1), factors).strided(x.shape, x.strides)]
