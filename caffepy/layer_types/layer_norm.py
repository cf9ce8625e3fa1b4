"""Layer normalisation."""

from math import prod

from caffepy.layer_types.base import Layer
from caffepy.layer_types.broadcasting import Alignment
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


@register("LayerNorm")
class LayerNorm(Layer):
    """Gives the values along `axis` zero mean and unit variance, then a learned scale and bias."""

    keeps_layouts = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.layer_norm_param, bottoms[0]
        self.require(param.eps > 0, f"eps must be above 0, not {param.eps:g}")
        self.along = self.axis(param.axis, shape)
        self.scale = self.add_parameter((shape[self.along],), 1.0)
        self.shift = self.add_parameter((shape[self.along],))
        return bottoms

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        # Nothing moves if the axis lies last in memory, as those of tokens and of an image's channels do.
        order = sorted(bottoms[0].memory_order(), key=lambda axis: axis == self.along)
        x = t.row_major(bottoms[0].permute(order))
        rows = self._standardize(t, x.view(prod(x.shape[:-1]), x.shape[-1]))
        y = Alignment(rows.shape, 1, 1).apply(t, rows, self.scale.data, self.shift.data)
        return [y.view(*x.shape).unpermute(order)]

    def _standardize(self, t: Trace, x: Tensor) -> Tensor:
        y = t.like(x, reuse=True)
        results = {"y": y, "inverse_deviation": t.empty(x.shape[:1], t.real)}
        t.kernel("standardize_rows", x.shape, x=x, eps=self.spec.layer_norm_param.eps, **results)

        def gradient(dy: Tensor) -> Tensor:
            dx = t.like(dy, reuse=True)
            t.kernel("standardize_rows_backward", x.shape, dy=dy, dx=dx, **results)
            return dx

        return t.derive(y, (x, gradient))
