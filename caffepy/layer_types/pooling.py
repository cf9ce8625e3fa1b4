"""Max, average and stochastic pooling."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

from caffepy.layer_types.base import Backward, Layer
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


class _MaxPool:
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, t: Trace, x: Tensor, mask: Tensor | None = None) -> Tensor:
        name, dtype = ("choice", dtypes.UINT8) if prod(self.window.size) <= 256 else ("wide_choice", t.real)
        self.choice = {name: t.empty(self.window.pooled_shape, dtype)}
        return self.window.forward(t, "max_pool_forward", x, mask=mask, **self.choice)

    def backward(self, t: Trace, dy: Tensor) -> Tensor:
        return self.window.backward(t, "max_pool_backward", dy, **self.choice)


class _AveragePool:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.is_global = window.size == window.shape[2:] and not any(window.pad)

    def forward(self, t: Trace, x: Tensor) -> Tensor:
        if not self.is_global:
            return self.window.forward(t, "average_pool_forward", x)
        means = sum_row_groups(t, t.rows(x, 1), None, x.shape[0], 1 / prod(self.window.size))
        return t.cast(means, x.dtype).view(*self.window.pooled_shape)

    def backward(self, t: Trace, dy: Tensor) -> Tensor:
        return self.window.backward(t, "average_pool_backward", dy)


class _SampledPool:
    """Stochastic pooling in training."""

    def __init__(self, window: Window, purpose: str) -> None:
        self.window, self.purpose = window, purpose

    def forward(self, t: Trace, x: Tensor) -> Tensor:
        self.choice = t.empty(self.window.pooled_shape, t.real)
        draws = t.random(self.purpose) | {"first_index": t.first_index(self.choice.size)}
        return self.window.forward(t, "stochastic_pool_forward", x, wide_choice=self.choice, **draws)

    def backward(self, t: Trace, dy: Tensor) -> Tensor:
        return self.window.backward(t, "max_pool_backward", dy, wide_choice=self.choice)


class _ExpectedPool:
    """Stochastic pooling in testing: the mean of the draw, sum(x^2) / sum(x)."""

    def __init__(self, window: Window) -> None:
        self.average = _AveragePool(window)

    def forward(self, t: Trace, x: Tensor) -> Tensor:
        self.x, self.mean = x, self.average.forward(t, x)
        self.y = self._over_mean(t, self.average.forward(t, t.multiply(x, x)))
        return self.y

    def backward(self, t: Trace, dy: Tensor) -> Tensor:
        share = self._over_mean(t, dy)
        through_squares = t.multiply(self.average.backward(t, share), self.x)
        return t.combine(2, through_squares, -1, self.average.backward(t, t.multiply(share, self.y)))

    def _over_mean(self, t: Trace, x: Tensor) -> Tensor:
        y = t.like(x)
        t.kernel("divide_where_positive", x.size, x=x, z=self.mean, y=y)
        return y


def _make_pool(
    layer: Layer, method: int, window: Window
) -> _MaxPool | _AveragePool | _SampledPool | _ExpectedPool:
    if method == pb.PoolingParameter.MAX:
        return _MaxPool(window)
    if method == pb.PoolingParameter.AVE:
        return _AveragePool(window)
    layer.require(not any(window.pad), "STOCHASTIC pooling cannot be padded")
    purpose = f"pooling {layer.name} {layer.spec.top[0]} {window.size}"
    return _SampledPool(window, purpose) if layer.training else _ExpectedPool(window)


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
        return [pooled] * (len(self.spec.top) if isinstance(self.pool, _MaxPool) else 1)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if isinstance(self.pool, _MaxPool) and len(self.spec.top) == 2:
            mask = t.empty(self.window.pooled_shape, t.real)
            return [self.pool.forward(t, bottoms[0], mask), mask]
        return [self.pool.forward(t, bottoms[0])]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [self.pool.backward(t, b.dy)] if b.gradients[0] else []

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
        for pool, part in zip(self.pools, self._parts(y), strict=True):
            t.copy(pool.forward(t, bottoms[0]), part)
        return [y]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        parts = zip(self.pools, self._parts(b.dy), strict=True)
        return [reduce(t.add, (pool.backward(t, t.standard(part)) for pool, part in parts))]

    def _window(self, shape: Shape, cells: int) -> Window:
        size = tuple(-(-length // cells) for length in shape[2:])
        pad = tuple((step * cells - length + 1) // 2 for step, length in zip(size, shape[2:], strict=True))
        fits = pad[0] < size[0] and pad[1] < size[1]
        self.require(fits, f"the bottom {shape} has no grid of {cells} x {cells} cells; lower pyramid_height")
        return Window(shape, size, size, pad)

    def _parts(self, top: Tensor) -> Iterator[Tensor]:
        flat, start = top.view(*self.top_shape[:2]), 0
        for level in self.levels:
            yield flat.narrow(1, start, prod(level[1:])).split(1, level[1:])
            start += prod(level[1:])
