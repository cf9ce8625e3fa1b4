"""The ops that a program is made of. Each says what it reads and writes; none can run by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from math import prod
from typing import Any, Literal

import numpy as np

from caffepy.kernels import Signature
from caffepy.program.tensor import Buffer, Tensor


class Stage(Enum):
    FORWARD = "forward"
    BACKWARD = "backward"
    UPDATE = "update"


@dataclass(eq=False, kw_only=True)
class Op:
    layer: str = ""
    node: int = -1  # the layer's position in its graph, as names need not be unique
    stage: Stage = Stage.FORWARD
    aside: bool = False  # may run beside the ops that follow, up to the next Join
    workspace: Tensor | None = None

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def reads(self) -> list[Tensor]:
        return []

    @property
    def writes(self) -> list[Tensor]:
        return []

    @property
    def tensors(self) -> list[Tensor]:
        return self.reads + self.writes + _present(self.workspace)


@dataclass(eq=False)
class Kernel(Op):
    signature: Signature
    dtype: np.dtype  # the kernel's T
    arguments: dict[str, Any]
    # For outputs whose own `may_reuse` no longer holds, since a pass has changed the kernel that writes them.
    may_reuse: dict[Buffer, Buffer | None] = field(default_factory=dict)
    # If it also moves running statistics: a kernel that does not, for recomputation to repeat in its place.
    repeated_as: "Kernel | None" = None

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def reads(self) -> list[Tensor]:
        return self._pointers_except("Out")

    @property
    def writes(self) -> list[Tensor]:
        return self._pointers_except("In")

    def _pointers_except(self, access: str) -> list[Tensor]:
        fields = self.signature.arguments
        pointers = []
        for name, value in self.arguments.items():
            if isinstance(value, Tensor) and fields[name].access != access:
                pointers.append(value)
            elif isinstance(value, list) and fields[name].access not in ("", access):
                pointers += [each for each in value if isinstance(each, Tensor)]
        return pointers


@dataclass(eq=False, kw_only=True)
class Product(Op):
    """Writes `output` = a product + `addend` + `bias` (one value per column or channel).

    The addend has the output's type and strides, and may be the same memory. If there is a `leak`, what is
    not positive is then multiplied by that, or by its channel's `slope`, and the `shortcut` is added."""

    addend: Tensor | None = None
    bias: Tensor | None = None
    # These three are only for a target that `finishes_products`.
    leak: float | None = None
    slope: Tensor | None = None
    shortcut: Tensor | None = None  # laid out like the output, but in other memory
    prepared: Tensor | None = None  # the `weights` once more, as a `Prepare` has written them
    may_reuse: dict[Buffer, Buffer | None] = field(default_factory=dict)  # as a kernel's

    @property
    def output(self) -> Tensor:
        raise NotImplementedError

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    @property
    def weights(self) -> Tensor:
        return self.factors[1]

    @property
    def reads(self) -> list[Tensor]:
        terms = _present(self.addend, self.bias, self.slope, self.shortcut)
        return [self.factors[0], self.prepared or self.weights, *terms]

    @property
    def writes(self) -> list[Tensor]:
        return [self.output]


@dataclass(frozen=True)
class MatrixLayout:
    """A matrix, or a batch of them along a first axis, as row-major BLAS sees it."""

    transposed: bool
    leading: int
    batch_stride: int  # 0 if one matrix serves the whole batch

    @staticmethod
    def of(matrix: Tensor) -> "MatrixLayout":
        (rows, cols), (row_stride, col_stride) = matrix.shape[-2:], matrix.strides[-2:]
        batch_stride = matrix.strides[0] if prod(matrix.shape[:-2]) > 1 else 0
        if col_stride == 1 or cols == 1:
            return MatrixLayout(False, row_stride if rows > 1 else cols, batch_stride)
        if row_stride == 1 or rows == 1:
            return MatrixLayout(True, col_stride, batch_stride)
        raise ValueError(f"neither axis of {matrix} is contiguous")


@dataclass(eq=False)
class Gemm(Product):
    """c = alpha * a @ b. The factors may be transposed views; c may be float32 when they are bfloat16.

    With three axes, [batch, m, n] = [batch, m, k] @ [batch, k, n] is that many separate products. A factor
    with only two axes, or with a stride of 0 along the batch, is the same in all of them."""

    a: Tensor
    b: Tensor
    c: Tensor
    alpha: float = 1.0

    @property
    def batch(self) -> int:
        return prod(self.c.shape[:-2])

    @property
    def output(self) -> Tensor:
        return self.c

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return self.a, self.b


@dataclass(frozen=True)
class ConvGeometry:
    """Pairs are (height, width)."""

    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1


class Direction(IntEnum):
    FORWARD = 0  # writes y
    BACKWARD_DATA = 1  # writes x
    BACKWARD_WEIGHTS = 2  # writes w


@dataclass(eq=False)
class Conv(Product):
    """One of the three products of y = conv(x, w). All are channels-last and of one type."""

    direction: Direction
    geometry: ConvGeometry
    x: Tensor
    w: Tensor
    y: Tensor

    @property
    def name(self) -> str:
        return f"conv_{self.direction.name.lower()}"

    @property
    def output(self) -> Tensor:
        return (self.y, self.x, self.w)[self.direction]

    @property
    def factors(self) -> tuple[Tensor, Tensor]:
        return ((self.x, self.w), (self.y, self.w), (self.x, self.y))[self.direction]


@dataclass(eq=False)
class Prepare(Op):
    """Writes a product's `prepared` weights, in the target's `prepared_layout`."""

    product: Product

    @property
    def reads(self) -> list[Tensor]:
        return [self.product.weights]

    @property
    def writes(self) -> list[Tensor]:
        return _present(self.product.prepared)


@dataclass(eq=False)
class Sliced(Op):
    """Runs all its steps on one slice of a batch, then all on the next. No slice depends on another."""

    steps: list[Op]  # as they are for the first slice
    slices: int
    cut: list[Tensor]  # those of the steps' tensors whose next slice follows them in memory
    handed_on: list[Tensor]  # those that only pass from step to step, and lie in the workspace
    inputs: list[Tensor]
    outputs: list[Tensor]
    may_reuse: dict[Buffer, Buffer | None]  # as a kernel's

    @property
    def reads(self) -> list[Tensor]:
        return self.inputs

    @property
    def writes(self) -> list[Tensor]:
        return self.outputs


@dataclass(eq=False)
class Join(Op):
    """Waits for the ops set aside since the last Join."""


@dataclass(eq=False)
class Host(Op):
    """Calls Python with the inputs as arrays in Caffe's order, and stores those it returns."""

    function: Callable[..., Sequence[np.ndarray] | None]
    inputs: list[Tensor]
    outputs: list[Tensor]

    @property
    def reads(self) -> list[Tensor]:
        return self.inputs

    @property
    def writes(self) -> list[Tensor]:
        return self.outputs


@dataclass(eq=False)
class Collective(Op):
    """Involves every rank. Tensors are packed and, where values are added, never bfloat16."""

    source: Tensor
    target: Tensor

    @property
    def reads(self) -> list[Tensor]:
        return [self.source]

    @property
    def writes(self) -> list[Tensor]:
        return [self.target]


@dataclass(eq=False)
class AllReduce(Collective):
    """Source and target may be the same memory."""

    reduction: Literal["sum", "max", "min"] = "sum"


@dataclass(eq=False)
class AllGather(Collective):
    """The target is all ranks' sources, in rank order."""


@dataclass(eq=False)
class ReduceScatter(Collective):
    """Rank r's target is the r-th slice of the sum of the sources. The workspace can hold the whole sum."""


@dataclass(eq=False)
class ReduceBucket(Collective):
    """Starts summing a slice of the gradients in place, and returns at once."""


@dataclass(eq=False)
class AwaitBuckets(Op):
    """Waits for every ReduceBucket started so far."""

    buckets: list[Tensor]

    @property
    def reads(self) -> list[Tensor]:
        return self.buckets

    @property
    def writes(self) -> list[Tensor]:
        return self.buckets


@dataclass(eq=False)
class Program:
    ops: list[Op]
    kept: set[Buffer] = field(default_factory=set)  # readable after the run
    recycles: bool = True  # temporary buffers may share memory


def _present(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]
