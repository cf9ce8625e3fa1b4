"""The tensor operations that layers are written in. Each records ops and returns symbolic tensors.

They build on each other: recorder.py, moves.py, arithmetic.py, products.py, and the collectives here."""

from typing import Literal

from caffepy.program import dtypes
from caffepy.program.ops import AllGather, AllReduce, ReduceScatter
from caffepy.program.products import Products
from caffepy.program.tensor import Tensor


class Trace(Products):
    """Collectives involve all ranks of the job. Tensors are divided along their first axis."""

    def all_reduce(self, x: Tensor, reduction: Literal["sum", "max", "min"] = "sum") -> Tensor:
        if self.job.ranks == 1:
            return x
        source = self._summable(x)
        y = self.like(source, reuse=True)
        self.emit(AllReduce(source, y, reduction))
        if reduction == "sum":
            self.derive(y, (source, self.all_reduce))
        return self.cast(y, x.dtype)

    def all_gather(self, x: Tensor) -> Tensor:
        if self.job.ranks == 1:
            return x
        y = self.empty((x.shape[0] * self.job.ranks, *x.shape[1:]), x.dtype)
        self.emit(AllGather(self.standard(x), y))
        return self.derive(y, (x, self.reduce_scatter))

    def reduce_scatter(self, x: Tensor) -> Tensor:
        if self.job.ranks == 1:
            return x
        source = self._summable(x)
        y = self.empty((x.shape[0] // self.job.ranks, *x.shape[1:]), source.dtype)
        self.emit(ReduceScatter(source, y, workspace=self.like(source)))
        self.derive(y, (source, self.all_gather))
        return self.cast(y, x.dtype)

    def _summable(self, x: Tensor) -> Tensor:
        return self.standard(x, dtypes.FLOAT32 if x.dtype == dtypes.BFLOAT16 else None)
