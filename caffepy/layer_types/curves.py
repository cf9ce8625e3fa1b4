"""Layers that apply one function to every element."""

from collections.abc import Iterator
from math import log

from caffepy.layer_types.base import Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes

_SLOPE_READS_OUTPUT = ("sigmoid_curve", "tanh_curve", "exp_curve")


def as_floats(t: Trace, x: Tensor) -> Tensor:
    """Floats as they are, and integers in the widest float type, as they may be class ids."""
    return x if x.dtype in dtypes.FLOATS else t.laid_out_as(x, x, t.real)


def apply_curve(t: Trace, kernel: str, x: Tensor, dy: Tensor | None = None, **constants: float) -> Tensor:
    """A kernel of curves.h: its value at x or, given dy, the gradient there.

    For the gradient, those in `_SLOPE_READS_OUTPUT` take their value in place of x."""
    y = t.like(dy or x, reuse=True)
    t.kernel(kernel, x.size, x=x, dy=dy, y=y, **constants)
    point = y if kernel in _SLOPE_READS_OUTPUT else x
    return t.derive(y, (x, lambda gradient: apply_curve(t, kernel, point, gradient, **constants)))


class Curve(Layer):
    keeps_types = keeps_layouts = True
    kernel: str

    def constants(self) -> dict[str, float]:
        return {}

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self._constants = self.constants()
        return bottoms

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [apply_curve(t, self.kernel, as_floats(t, bottoms[0]), None, **self._constants)]


@register("Sigmoid")
class Sigmoid(Curve):
    """1 / (1 + exp(-x))."""

    kernel = "sigmoid_curve"
    bounds = (0, 1)


@register("TanH")
class TanH(Curve):
    """The hyperbolic tangent."""

    kernel = "tanh_curve"
    bounds = (-1, 1)


@register("Swish")
class Swish(Curve):
    """x * sigmoid(beta * x)."""

    kernel = "swish_curve"

    def constants(self) -> dict[str, float]:
        return {"beta": self.spec.swish_param.beta}


@register("ELU")
class ELU(Curve):
    """x where it is positive, otherwise alpha * (exp(x) - 1)."""

    kernel = "elu_curve"

    def constants(self) -> dict[str, float]:
        return {"alpha": self.spec.elu_param.alpha}


@register("BNLL")
class BNLL(Curve):
    """log(1 + exp(x))."""

    kernel = "softplus_curve"


@register("AbsVal")
class AbsVal(Curve):
    """The absolute value."""

    kernel = "abs_curve"


@register("Clip")
class Clip(Curve):
    """x, held between min and max."""

    kernel = "clip_curve"

    def constants(self) -> dict[str, float]:
        param = self.spec.clip_param
        self.require(param.HasField("min") and param.HasField("max"), "set min and max in clip_param")
        self.require(param.min <= param.max, f"min {param.min:g} is above max {param.max:g}")
        self.bounds = (param.min, param.max)
        return {"low": param.min, "high": param.max}

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        if self.bounds[0] == self.bounds[1]:
            yield "min equals max, so it passes no signal; set them apart"


@register("ReLU6")
class ReLU6(Curve):
    """A ReLU that stops at 6."""

    kernel = "relu6_curve"

    def constants(self) -> dict[str, float]:
        return {"leak": self.spec.relu6_param.negative_slope}


@register("HardSigmoid")
class HardSigmoid(Curve):
    """x / 6 + 1 / 2, held between 0 and 1."""

    kernel = "hard_sigmoid_curve"


@register("HardSwish")
class HardSwish(Curve):
    """x times its HardSigmoid."""

    kernel = "hard_swish_curve"


@register("GELU")
class GELU(Curve):
    """x times the standard normal distribution's share below x."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.kernel = "tanh_gelu_curve" if self.spec.gelu_param.approximate else "gelu_curve"
        return super().setup(bottoms)


@register("Threshold")
class Threshold(Curve):
    """1 where x is above the threshold, otherwise 0. It passes no gradient."""

    kernel = "step_curve"
    differentiable = False

    def constants(self) -> dict[str, float]:
        return {"threshold": self.spec.threshold_param.threshold}


@register("Exp")
class Exp(Curve):
    """base ^ (scale * x + shift)."""

    kernel = "exp_curve"

    def constants(self) -> dict[str, float]:
        param = self.spec.exp_param
        log_base = _log_of_base(self, param.base)
        return {"scale": log_base * param.scale, "shift": log_base * param.shift}


@register("Log")
class Log(Curve):
    """The logarithm of scale * x + shift to a base."""

    kernel = "log_curve"

    def constants(self) -> dict[str, float]:
        param = self.spec.log_param
        self.require(param.base != 1, "there is no logarithm to base 1; choose another")
        return {"scale": param.scale, "shift": param.shift, "factor": 1 / _log_of_base(self, param.base)}


@register("Power")
class Power(Curve):
    """(scale * x + shift) ^ power."""

    kernel = "power_curve"

    def constants(self) -> dict[str, float]:
        param = self.spec.power_param
        return {"scale": param.scale, "shift": param.shift, "power": param.power}

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        param = self.spec.power_param
        if param.power == 0 or param.scale == param.shift == 0:  # With a shift, the constant is meant.
            yield "with a scale or power of 0 it passes no signal; set both"

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param = self.spec.power_param
        if param.power == 1:  # whose gradient needs no x
            return [t.combine(param.scale, as_floats(t, bottoms[0]), shift=param.shift)]
        return super().forward(t, bottoms)


def _log_of_base(layer: Layer, base: float) -> float:
    layer.require(base > 0 or base == -1, f"base must be positive, or -1 for e, not {base:g}")
    return 1.0 if base == -1 else log(base)
