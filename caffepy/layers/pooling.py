"""Max and average pooling."""

from dataclasses import dataclass
from math import prod
from typing import Any

from caffepy.layers.base import Backward, Layer
from caffepy.layers.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes
from caffepy.schema import pb


@dataclass(frozen=True)
class Window:
    """A pooling window over images of `shape`. Pairs are (height, width)."""

    shape: Shape
    size: Shape
    stride: Shape = (1, 1)
    pad: Shape = (0, 0)
    rounds_up: bool = True

    @property
    def pooled_shape(self) -> Shape:
        sizes = []
        for length, size, stride, pad in zip(self.shape[2:], self.size, self.stride, self.pad, strict=True):
            steps = (length + 2 * pad - size + (stride - 1) * self.rounds_up) // stride
            starts_in_padding = any(self.pad) and steps * stride >= length + pad
            sizes.append(steps + 1 - starts_in_padding)
        return (*self.shape[:2], *sizes)

    def forward(self, t: Trace, kernel: str, x: Tensor, **operands: Any) -> Tensor:
        y = t.empty(self.pooled_shape, x.dtype)
        self._call(t, kernel, y, x=x, y=y, **operands)
        return y

    def backward(self, t: Trace, kernel: str, dy: Tensor, **operands: Any) -> Tensor:
        dx = t.empty(self.shape, dy.dtype)
        self._call(t, kernel, dx, dy=dy, dx=dx, **operands)
        return dx

    def _call(self, t: Trace, kernel: str, output: Tensor, **operands: Any) -> None:
        images = {"in": self.shape[2:], "out": self.pooled_shape[2:]}
        window = {"size": self.size, "stride": self.stride, "pad": self.pad}
        t.kernel(kernel, t.rows(output, 1).shape, **images, **window, **operands)


@register("Pooling")
class Pooling(Layer):
    """The maximum or mean of each window. With MAX, a second top holds each winner's position."""

    top_count = range(1, 3)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.pooling_param, bottoms[0]
        self.require(len(shape) == 4, f"the bottom must have four axes, not shape {shape}")
        size = self._pair("kernel", "kernel_size")
        stride, pad = self._pair("stride", "stride"), self._pair("pad", "pad")
        if param.global_pooling:
            plain = (size, stride, pad) == ((0, 0), (1, 1), (0, 0))
            self.require(plain, "global_pooling takes no kernel size, stride or pad")
            size = shape[2:]
        self.require(all(size + stride), "set a kernel_size and a stride of at least 1")
        self.require(pad[0] < size[0] and pad[1] < size[1], "pad must be smaller than the kernel")
        rounds_up = param.ceil_mode and param.round_mode == pb.PoolingParameter.CEIL
        self.window = Window(shape, size, stride, pad, rounds_up)
        pooled = self.window.pooled_shape
        self.require(min(pooled[2:]) > 0, f"the kernel {size} is larger than the padded bottom {shape}")
        self.is_max = param.pool == pb.PoolingParameter.MAX
        self.require(self.is_max or len(self.spec.top) == 1, "only MAX pooling has a second top")
        self.require(param.pool != pb.PoolingParameter.STOCHASTIC, "STOCHASTIC pooling is not supported")
        return [pooled] * len(self.spec.top)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if not self.is_max:
            return [self.window.forward(t, "average_pool_forward", bottoms[0])]
        pooled = self.window.pooled_shape
        name, dtype = ("choice", dtypes.UINT8) if prod(self.window.size) <= 256 else ("wide_choice", t.real)
        self.choice = {name: t.empty(pooled, dtype)}
        mask = t.empty(pooled, t.real) if len(self.spec.top) == 2 else None
        y = self.window.forward(t, "max_pool_forward", bottoms[0], mask=mask, **self.choice)
        return [y, mask] if mask else [y]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.gradients[0]:
            return []
        if self.is_max:
            return [self.window.backward(t, "max_pool_backward", b.dy, **self.choice)]
        return [self.window.backward(t, "average_pool_backward", b.dy)]

    def _pair(self, prefix: str, both: str) -> Shape:
        param = self.spec.pooling_param
        given = {field.name for field, _ in param.ListFields()}
        names = (f"{prefix}_h", f"{prefix}_w")
        if not given.intersection(names):
            return (getattr(param, both),) * 2
        self.require(given >= set(names) and both not in given, f"give {both}, or both {' and '.join(names)}")
        return tuple(getattr(param, name) for name in names)
