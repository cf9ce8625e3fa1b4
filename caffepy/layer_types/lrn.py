"""Local response normalisation."""

from typing import Any

from caffepy.layer_types.base import Layer
from caffepy.layer_types.pooling import Window
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


@register("LRN")
class LRN(Layer):
    """x * (k + alpha * energy)^-beta, the energy being the mean of x^2 over nearby channels or pixels."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.param = self.spec.lrn_param
        self.require(len(bottoms[0]) == 4, f"the bottom must have four axes, not shape {bottoms[0]}")
        self.require(self.param.local_size % 2, f"local_size must be odd, not {self.param.local_size}")
        self.across_channels = self.param.norm_region == pb.LRNParameter.ACROSS_CHANNELS
        return bottoms

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.param, bottoms[0]
        grid, reach = t.rows(x, 1).shape, param.local_size // 2
        response: dict[str, Any] = {"x": x, "alpha": param.alpha, "power": -param.beta}
        if self.across_channels:
            response |= {"k": param.k, "reach": reach}
        else:  # Caffe ignores k here
            response |= {"k": 1, "energy": self._mean_of_pixels(t, t.multiply(x, x))}
        y = t.like(x)
        t.kernel("lrn_forward", grid, y=y, **response)

        def backward(dy: Tensor) -> Tensor:
            direct, by_energy = t.like(dy, reuse=True), t.like(dy)
            parts = {"direct": direct, "by_energy": by_energy}
            t.kernel("lrn_backward_parts", grid, dy=dy, **parts, **response)
            if not self.across_channels:
                return t.add(direct, t.multiply(self._mean_of_pixels(t, by_energy), x))
            dx = t.like(direct, reuse=True)
            t.kernel("lrn_backward_across", grid, x=x, dx=dx, reach=reach, **parts)
            return dx

        return [t.derive(y, (x, backward))]

    def _mean_of_pixels(self, t: Trace, x: Tensor) -> Tensor:
        size = self.param.local_size
        return Window(x.shape, (size, size), pad=(size // 2, size // 2)).average(t, x)
