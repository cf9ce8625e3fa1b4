"""Counts what a step asks of its device, and models the time that a card would take over it."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

from caffepy.program import Precision, Program
from caffepy.program.ops import Conv, Gemm, Kernel, Op, Product, Sliced

# What the model takes an op to reach, of a card's stated rates, and the least that any op takes.
_SHARE_OF_ARITHMETIC, _SHARE_OF_BANDWIDTH = 0.5, 0.75
_LAUNCH_SECONDS = 2e-6


def device_ops(programs: Iterable[Program]) -> list[Op]:
    """The kernels, products and convolutions of programs that run in turn."""
    return [op for program in programs for op in program.ops if isinstance(op, Kernel | Product | Sliced)]


def bytes_moved(op: Op) -> int:
    """Of every tensor that the op reads or writes; one that it updates counts twice."""
    tensors = op.reads + op.writes
    if isinstance(op, Kernel) and "indices" in op.arguments and "cols" in op.arguments:
        picked = op.arguments["rows"] * op.arguments["cols"]  # it leaves the other rows of its tables alone
        return sum(min(x.size, picked) * x.dtype.itemsize for x in tensors)
    return sum(x.nbytes for x in tensors)


def flops(op: Op) -> int:
    """The multiplications and additions of a product. Kernels are bound by memory, and count none."""
    if isinstance(op, Sliced):
        return op.slices * sum(map(flops, op.steps))
    if isinstance(op, Gemm):
        return 2 * op.c.size * op.a.shape[-1]
    if isinstance(op, Conv):
        return 2 * op.y.size * prod(op.w.shape[1:])
    return 0


@dataclass(frozen=True)
class Card:
    """A GPU's rates as its maker states them, without sparsity."""

    name: str
    terabytes_per_second: float
    teraflops: dict[Precision, float]

    def seconds(self, op: Op, precision: Precision) -> float:
        """A model: an op takes its launch, and then its arithmetic or its bytes, whichever is slower."""
        arithmetic = flops(op) / (_SHARE_OF_ARITHMETIC * self.teraflops[precision] * 1e12)
        memory = bytes_moved(op) / (_SHARE_OF_BANDWIDTH * self.terabytes_per_second * 1e12)
        return _LAUNCH_SECONDS + max(arithmetic, memory)


_AMPERE = {Precision.BF16: 312, Precision.TF32: 156, Precision.FP32: 19.5, Precision.FP64: 19.5}
_HOPPER = {Precision.BF16: 989, Precision.TF32: 494.5, Precision.FP32: 67, Precision.FP64: 67}
CARDS = {
    "a100": Card("A100 SXM 80 GB", 2.039, _AMPERE),
    "h100": Card("H100 SXM", 3.35, _HOPPER),
    "h200": Card("H200 SXM", 4.8, _HOPPER),
}
