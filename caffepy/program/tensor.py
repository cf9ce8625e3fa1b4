"""Symbolic buffers and the views of them that ops work on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from math import prod

import numpy as np

Shape = tuple[int, ...]


class Role(Enum):
    """What a buffer is for, as the dry run reports it."""

    PARAMETER = "parameter"
    GRADIENT = "gradient"
    SOLVER_STATE = "solver state"
    DATA = "data"
    ACTIVATION = "activation"
    WORKSPACE = "workspace"


@dataclass(eq=False)
class Buffer:
    """A persistent buffer has memory of its own, which starts as `initial` or zeros. Any other
    lives in the arena, from its first use in a program to its last."""

    name: str
    nbytes: int
    role: Role
    persistent: bool = False
    managed: bool = False  # in CUDA unified memory
    initial: np.ndarray | None = None
    home: tuple["Buffer", int] | None = None  # lies inside that buffer, at that byte offset
    may_reuse: "Buffer | None" = None  # its first writer can work in place on that buffer
    recomputes: "Buffer | None" = None  # holds that buffer's values, computed a second time

    @property
    def original(self) -> "Buffer":
        return self.recomputes or self

    def root(self) -> tuple["Buffer", int]:
        """The buffer that really has the memory, and this one's byte offset in it."""
        buffer, offset = self, 0
        while buffer.home:
            buffer, shift = buffer.home
            offset += shift
        return buffer, offset


@lru_cache(4096)
def row_major_strides(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def standard_strides(shape: Shape) -> Shape:
    """The layout that layers get unless they take any: channels-last with four axes, otherwise row-major."""
    if len(shape) != 4:
        return row_major_strides(shape)
    _, channels, height, width = shape
    return (height * width * channels, 1, width * channels, channels)


@lru_cache(4096)
def _is_packed(shape: Shape, strides: Shape) -> bool:
    reach = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != reach:
            return 0 in shape
        reach *= size
    return True


@lru_cache(4096)
def _reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """How far the elements lie before and after the first one."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return -sum(min(0, each) for each in reaches), sum(max(0, each) for each in reaches)


@dataclass(frozen=True, slots=True)
class Tensor:
    """The shape is Caffe's; strides and offset, in elements, say where each element lies."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: int = 0
    tag: int = field(default=0, compare=False, repr=False)  # tells a tape apart two bottoms that share memory

    @staticmethod
    def allocate(
        name: str,
        shape: Sequence[int],
        dtype: np.dtype,
        role: Role,
        *,
        persistent: bool = True,
        row_major: bool = False,
    ) -> "Tensor":
        """A tensor over a new buffer. No memory is taken until a program that uses it runs."""
        shape = tuple(shape)
        strides = row_major_strides(shape) if row_major else standard_strides(shape)
        return Tensor(Buffer(name, prod(shape) * dtype.itemsize, role, persistent), dtype, shape, strides)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def byte_offset(self) -> int:
        return self.offset * self.dtype.itemsize

    @property
    def is_row_major(self) -> bool:
        return self.has_strides(row_major_strides(self.shape))

    @property
    def is_standard(self) -> bool:
        return self.has_strides(standard_strides(self.shape))

    @property
    def is_packed(self) -> bool:
        """Whether the elements fill one stretch of memory, in any order."""
        return _is_packed(self.shape, self.strides)

    @property
    def is_whole(self) -> bool:
        return self.nbytes == self.buffer.nbytes and self.is_packed

    @property
    def span(self) -> range:
        """From the element that lies first in the buffer to the one that lies last."""
        before, after = _reach(self.shape, self.strides)
        return range(self.offset - before, self.offset + after + 1) if self.size else range(0)

    def start_as(self, values: np.ndarray) -> None:
        """Gives a whole, persistent tensor its first values, in Caffe's order."""
        self.buffer.initial = values.transpose(self.memory_order()).astype(self.dtype, order="C")

    def has_strides(self, strides: Shape) -> bool:
        if self.strides == strides or not self.size:
            return True
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides, strict=True))

    def memory_order(self) -> list[int]:
        """The axes, from the slowest in memory to the fastest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def strided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> "Tensor":
        return Tensor(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + shift, self.tag)

    def tagged(self, tag: int) -> "Tensor":
        return Tensor(self.buffer, self.dtype, self.shape, self.strides, self.offset, tag)

    def view(self, *shape: int) -> "Tensor":
        """The same memory, in the order it lies there, as a row-major tensor. One size may be -1."""
        shape = tuple(self.size // max(1, -prod(shape)) if n == -1 else n for n in shape)
        if prod(shape) != self.size or not self.is_packed:
            raise ValueError(f"cannot view {self} as {shape}")
        return self.strided(shape, row_major_strides(shape))

    def reshaped(self, shape: Shape) -> "Tensor | None":
        """Caffe's reshape as a view, or None if the elements would have to move."""
        if self.is_row_major:
            return self.view(*shape)
        runs: list[tuple[int, int]] = []  # (length, stride) of neighbouring axes that act as one
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size > 1:
                runs.append((size, stride))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.strided(shape, strides[::-1])

    def permute(self, order: Sequence[int]) -> "Tensor":
        return self.strided([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def unpermute(self, order: Sequence[int]) -> "Tensor":
        """The inverse of `permute`."""
        return self.permute([order.index(axis) for axis in range(len(order))])

    @property
    def T(self) -> "Tensor":
        """The last two axes swapped."""
        axes = len(self.shape)
        return self.permute((*range(axes - 2), axes - 1, axes - 2))

    def flip(self, axis: int) -> "Tensor":
        strides = list(self.strides)
        strides[axis] *= -1
        return self.strided(self.shape, strides, (self.shape[axis] - 1) * self.strides[axis])

    def narrow(self, axis: int, start: int, length: int) -> "Tensor":
        if not 0 <= start <= start + length <= self.shape[axis]:
            raise ValueError(f"{length} from {start} is outside axis {axis} of {self}")
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self.strided(shape, self.strides, start * self.strides[axis])

    def select(self, axis: int, index: int) -> "Tensor":
        return self.narrow(axis, index, 1).split(axis, ())

    def split(self, axis: int, sizes: Shape) -> "Tensor":
        """One axis as several."""
        strides = [stride * self.strides[axis] for stride in row_major_strides(sizes)]
        return self.strided(
            (*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            (*self.strides[:axis], *strides, *self.strides[axis + 1 :]),
        )

    def broadcast(self, shape: Shape, axis: int = 0) -> "Tensor":
        """Repeated to fill `shape`, with this tensor's axes lined up from `axis`."""
        strides = [0] * len(shape)
        for own, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            strides[axis + own] = 0 if size == 1 else stride
        return self.strided(shape, strides)
