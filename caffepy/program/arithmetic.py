"""Elementwise operations, sums and softmax, each with its derivative."""

from collections.abc import Callable
from math import gcd, prod

from caffepy.program import dtypes
from caffepy.program.moves import Moves
from caffepy.program.tensor import Tensor


class Arithmetic(Moves):
    """A second operand of the first one's shape may have any type and layout. One of another shape is
    taken element by element, as it lies in memory."""

    def combine(self, a: float, x: Tensor, b: float = 0, z: Tensor | None = None, shift: float = 0) -> Tensor:
        """a * x + b * z + shift"""
        x = self.packed(x)
        z, y = z and self._paired(z, x), self.like(x, reuse=True)
        self.kernel("combine", x.size, x=x, z=z, y=y, a=a, b=b, shift=shift)
        return self.derive(y, (x, lambda dy: self.scale(dy, a)), (z, lambda dy: _as(self.scale(dy, b), z)))

    def add(self, x: Tensor, z: Tensor) -> Tensor:
        return self.combine(1, x, 1, z)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else self.combine(factor, x)

    def multiply(self, x: Tensor, z: Tensor) -> Tensor:
        x = self.packed(x)
        z, y = self._paired(z, x), self.like(x, reuse=True)
        self.kernel("multiply", x.size, x=x, z=z, y=y)
        return self.derive(
            y, (x, lambda dy: self.multiply(dy, z)), (z, lambda dy: _as(self.multiply(dy, x), z))
        )

    def scale_rows(
        self, x: Tensor, factors: Tensor, addend: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        """factors[row] * x + addend, for a row-major matrix x and `real` factors."""
        y = out or self.like(x, reuse=True)
        self.kernel("scale_each_row", x.shape, x=x, factor=factors, addend=addend, y=y)
        return self.derive(
            y,
            (factors, lambda dy: _as(self.sum_rows(dy, x), factors)),
            (addend, lambda dy: _as(dy, addend)),
            (x, lambda dy: self.scale_rows(dy, factors)),
        )

    def sum_columns(self, x: Tensor, z: Tensor | None = None, scale: float = 1) -> Tensor:
        """The total of each column of the matrix x, or of x * z, as `real`."""

        def weighted(matrix: Tensor, weights: Tensor) -> Tensor:
            y = self.like(matrix, reuse=True)
            self.kernel("scale_row_groups", y.shape, x=matrix, a=weights, y=y, group_rows=y.shape[0])
            return y

        return self._sum_along(0, x, z, scale, weighted)

    def sum_rows(self, x: Tensor, z: Tensor | None = None, scale: float = 1) -> Tensor:
        """The total of each row of the matrix x, or of x * z, as `real`."""
        return self._sum_along(1, x, z, scale, self.scale_rows)

    def sum(self, x: Tensor, z: Tensor | None = None, scale: float = 1) -> Tensor:
        """The total of x, or of x * z, as a `real` with no axes."""

        def weighted(values: Tensor, weight: Tensor) -> Tensor:
            y = self.like(values, reuse=True)
            self.kernel("times_weight", y.size, x=values, weight=weight, y=y)
            return y

        x, width = self.packed(x), gcd(x.size, 256)
        z = z and self._paired(z, x)
        totals = self.sum_columns(x.view(-1, width), z and z.view(-1, width), scale)
        y = (totals if width == 1 else self.sum_rows(totals.view(1, width))).view()
        return self._derive_total(y, x, z, scale, 0, weighted)

    def softmax(self, x: Tensor, axis: int = -1) -> Tensor:
        """exp(x) over its sum along an axis. Nothing moves if that axis lies last in memory."""
        order = sorted(x.memory_order(), key=lambda each: each == axis % len(x.shape))
        x = self.row_major(x.permute(order))
        y, extent = self.like(x), (prod(x.shape[:-1]), x.shape[-1])
        self.kernel("softmax_forward", extent, x=x, y=y)

        def backward(dy: Tensor) -> Tensor:
            dx = self.like(dy)
            self.kernel("softmax_backward", extent, y=y, dy=dy, dx=dx)
            return dx

        return self.derive(y, (x, backward)).unpermute(order)

    def _sum_along(
        self,
        axis: int,
        x: Tensor,
        z: Tensor | None,
        scale: float,
        weighted: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        x = self.row_major(x)
        z, y = z and self._paired(z, x), self.empty((x.shape[1 - axis],), dtypes.real_of(x.dtype))
        self.kernel("sum_rows" if axis else "sum_columns", x.shape, x=x, z=z, y=y, scale=scale)
        return self._derive_total(y, x, z, scale, 1 - axis, weighted)

    def _derive_total(
        self,
        y: Tensor,
        x: Tensor,
        z: Tensor | None,
        scale: float,
        axis: int,
        weighted: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        """`y` lines up with `x` at `axis`, and `weighted` multiplies the two in that way."""
        if z is None:
            return self.derive(y, (x, lambda dy: self.scale(dy, scale).broadcast(x.shape, axis)))
        if z == x and z.tag == x.tag:
            return self.derive(y, (x, lambda dy: weighted(x, self.scale(dy, 2 * scale))))
        return self.derive(
            y,
            (x, lambda dy: weighted(_as(z, x), self.scale(dy, scale))),
            (z, lambda dy: _as(weighted(x, self.scale(dy, scale)), z)),
        )

    def _paired(self, z: Tensor, x: Tensor) -> Tensor:
        return self.laid_out_as(z, x) if z.shape == x.shape else z


def _as(x: Tensor, model: Tensor | None) -> Tensor:
    """The memory of `x`, seen in the shape and strides of the model."""
    assert model
    return x.strided(model.shape, model.strides)
