"""Matrix products and convolutions, each with its derivative."""

from functools import partial
from math import prod

import numpy as np

from caffepy.program.arithmetic import Arithmetic
from caffepy.program.ops import Conv, ConvGeometry, Direction, Gemm, Product
from caffepy.program.tensor import Shape, Tensor


class Products(Arithmetic):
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
        """alpha * a @ b + addend + bias. Pass `x.T` to transpose. The bias is `real`.

        Axes before the last two are a batch, and broadcast as in NumPy. A new result is row-major."""
        if a.shape[-1] != b.shape[-2] or a.dtype != b.dtype:
            raise ValueError(f"cannot multiply {a} by {b}")
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = (*batch, a.shape[-2], b.shape[-1])
        if out and batch:
            return self.copy(self.gemm(a, b, alpha=alpha, addend=addend, bias=bias, dtype=out.dtype), out)
        if prod(b.shape[:-2]) == 1:  # one product serves the whole batch
            a, b = self._factor(a, (prod(shape[:-1]), a.shape[-1])), self._factor(b, b.shape[-2:])
        else:
            a, b = (self._factor(_repeated(x, batch), (prod(batch), *x.shape[-2:])) for x in (a, b))
        c = out or self.empty((*a.shape[:-1], shape[-1]), a.dtype if dtype is None else dtype)
        if addend and batch:
            addend = self.row_major(addend).view(*c.shape)
        if addend and not out and addend.is_whole:
            c.buffer.may_reuse = addend.buffer
        self._multiply(a, b, c, alpha, addend, bias)
        self.derive(
            c,
            (a, lambda dc: self._product_like(a, self.cast(dc, a.dtype), b.T, alpha)),
            (b, lambda dc: self._product_like(b, a.T, self.cast(dc, a.dtype), alpha)),
            (addend, lambda dc: dc),
            (bias, lambda dc: self.sum_columns(self.rows(dc, len(c.shape) - 1))),
        )
        return c.view(*shape) if batch else c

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
            self.fill(op.output)
        else:
            self.emit(op)
        operands = {Direction.BACKWARD_DATA: x, Direction.BACKWARD_WEIGHTS: w, Direction.FORWARD: y}

        def backward(wanted: Direction, gradient: Tensor) -> Tensor:
            """Each of the three products is the derivative of the other two."""
            dx, dw, dy = (operands | {direction: gradient, wanted: self.like(operands[wanted])}).values()
            return self.conv(wanted, geometry, dx, dw, dy)

        rules = [(operands[each], partial(backward, each)) for each in operands if each != direction]
        return self.derive(op.output, *rules, (bias, lambda dy: self.sum_columns(self.rows(dy, 1))))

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

    def _factor(self, x: Tensor, shape: Shape) -> Tensor:
        """`x` in a shape of two or three axes, of which one of the last two is contiguous."""
        view = x if x.shape == shape else x.reshaped(shape)
        if view and _is_factor(view):
            return view
        if _is_transposed(x) and x.shape[-2:] == shape[-2:]:
            return self.row_major(x.T).view(*shape[:-2], shape[-1], shape[-2]).T
        return self.row_major(x).view(*shape)

    def _multiply(
        self, a: Tensor, b: Tensor, c: Tensor, alpha: float, addend: Tensor | None, bias: Tensor | None
    ) -> None:
        if not a.size or not b.size:
            self.copy(addend, c) if addend else self.fill(c)
            return
        self.emit(Gemm(a, b, c, alpha, addend=addend, bias=bias))

    def _product_like(self, model: Tensor, a: Tensor, b: Tensor, alpha: float) -> Tensor:
        """A factor's gradient, transposed if the factor is, so that it need not move later."""
        return self.gemm(b.T, a.T, alpha=alpha).T if _is_transposed(model) else self.gemm(a, b, alpha=alpha)


def _repeated(x: Tensor, batch: Shape) -> Tensor:
    return x.broadcast((*batch, *x.shape[-2:]), len(batch) + 2 - len(x.shape))


def _is_transposed(x: Tensor) -> bool:
    return x.strides[-2] == 1 and x.strides[-1] > 1 and x.shape[-1] > 1


def _is_factor(x: Tensor) -> bool:
    """Whether BLAS can read it: whole rows or whole columns, which neither overlap nor run backward."""
    (rows, cols), (row_stride, col_stride) = x.shape[-2:], x.strides[-2:]
    has_rows = (cols == 1 or col_stride == 1) and (rows == 1 or row_stride >= cols)
    has_columns = (rows == 1 or row_stride == 1) and col_stride >= rows
    return not x.size or ((has_rows or has_columns) and x.strides[0] >= 0)
