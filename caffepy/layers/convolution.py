"""Convolution."""

from collections.abc import Sequence

from caffepy.layers.base import MANY, Backward, Layer
from caffepy.layers.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.program.ops import ConvGeometry, Direction


@register("Convolution")
class Convolution(Layer):
    """Cross-correlation with groups and dilation. Several bottoms share the weights."""

    bottom_count = top_count = range(1, MANY)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.convolution_param
        self.require(len(bottoms[0]) == 4, f"the bottom must have four axes, not shape {bottoms[0]}")
        self.require(len(set(bottoms)) == 1, f"all bottoms must have one shape, not {bottoms}")
        images, channels, *size = bottoms[0]
        kernel = self._pair("kernel", param.kernel_size, 0)
        stride, pad = self._pair("stride", param.stride, 1), self._pair("pad", param.pad, 0)
        dilation = self._pair("dilation", param.dilation, 1)
        self.require(all(kernel + stride + dilation), "kernel_size, stride and dilation must be at least 1")
        self.require(param.num_output, "set num_output in convolution_param")
        divides = param.group and channels % param.group == param.num_output % param.group == 0
        self.require(divides, f"group {param.group} must divide {channels} channels and num_output")
        self.geometry = ConvGeometry(stride, pad, dilation, param.group)
        out = [(size[i] + 2 * pad[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1 for i in range(2)]
        self.require(min(out) > 0, f"the kernel {kernel} is larger than the padded bottom {bottoms[0]}")
        shape = (param.num_output, channels // param.group, *kernel)
        self.weight = self.add_parameter(shape, param.weight_filler)
        self.bias = self.add_parameter(shape[:1], param.bias_filler) if param.bias_term else None
        self.top_shape = (images, param.num_output, *out)
        return [self.top_shape] * len(bottoms)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.w = t.standard(self.weight.data, t.storage)
        bias = self.bias.data if self.bias else None
        return [
            t.conv(Direction.FORWARD, self.geometry, x, self.w, t.empty(self.top_shape), bias)
            for x in bottoms
        ]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        gradients: list[Tensor | None] = []
        for x, dy, wanted in zip(b.bottoms, b.gradients, b.wanted, strict=True):
            if dy and self.bias and b.learns(self.bias):
                b.accumulate(self.bias, t.sum_columns(t.rows(dy, 1)))
            if dy and b.learns(self.weight):
                dw = t.conv(Direction.BACKWARD_WEIGHTS, self.geometry, x, t.like(self.w), dy)
                b.accumulate(self.weight, dw)
            dx = (
                t.conv(Direction.BACKWARD_DATA, self.geometry, t.like(x), self.w, dy)
                if dy and wanted
                else None
            )
            gradients.append(dx)
        return gradients

    def _pair(self, name: str, values: Sequence[int], default: int) -> tuple[int, int]:
        named = {field.name: value for field, value in self.spec.convolution_param.ListFields()}
        if f"{name}_h" in named or f"{name}_w" in named:
            self.require(not values, f"give {name}_h and {name}_w, or one value for both, but not both forms")
            return named.get(f"{name}_h", 0), named.get(f"{name}_w", 0)
        self.require(len(values) <= 2, f"give {name} once, or once for each of the two spatial axes")
        return (values[0], values[-1]) if values else (default, default)
