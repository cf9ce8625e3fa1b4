"""Max, average and stochastic pooling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from caffepy.layer_types.base import Layer
from caffepy.layer_types.broadcasting import sum_row_groups
from caffepy.layer_types.registry import register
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

    def maximum(self, t: Trace, x: Tensor, mask: Tensor | None = None) -> Tensor:
        name, dtype = ("choice", dtypes.UINT8) if prod(self.size) <= 256 else ("wide_choice", t.real)
        choice = {name: t.empty(self.pooled_shape, dtype)}
        y = self._forward(t, "max_pool_forward", x, mask=mask, **choice)
        if mask:
            t.derive(mask)

        def backward(dy: Tensor) -> Tensor:
            if not self._are_small_tiles:
                return self._backward(t, "max_pool_backward", dy, **choice)
            dx = t.empty(self.shape, dy.dtype)
            self._call(t, "max_pool_backward_by_window", dy, dy=dy, dx=dx, **choice)
            return dx

        return t.derive(y, (x, backward))

    def average(self, t: Trace, x: Tensor) -> Tensor:
        if self.size == self.shape[2:] and not any(self.pad):
            means = sum_row_groups(t, t.rows(x, 1), None, x.shape[0], 1 / prod(self.size))
            y = t.standard(t.cast(means, x.dtype).view(*self.pooled_shape))
        else:
            y = self._forward(t, "average_pool_forward", x)
        return t.derive(y, (x, lambda dy: self._backward(t, "average_pool_backward", dy)))

    def draw(self, t: Trace, x: Tensor, purpose: str) -> Tensor:
        """Stochastic pooling in training."""
        choice = t.empty(self.pooled_shape, t.real)
        draws = t.random(purpose) | {"first_index": t.first_index(choice.size)}
        y = self._forward(t, "stochastic_pool_forward", x, wide_choice=choice, **draws)
        return t.derive(y, (x, lambda dy: self._backward(t, "max_pool_backward", dy, wide_choice=choice)))

    def expected_draw(self, t: Trace, x: Tensor) -> Tensor:
        """Stochastic pooling in testing: sum(x^2) / sum(x)."""
        mean = self.average(t, x)

        def over_mean(values: Tensor) -> Tensor:
            quotient = t.like(values)
            t.kernel("divide_where_positive", values.size, x=values, z=mean, y=quotient)
            return quotient

        def backward(dy: Tensor) -> Tensor:
            share, spread = over_mean(dy), partial(self._backward, t, "average_pool_backward")
            return t.combine(2, t.multiply(spread(share), x), -1, spread(t.multiply(share, y)))

        y = over_mean(self.average(t, t.multiply(x, x)))
        return t.derive(y, (x, backward))

    @property
    def _are_small_tiles(self) -> bool:
        """Whether each input lies in exactly one window. A large window is too much for a GPU's thread."""
        axes = zip(self.shape[2:], self.pooled_shape[2:], self.size, self.pad, strict=True)
        cover_all = all(windows * size - pad >= length for length, windows, size, pad in axes)
        return self.size == self.stride and cover_all and prod(self.size) <= 16

    def _forward(self, t: Trace, kernel: str, x: Tensor, **operands: Any) -> Tensor:
        y = t.empty(self.pooled_shape, x.dtype)
        self._call(t, kernel, y, x=x, y=y, **operands)
        return y

    def _backward(self, t: Trace, kernel: str, dy: Tensor, **operands: Any) -> Tensor:
        dx = t.empty(self.shape, dy.dtype)
        self._call(t, kernel, dx, dy=dy, dx=dx, **operands)
        return dx

    def _call(self, t: Trace, kernel: str, walked: Tensor, **operands: Any) -> None:
        images = {"in": self.shape[2:], "out": self.pooled_shape[2:]}
        window = {"size": self.size, "stride": self.stride, "pad": self.pad}
        t.kernel(kernel, t.rows(walked, 1).shape, **images, **window, **operands)


def _make_pool(layer: Layer, method: int, window: Window) -> Callable[[Trace, Tensor], Tensor]:
    if method == pb.PoolingParameter.MAX:
        return window.maximum
    if method == pb.PoolingParameter.AVE:
        return window.average
    layer.require(not any(window.pad), "STOCHASTIC pooling cannot be padded")
    purpose = f"pooling {layer.name} {layer.spec.top[0]} {window.size}"
    return partial(window.draw, purpose=purpose) if layer.training else window.expected_draw


@register("Pooling")
class Pooling(Layer):
    """The maximum or mean of each window, or a draw from it. With MAX, a second top holds the positions."""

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
        self.pool = _make_pool(self, param.pool, self.window)
        self.interpolates = param.pool == pb.PoolingParameter.AVE and max(size) > 1
        return [pooled] * (len(self.spec.top) if param.pool == pb.PoolingParameter.MAX else 1)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if len(self.spec.top) == 2:
            mask = t.empty(self.window.pooled_shape, t.real)
            return [self.window.maximum(t, bottoms[0], mask), mask]
        return [self.pool(t, bottoms[0])]

    def _pair(self, prefix: str, both: str) -> Shape:
        param = self.spec.pooling_param
        given = {field.name for field, _ in param.ListFields()}
        names = (f"{prefix}_h", f"{prefix}_w")
        if not given.intersection(names):
            return (getattr(param, both),) * 2
        self.require(given >= set(names) and both not in given, f"give {both}, or both {' and '.join(names)}")
        return tuple(getattr(param, name) for name in names)


@register("SPP")
class SPP(Layer):
    """Spatial pyramid pooling: grids of 1, 2 x 2, 4 x 4 ... cells, flattened side by side."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.spp_param, bottoms[0]
        self.require(len(shape) == 4, f"the bottom must have four axes, not shape {shape}")
        self.require(param.pyramid_height, "set pyramid_height in spp_param")
        windows = [self._window(shape, 2**level) for level in range(param.pyramid_height)]
        self.pools = [_make_pool(self, param.pool, window) for window in windows]
        self.levels = [window.pooled_shape for window in windows]
        width = sum(prod(level[1:]) for level in self.levels)
        self.top_shape = self.levels[0] if len(windows) == 1 else (shape[0], width)
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        y = t.empty(self.top_shape)
        flat, start = y.view(*self.top_shape[:2]), 0
        for pool, level in zip(self.pools, self.levels, strict=True):
            t.copy(pool(t, bottoms[0]), flat.narrow(1, start, prod(level[1:])).split(1, level[1:]))
            start += prod(level[1:])
        return [y]

    def _window(self, shape: Shape, cells: int) -> Window:
        size = tuple(-(-length // cells) for length in shape[2:])
        pad = tuple((step * cells - length + 1) // 2 for step, length in zip(size, shape[2:], strict=True))
        fits = pad[0] < size[0] and pad[1] < size[1]
        self.require(fits, f"the bottom {shape} has no grid of {cells} x {cells} cells; lower pyramid_height")
        return Window(shape, size, size, pad)
