"""Products and sums in which a small operand is repeated to fit a blob."""

from dataclasses import dataclass
from math import gcd

from caffepy.program import Shape, Tensor, Trace

# Rows that one thread adds up: few enough to fill a GPU, and to stay in a CPU's cache.
_RUN_ROWS = 32
_LANES = 16  # the most that a CPU's vector holds


def add_to_each_row(t: Trace, x: Tensor, bias: Tensor) -> Tensor:
    return Alignment(x.shape, 1, 1).apply(t, x, None, bias)


def sum_row_groups(t: Trace, x: Tensor, z: Tensor | None, groups: int, scale: float = 1) -> Tensor:
    """The column totals of x, or of x * z, within each of several equal groups of rows, as `real`."""
    group_rows = x.shape[0] // max(groups, 1)
    # Few columns, such as an image's three, would leave most lanes idle, so several rows go side by side.
    beside = gcd(group_rows, _LANES) if x.shape[1] < _LANES and group_rows > _RUN_ROWS else 1
    if beside > 1:
        wide = (x.shape[0] // beside, beside * x.shape[1])
        totals = sum_row_groups(t, x.view(*wide), z and z.view(*wide), groups, scale)
        return sum_row_groups(t, totals.view(groups * beside, x.shape[1]), None, groups)
    runs = max(1, -(-group_rows // _RUN_ROWS))
    y = t.empty((groups * runs, x.shape[1]), t.real)
    sizes = {"group_rows": group_rows, "runs": runs, "run_rows": _RUN_ROWS}
    t.kernel("sum_row_runs", y.shape, x=x, z=z, y=y, scale=scale, **sizes)
    return y if runs == 1 else sum_row_groups(t, y, None, groups)


@dataclass(frozen=True)
class Alignment:
    """An operand that spans `axes` axes of a blob, from `axis`. Blobs are handled as matrices."""

    shape: Shape
    axis: int
    axes: int

    @property
    def _by_sample_and_channel(self) -> bool:
        """Squeeze-and-excitation's case, in which channels-last images need no copy."""
        return (len(self.shape), self.axis, self.axes) == (4, 0, 2)

    @property
    def _columns(self) -> tuple[int, int]:
        return (1, 1) if self._by_sample_and_channel else (self.axis, self.axes)

    def matrix(self, t: Trace, blob: Tensor) -> Tensor:
        return t.rows(blob, *self._columns) if self.axes else blob.view(-1, gcd(blob.size, 256))

    def blob(self, t: Trace, matrix: Tensor, like: Tensor) -> Tensor:
        if self.axes:
            return t.from_rows(matrix, self.shape, *self._columns)
        return matrix.strided(like.shape, like.strides)

    def apply(
        self, t: Trace, x: Tensor, a: Tensor | None, b: Tensor | None = None, addend: Tensor | None = None
    ) -> Tensor:
        """a * x + b + addend, where a and b are operands."""
        groups = self.shape[0] if self._by_sample_and_channel else 1
        factors, shifts = (each and _spread(t, each, (groups, x.shape[1])) for each in (a, b))
        y, group_rows = t.like(x, reuse=True), x.shape[0] // max(groups, 1)
        t.kernel(
            "scale_row_groups", x.shape, x=x, a=factors, b=shifts, addend=addend, y=y, group_rows=group_rows
        )
        return t.derive(
            y,
            (factors, lambda dy: self.total(t, dy, x)),
            (shifts, lambda dy: self.total(t, dy)),
            (addend, lambda dy: dy),
            (x, lambda dy: self.apply(t, dy, factors) if factors else dy),  # last, to work in place
        )

    def total(self, t: Trace, x: Tensor, z: Tensor | None = None) -> Tensor:
        """x, or x * z, summed over each group of rows that take the same values of an operand."""
        if self._by_sample_and_channel:
            return sum_row_groups(t, x, z, self.shape[0])
        return t.sum_columns(x, z).view(1, x.shape[1])


def _spread(t: Trace, operand: Tensor, shape: Shape) -> Tensor:
    """The operand as a `real` matrix, or its one value repeated to fill one."""
    operand = operand.view().broadcast(shape) if operand.size == 1 else operand
    return t.row_major(t.cast(operand, t.real)).view(*shape)
