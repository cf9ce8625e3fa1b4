"""The learned token that a vision transformer puts before an image's patches."""

from caffepy.layer_types.base import Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


@register("ClassToken")
class ClassToken(Layer):
    """Puts a learned token before those of each sample: from [N, T, C] to [N, 1 + T, C]."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require(len(bottoms[0]) == 3, f"the bottom {bottoms[0]} must be (samples, tokens, channels)")
        samples, tokens, channels = bottoms[0]
        self.token = self.add_parameter((channels,))
        self.top_shape = (samples, 1 + tokens, channels)
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, y = bottoms[0], t.empty(self.top_shape, bottoms[0].dtype)
        first = y.select(1, 0)
        t.copy(self.token.data.broadcast(first.shape, 1), first)
        t.copy(x, y.narrow(1, 1, x.shape[1]))
        return [y]
