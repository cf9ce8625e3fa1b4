"""The activation of the YOLOv4 ports."""

from caffepy.layer_types.base import Layer
from caffepy.layer_types.curves import apply_curve
from caffepy.layer_types.registry import register
from caffepy.program import Tensor, Trace


@register("Mish")
class Mish(Layer):
    """x * tanh(log(1 + exp(x)))."""

    keeps_layouts = True

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = bottoms[0]
        return [t.multiply(apply_curve(t, "tanh_curve", apply_curve(t, "softplus_curve", x)), x)]
