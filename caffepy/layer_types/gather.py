"""Moving between each rank's own samples and the whole batch."""

from caffepy.layer_types.base import MANY, Layer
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

    def copied_bottoms(self, top: int) -> list[int]:
        return [top]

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
        # No gradient travels back: those of the ranks meet in Gather, and in the parameters' reduction.
        return [self._own(t, x) for x in bottoms]

    def _own(self, t: Trace, x: Tensor) -> Tensor:
        count = x.shape[0] // self.ranks
        return x.narrow(0, t.job.rank * count, count) if self.ranks > 1 else x
