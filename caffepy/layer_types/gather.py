"""Moving between each rank's own samples and the whole batch."""

from caffepy.layer_types.base import MANY, Backward, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


class _Exchange(Layer):
    """Does nothing where the rank has its batch to itself: on one rank, and when testing."""

    bottom_count = top_count = range(1, MANY)
    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require(all(bottoms), "every bottom needs a first axis, along which its samples lie")
        self.ranks = self.context.replicas
        return [(self.top_samples(shape[0]), *shape[1:]) for shape in bottoms]

    def top_samples(self, bottom_samples: int) -> int:
        raise NotImplementedError


@register("Gather")
class Gather(_Exchange):
    """Gives every rank all ranks' bottoms, joined along the first axis."""

    gathers = True

    def top_samples(self, bottom_samples: int) -> int:
        return bottom_samples * self.ranks

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [t.all_gather(x) if self.ranks > 1 else x for x in bottoms]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [t.reduce_scatter(dy) if dy and self.ranks > 1 else dy for dy in b.gradients]


@register("Scatter")
class Scatter(_Exchange):
    """Gives each rank its own part of the first axis."""

    gathers = False

    def top_samples(self, bottom_samples: int) -> int:
        self.require(
            bottom_samples % self.ranks == 0,
            f"{bottom_samples} samples cannot be divided among {self.ranks} ranks; put a Gather layer first",
        )
        return bottom_samples // self.ranks

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [self._own(t, x) for x in bottoms]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        # Nothing travels: the ranks' gradients meet in Gather, and in the parameters' reduction.
        return [dy and self._padded(t, dy, x.shape) for x, dy in zip(b.bottoms, b.gradients, strict=True)]

    def _padded(self, t: Trace, dy: Tensor, shape: Shape) -> Tensor:
        if self.ranks == 1:
            return dy
        dx = t.full(shape, 0, dy.dtype)
        t.copy(dy, self._own(t, dx))
        return dx

    def _own(self, t: Trace, x: Tensor) -> Tensor:
        count = x.shape[0] // self.ranks
        return x.narrow(0, t.job.rank * count, count) if self.ranks > 1 else x
