"""Rectifiers."""

from math import inf

from caffepy.layer_types.affine import AffineLayer
from caffepy.layer_types.affine_parts import Affine
from caffepy.layer_types.registry import register
from caffepy.program import Shape


@register("ReLU")
class ReLU(AffineLayer):
    """x where it is positive, otherwise negative_slope * x."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        slope = self.spec.relu_param.negative_slope
        self.affine, self.bounds = Affine(activation=slope), (-inf if slope > 0 else 0, inf)
        return bottoms


@register("PReLU")
class PReLU(AffineLayer):
    """A ReLU whose negative slope is learned, per channel or for all of them."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.prelu_param
        channels = bottoms[0][self.axis(1, bottoms[0])]
        filler = param.filler if param.HasField("filler") else 0.25
        self.affine = Affine(
            activation=self.add_parameter(() if param.channel_shared else (channels,), filler)
        )
        return bottoms
