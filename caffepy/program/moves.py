"""The tensor operations that move elements, or change their type."""

from math import prod

import numpy as np

from caffepy.program import dtypes
from caffepy.program.recorder import Recorder
from caffepy.program.tape import unchanged
from caffepy.program.tensor import Shape, Tensor, standard_strides

_MAX_COPY_AXES = 8


class Moves(Recorder):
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
            return self._derive_move(x, y)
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
            return y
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
        return self._derive_move(x, y)

    def place(self, x: Tensor, part: Tensor) -> None:
        """Like `copy`, for a part of a new tensor that nothing else writes. Where the layout allows,
        `x` is made to lie there from the start, and nothing moves."""
        is_movable = x.is_whole and not (x.buffer.home or x.buffer.persistent or part.buffer.persistent)
        fits = x.dtype == part.dtype and x.has_strides(part.strides) and part.byte_offset % 16 == 0
        if is_movable and fits and not self.aside:
            x.buffer.home = (part.buffer, part.byte_offset)
            self._derive_move(x, part)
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

    def packed(self, x: Tensor) -> Tensor:
        """`x` with no gaps, its axes in the order in which they lie now. Copies only if it must."""
        if x.is_packed:
            return x
        if min(x.strides) <= 0:
            return self.standard(x)
        order = x.memory_order()
        return self.row_major(x.permute(order)).unpermute(order)

    def laid_out_as(self, x: Tensor, model: Tensor, dtype: np.dtype | None = None) -> Tensor:
        """`x` with the strides of the packed `model`, and its type unless told. Copies only if it must."""
        dtype = model.dtype if dtype is None else dtype
        if x.dtype == dtype and x.has_strides(model.strides):
            return x.strided(x.shape, model.strides)
        return self.copy(x, self.empty(x.shape, dtype).strided(x.shape, model.strides))

    def cast(self, x: Tensor, dtype: np.dtype) -> Tensor:
        return x if x.dtype == dtype else self.standard(x, dtype)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Caffe's reshape. The result is in the standard layout."""
        return self.standard(self.reshape_in_any_layout(x, shape))

    def reshape_in_any_layout(self, x: Tensor, shape: Shape) -> Tensor:
        is_plain = prod(shape) == x.size and min(shape, default=0) >= 0
        return (is_plain and x.reshaped(shape)) or self.row_major(x).view(*shape)

    def rows(self, x: Tensor, axis: int, count: int = 1) -> Tensor:
        """A matrix with `count` axes from `axis` along its rows. For image channels it is only a view."""
        order = _moved_last(len(x.shape), axis, count)
        others = prod(x.shape[:axis] + x.shape[axis + count :])
        return self.row_major(x.permute(order)).view(others, prod(x.shape[axis : axis + count]))

    def from_rows(self, rows: Tensor, shape: Shape, axis: int, count: int = 1) -> Tensor:
        """The inverse of `rows`."""
        order = _moved_last(len(shape), axis, count)
        moved = rows.view(*(shape[each] for each in order))
        return self.standard(moved.unpermute(order))

    def _derive_move(self, x: Tensor, y: Tensor) -> Tensor:
        truncates = x.dtype in dtypes.FLOATS and y.dtype not in dtypes.FLOATS
        return self.derive(y, (None if truncates else x, unchanged), any_layout=True)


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
