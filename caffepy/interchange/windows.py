"""The windows of convolution and pooling layers, whichever way the prototxt spells them."""

from dataclasses import dataclass

from caffepy.interchange.model import Shape
from caffepy.schema import pb


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis."""

    kernel: list[int]
    stride: list[int]
    pad: list[int]
    dilation: list[int]


def convolution_window(param: pb.ConvolutionParameter, weights: Shape) -> Window:
    axes = len(weights) - 2

    def each_axis(name: str, default: int) -> list[int]:
        if name != "dilation" and (param.HasField(f"{name}_h") or param.HasField(f"{name}_w")):
            return [getattr(param, f"{name}_h"), getattr(param, f"{name}_w")]
        values = list(getattr(param, name)) or [default]
        return values * axes if len(values) == 1 else values

    return Window(list(weights[2:]), each_axis("stride", 1), each_axis("pad", 0), each_axis("dilation", 1))


def pooling_window(param: pb.PoolingParameter) -> Window:
    return Window(
        [param.kernel_h or param.kernel_size, param.kernel_w or param.kernel_size],
        [param.stride_h or param.stride, param.stride_w or param.stride],
        [param.pad_h or param.pad, param.pad_w or param.pad],
        [1, 1],
    )


def rounded_up_size(size: int, kernel: int, stride: int, pad: int, any_pad: bool) -> int:
    """The number of pooling windows along an axis in BVLC Caffe 1.0, which cannot round down."""
    count = -((kernel - size - 2 * pad) // stride) + 1
    return count - (any_pad and (count - 1) * stride >= size + pad)
