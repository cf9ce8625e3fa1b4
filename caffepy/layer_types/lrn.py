"""Local response normalisation."""

from typing import Any

from caffepy.layer_types.base import Backward, Layer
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
        self.reach, self.grid = param.local_size // 2, t.rows(x, 1).shape
        self.response: dict[str, Any] = {"x": x, "alpha": param.alpha, "power": -param.beta}
        if self.across_channels:
            self.response |= {"k": param.k, "reach": self.reach}
        else:  # Caffe ignores k here
            self.response |= {"k": 1, "energy": self._mean_of_pixels(t, t.multiply(x, x))}
        y = t.like(x)
        t.kernel("lrn_forward", self.grid, y=y, **self.response)
        return [y]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        direct, by_energy = t.like(b.dy, reuse=True), t.like(b.dy)
        parts = {"direct": direct, "by_energy": by_energy}
        t.kernel("lrn_backward_parts", self.grid, dy=b.dy, **parts, **self.response)
        if not self.across_channels:
            return [t.add(direct, t.multiply(self._mean_of_pixels(t, by_energy), b.x))]
        dx = t.like(direct, reuse=True)
        t.kernel("lrn_backward_across", self.grid, x=b.x, dx=dx, reach=self.reach, **parts)
        return [dx]

    def _mean_of_pixels(self, t: Trace, x: Tensor) -> Tensor:
        window = Window(x.shape, (self.param.local_size,) * 2, pad=(self.reach,) * 2)
        return window.forward(t, "average_pool_forward", x)
