"""Rows of a matrix as vectors."""

from dataclasses import dataclass
from math import prod

from caffepy.program import Tensor, Trace, dtypes

EPSILON = 1e-12  # added to a squared length


@dataclass(frozen=True)
class UnitRows:
    """A matrix's rows at unit length."""

    values: Tensor
    inverse_length: Tensor

    @staticmethod
    def of(t: Trace, x: Tensor, eps: float = EPSILON) -> "UnitRows":
        y, inverse_length = t.like(x, reuse=True), t.empty(x.shape[:1], dtypes.real_of(x.dtype))
        t.kernel("unit_rows", x.shape, x=x, y=y, inverse_length=inverse_length, eps=eps)
        unit = UnitRows(y, inverse_length)
        t.derive(y, (x, lambda dy: unit.backward(t, dy)))
        return unit

    def backward(self, t: Trace, dy: Tensor) -> Tensor:
        dx, y = t.like(dy, reuse=True), self.values
        t.kernel("unit_rows_backward", y.shape, y=y, dy=dy, inverse_length=self.inverse_length, dx=dx)
        return dx


def rescale_stored_rows(t: Trace, weights: Tensor) -> None:
    """Overwrites a parameter's rows with their unit-length versions, as the face forks do."""
    with t.taping(None):
        t.kernel("unit_rows", weights.shape, x=weights, y=weights, eps=EPSILON)


def take_rows(t: Trace, x: Tensor, indices: Tensor) -> Tensor:
    """x[indices] along the first axis, in which -1 gives zeros. The indices are flat."""
    extent = (indices.size, prod(x.shape[1:]))
    table = t.standard(x, t.real if x.dtype in dtypes.FLOATS else dtypes.INT32)
    y = t.empty((indices.size, *x.shape[1:]), table.dtype)
    kernel = "take_integer_rows" if table.dtype == dtypes.INT32 else "take_rows"
    t.kernel(kernel, extent, x=table, indices=indices, y=y)

    def backward(dy: Tensor) -> Tensor:
        chains = {"indices": indices, "next": t.like(indices), "starts_chain": t.like(indices)}
        t.kernel("link_repeated_indices", indices.size, **chains)
        dx = t.full(x.shape, 0, dy.dtype)
        t.kernel("take_rows_backward", extent, dy=dy, dx=dx, **chains)
        return dx

    return t.derive(y, (table, backward))


def add_by_label(t: Trace, y: Tensor, x: Tensor, labels: Tensor) -> Tensor:
    """Adds each row of x to the row of y that its label names, in place. Returns y."""
    t.kernel("add_by_label", x.shape, x=x, labels=labels, y=y)
    return y
