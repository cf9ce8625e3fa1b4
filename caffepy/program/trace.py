"""The tensor operations that layers are written in. Each records ops and returns symbolic tensors."""

from math import prod
from typing import Literal

import numpy as np

from caffepy.program import dtypes
from caffepy.program.ops import (
    AllGather,
    AllReduce,
    Conv,
    ConvGeometry,
    Direction,
    Gemm,
    Product,
    ReduceScatter,
)
from caffepy.program.recorder import Recorder
from caffepy.program.tensor import Shape, Tensor, standard_strides

_MAX_COPY_AXES = 8


class Trace(Recorder):
    # Moving elements

    def fill(self, y: Tensor, value: float = 0) -> Tensor:
        if y.dtype in dtypes.FLOATS and y.is_packed:
            self.kernel("fill", y.size, y=y, value=value)
            return y
        return self.copy(self.constant(np.array([value], y.dtype)).view().broadcast(y.shape), y)

    def full(self, shape: Shape, value: float, dtype: np.dtype | None = None) -> Tensor:
        return self.fill(self.empty(shape, dtype), value)

    def copy(self, x: Tensor, y: Tensor) -> Tensor:
        """y[...] = x, for any strides and types. Returns y."""
        if x.shape != y.shape:
            raise ValueError(f"cannot copy shape {x.shape} to {y.shape}")
        if not y.size:
            return y
        shape, x_strides, y_strides = _merge_axes(x, y)
        contiguous = x_strides[-1] == y_strides[-1] == 1
        types = (x.dtype, y.dtype)
        same_floats = x.dtype == y.dtype and x.dtype in dtypes.FLOATS
        if contiguous and len(shape) == 1 and same_floats:
            self.kernel("combine", y.size, x=x, y=y, a=1)
        elif contiguous and len(shape) == 1 and set(types) == {dtypes.BFLOAT16, dtypes.FLOAT32}:
            self.kernel("widen" if x.dtype == dtypes.BFLOAT16 else "narrow", y.size, x=x, y=y)
        elif contiguous and len(shape) == 2 and same_floats:
            self.kernel("copy_rows", shape, x=x, y=y, x_stride=x_strides[0], y_stride=y_strides[0])
        elif len(shape) > _MAX_COPY_AXES:
            axis = next(axis for axis in y.memory_order() if y.shape[axis] > 1)
            for index in range(y.shape[axis]):
                self.copy(x.select(axis, index), y.select(axis, index))
        else:
            unused = [0] * (_MAX_COPY_AXES - len(shape))
            self.kernel(
                "copy_strided",
                (prod(shape[:-1]), shape[-1]),
                x=x,
                y=y,
                x_type=dtypes.TYPE_CODES[x.dtype],
                y_type=dtypes.TYPE_CODES[y.dtype],
                axes=len(shape),
                shape=shape + unused,
                x_strides=x_strides + unused,
                y_strides=y_strides + unused,
            )
        return y

    def place(self, x: Tensor, part: Tensor) -> None:
        """Like `copy`, for a part of a new tensor that nothing else writes. Where the layout allows,
        `x` is made to lie there from the start, and nothing moves."""
        is_movable = x.is_whole and not (x.buffer.home or x.buffer.persistent or part.buffer.persistent)
        fits = x.dtype == part.dtype and x.has_strides(part.strides) and part.byte_offset % 16 == 0
        if is_movable and fits and not self.aside:
            x.buffer.home = (part.buffer, part.byte_offset)
        else:
            self.copy(x, part)

    def standard(self, x: Tensor, dtype: np.dtype | None = None) -> Tensor:
        """`x` in the standard layout, and in `dtype` if given. Copies only if it must."""
        dtype = x.dtype if dtype is None else dtype
        if x.is_standard and x.dtype == dtype:
            return x.strided(x.shape, standard_strides(x.shape))
        return self.copy(x, self.empty(x.shape, dtype))

    def row_major(self, x: Tensor) -> Tensor:
        """`x` with its elements in Caffe's order. Copies only if it must."""
        return x if x.is_row_major else self.copy(x, self.empty(x.shape, x.dtype, row_major=True))

    def cast(self, x: Tensor, dtype: np.dtype) -> Tensor:
        return x if x.dtype == dtype else self.standard(x, dtype)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Caffe's reshape. The result is in the standard layout."""
        return self.standard(x if x.shape == shape else self.row_major(x).view(*shape))

    def rows(self, x: Tensor, axis: int, count: int = 1) -> Tensor:
        """A matrix with `count` axes from `axis` along its rows. For image channels it is only a view."""
        order = _moved_last(len(x.shape), axis, count)
        others = prod(x.shape[:axis] + x.shape[axis + count :])
        return self.row_major(x.permute(order)).view(others, prod(x.shape[axis : axis + count]))

    def from_rows(self, rows: Tensor, shape: Shape, axis: int, count: int = 1) -> Tensor:
        """The inverse of `rows`."""
        order = _moved_last(len(shape), axis, count)
        moved = rows.view(*(shape[each] for each in order))
        return self.standard(moved.permute([order.index(each) for each in range(len(shape))]))

    # Arithmetic. Operands of elementwise operations are packed and laid out alike.

    def combine(self, a: float, x: Tensor, b: float = 0, z: Tensor | None = None, shift: float = 0) -> Tensor:
        """a * x + b * z + shift"""
        y = self.like(x, reuse=True)
        self.kernel("combine", x.size, x=x, z=z, y=y, a=a, b=b, shift=shift)
        return y

    def add(self, x: Tensor, z: Tensor) -> Tensor:
        return self.combine(1, x, 1, z)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else self.combine(factor, x)

    def multiply(self, x: Tensor, z: Tensor) -> Tensor:
        y = self.like(x, reuse=True)
        self.kernel("multiply", x.size, x=x, z=z, y=y)
        return y

    def sum_columns(self, x: Tensor, z: Tensor | None = None, scale: float = 1) -> Tensor:
        """The total of each column of the matrix x, or of x * z, as `real`."""
        y = self.empty(x.shape[1:], dtypes.real_of(x.dtype))
        self.kernel("sum_columns", x.shape, x=x, z=z, y=y, scale=scale)
        return y

    def sum_rows(self, x: Tensor, z: Tensor | None = None, scale: float = 1) -> Tensor:
        """The total of each row of the matrix x, or of x * z, as `real`."""
        y = self.empty(x.shape[:1], dtypes.real_of(x.dtype))
        self.kernel("sum_rows", x.shape, x=x, z=z, y=y, scale=scale)
        return y

    def sum(self, x: Tensor, z: Tensor | None = None, scale: float = 1) -> Tensor:
        """The total of x, or of x * z, as a `real` with no axes."""
        width = int(np.gcd(x.size, 256))
        totals = self.sum_columns(x.view(-1, width), z, scale)
        return (totals if width == 1 else self.sum_rows(totals.view(1, width))).view()

    def gemm(
        self,
        a: Tensor,
        b: Tensor,
        *,
        alpha: float = 1,
        addend: Tensor | None = None,
        bias: Tensor | None = None,
        dtype: np.dtype | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """alpha * a @ b + addend + bias. Pass `x.T` to transpose. The bias is `real`."""
        if a.shape[1] != b.shape[0] or a.dtype != b.dtype:
            raise ValueError(f"cannot multiply {a} by {b}")
        shape = (a.shape[0], b.shape[1])
        c = out or self.empty(shape, a.dtype if dtype is None else dtype)
        if not a.size or not b.size:
            return self.copy(addend, c) if addend else self.fill(c)
        if self._must_widen(a):
            a, b = self._widened(a), self._widened(b)
            if c.dtype != a.dtype:
                wide = self.gemm(a, b, alpha=alpha, addend=addend and self.cast(addend, a.dtype), bias=bias)
                return self.copy(wide, c)
        if addend and not out and addend.is_whole:
            c.buffer.may_reuse = addend.buffer
        self.emit(Gemm(a, b, c, alpha, addend=addend, bias=bias))
        return c

    def conv(
        self,
        direction: Direction,
        geometry: ConvGeometry,
        x: Tensor,
        w: Tensor,
        y: Tensor,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Computes the one of x, w and y that `direction` names from the other two, and returns it."""
        op = Conv(direction, geometry, x, w, y, bias=bias)
        if not x.size:
            return self.fill(op.output)
        if not self._must_widen(x):
            self.emit(op)
            return op.output
        x, w, y = (self.empty(v.shape, self.real) if v is op.output else self._widened(v) for v in (x, w, y))
        return self.copy(self.conv(direction, geometry, x, w, y, bias), op.output)

    def fold_addend(self, fresh: Tensor, addend: Tensor, since: int) -> bool:
        """Has the product that wrote `fresh` add `addend` to it, which saves a pass over memory.

        The caller holds the only reference to `fresh`, and `addend` was complete before op number `since`."""
        users = [op for op in self.ops[since:] if any(x.buffer is fresh.buffer for x in op.tensors)]
        if len(users) != 1 or not isinstance(op := users[0], Product) or op.addend:
            return False
        same_layout = fresh.dtype == addend.dtype and fresh.has_strides(addend.strides)
        if not (same_layout and fresh.is_whole and op.output.is_whole and op.output.buffer is fresh.buffer):
            return False
        op.addend = addend.strided(op.output.shape, op.output.strides)
        if addend.is_whole and all(x.buffer is not addend.buffer for x in op.reads[:2]):
            fresh.buffer.may_reuse = addend.buffer
        return True

    def _must_widen(self, x: Tensor) -> bool:
        return x.dtype == dtypes.BFLOAT16 and not self.job.target.multiplies_bfloat16

    def _widened(self, x: Tensor) -> Tensor:
        return self.cast(x, dtypes.FLOAT32)

    # Collectives over all ranks of the job. Tensors are divided along their first axis.

    def all_reduce(self, x: Tensor, reduction: Literal["sum", "max", "min"] = "sum") -> Tensor:
        if self.job.ranks == 1:
            return x
        source = self._summable(x)
        y = self.like(source, reuse=True)
        self.emit(AllReduce(source, y, reduction))
        return self.cast(y, x.dtype)

    def all_gather(self, x: Tensor) -> Tensor:
        if self.job.ranks == 1:
            return x
        y = self.empty((x.shape[0] * self.job.ranks, *x.shape[1:]), x.dtype)
        self.emit(AllGather(self.standard(x), y))
        return y

    def reduce_scatter(self, x: Tensor) -> Tensor:
        if self.job.ranks == 1:
            return x
        source = self._summable(x)
        y = self.empty((x.shape[0] // self.job.ranks, *x.shape[1:]), source.dtype)
        self.emit(ReduceScatter(source, y, workspace=self.like(source)))
        return self.cast(y, x.dtype)

    def _summable(self, x: Tensor) -> Tensor:
        return self.standard(x, dtypes.FLOAT32 if x.dtype == dtypes.BFLOAT16 else None)


def _moved_last(axes: int, axis: int, count: int) -> list[int]:
    return sorted(range(axes), key=lambda each: axis <= each < axis + count)


def _merge_axes(x: Tensor, y: Tensor) -> tuple[list[int], list[int], list[int]]:
    """The fewest axes that walk both tensors, in y's memory order."""
    shape: list[int] = []
    x_strides: list[int] = []
    y_strides: list[int] = []
    for axis in y.memory_order():
        size, x_stride, y_stride = y.shape[axis], x.strides[axis], y.strides[axis]
        if size == 1:
            continue
        if shape and (x_strides[-1], y_strides[-1]) == (x_stride * size, y_stride * size):
            shape[-1], x_strides[-1], y_strides[-1] = shape[-1] * size, x_stride, y_stride
        else:
            shape.append(size)
            x_strides.append(x_stride)
            y_strides.append(y_stride)
    return (shape, x_strides, y_strides) if shape else ([1], [1], [1])
