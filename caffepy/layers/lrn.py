"""Local response normalisation."""

from caffepy.layers.base import Backward, Layer
from caffepy.layers.pooling import Window
from caffepy.layers.registry import register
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
        x = bottoms[0]
        self.energy = self._local_mean(t, t.multiply(x, x))
        return [self._scaled(t, x, None, -self.param.beta)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        alpha, beta = self.param.alpha, self.param.beta
        through_energy = t.multiply(self._local_mean(t, self._scaled(t, b.dy, b.x, -beta - 1)), b.x)
        return [t.combine(1, self._scaled(t, b.dy, None, -beta), -2 * alpha * beta, through_energy)]

    def _scaled(self, t: Trace, x: Tensor, z: Tensor | None, power: float) -> Tensor:
        y = t.like(x, reuse=True)
        k = self.param.k if self.across_channels else 1  # Caffe ignores k within a channel
        t.kernel(
            "lrn_scale", x.size, x=x, z=z, energy=self.energy, y=y, k=k, alpha=self.param.alpha, power=power
        )
        return y

    def _local_mean(self, t: Trace, x: Tensor) -> Tensor:
        size = self.param.local_size
        if not self.across_channels:
            return Window(x.shape, (size, size), pad=(size // 2,) * 2).forward(t, "average_pool_forward", x)
        y = t.like(x)
        t.kernel("channel_window_mean", t.rows(x, 1).shape, x=x, y=y, reach=size // 2)
        return y
