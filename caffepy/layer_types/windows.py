"""A kernel's reach along each spatial axis, as convolution_param states it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import prod

from caffepy.layer_types.base import Layer
from caffepy.program import Shape, Tensor, Trace


@dataclass(frozen=True)
class Taps:
    """A window that slides along one axis of `length` pixels."""

    length: int = 1
    size: int = 1
    stride: int = 1
    pad: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def steps(self) -> int:
        return (self.length + 2 * self.pad - self.reach) // self.stride + 1

    def with_steps(self, steps: int) -> "Taps":
        """The same window on the shortest axis that gives this many steps."""
        return replace(self, length=self.stride * (steps - 1) + self.reach - 2 * self.pad)


def read_taps(layer: Layer, bottom: Shape, channel_axis: int) -> list[Taps]:
    param, lengths = layer.spec.convolution_param, bottom[channel_axis + 1 :]
    layer.require(all(bottom[channel_axis:]), f"the bottom {bottom} has no channels or no pixels")
    sizes = _per_axis(layer, "kernel", param.kernel_size, 0, len(lengths))
    strides = _per_axis(layer, "stride", param.stride, 1, len(lengths))
    pads = _per_axis(layer, "pad", param.pad, 0, len(lengths))
    dilations = _per_axis(layer, "dilation", param.dilation, 1, len(lengths))
    layer.require(all(sizes + strides + dilations), "kernel_size, stride and dilation must be at least 1")
    return list(map(Taps, lengths, sizes, strides, pads, dilations))


def require_steps(layer: Layer, axes: Sequence[Taps], bottom: Shape) -> None:
    kernel = tuple(axis.size for axis in axes)
    fits = all(axis.steps > 0 for axis in axes)
    layer.require(fits, f"the kernel {kernel} is larger than the padded bottom {bottom}")


def unfold(t: Trace, pixels: Tensor, axes: Sequence[Taps], count: int) -> Tensor:
    """Moves the windows of the first `count` axes into the channels of a matrix with a row per pixel."""
    for index, axis in enumerate(axes[:count]):
        rows, channels = pixels.shape[0] // axis.length * axis.steps, pixels.shape[1]
        x, pixels = pixels, t.empty((rows, channels * axis.size), pixels.dtype)
        t.kernel("unfold_axis", (rows, channels), x=x, y=pixels, **_arguments(axes, index))
    return pixels


def fold(t: Trace, pixels: Tensor, axes: Sequence[Taps], count: int) -> Tensor:
    """The transpose of `unfold`."""
    for index, axis in reversed(list(enumerate(axes[:count]))):
        shape = (pixels.shape[0] // axis.steps * axis.length, pixels.shape[1] // axis.size)
        x, pixels = pixels, t.empty(shape, pixels.dtype)
        t.kernel("fold_axis", shape, x=x, y=pixels, **_arguments(axes, index))
    return pixels


def _arguments(axes: Sequence[Taps], index: int) -> dict[str, int]:
    inner = prod(axis.length for axis in axes[index + 1 :])
    return asdict(axes[index]) | {"steps": axes[index].steps, "inner": inner}


def _per_axis(layer: Layer, name: str, values: Sequence[int], default: int, axes: int) -> list[int]:
    named = {field.name: value for field, value in layer.spec.convolution_param.ListFields()}
    if f"{name}_h" in named or f"{name}_w" in named:
        layer.require(axes == 2, f"{name}_h and {name}_w need two spatial axes, but there are {axes}")
        layer.require(not values, f"give {name}_h and {name}_w, or one value for both, but not both forms")
        return [named.get(f"{name}_h", 0), named.get(f"{name}_w", 0)]
    layer.require(len(values) in (0, 1, axes), f"give {name} once, or once for each of {axes} spatial axes")
    return list(values) if len(values) == axes else [values[0] if values else default] * axes
