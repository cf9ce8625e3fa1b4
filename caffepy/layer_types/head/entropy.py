"""The softmax cross-entropy of labels or of soft targets, from logits that arrive in tiles."""

from abc import ABC, abstractmethod
from math import inf

from caffepy.layer_types.head.margins import MarginArguments
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.targets import Target, TileSource
from caffepy.layer_types.head.tiles import Tile
from caffepy.program import Tensor, Trace


class Entropy(ABC):
    """Call `fold` for every tile and then `total`; for backward, `weigh` and then `gradient`."""

    hits: Tensor | None = None  # for each of this rank's samples, whether its class has the highest logit

    def __init__(self, t: Trace, sharding: Sharding, labels: Tensor, target: Target, sums: int) -> None:
        """`labels` cover every sample that the shard sees. A sample with a negative one is ignored."""
        self._sharding, self._labels, self._weight = sharding, labels, target.weight
        self._sharpness = 1 / target.temperature
        self._seen = t.empty((sums, labels.size), t.real)

    @abstractmethod
    def fold(self, t: Trace, tile: Tile, logits: Tensor) -> None: ...

    @abstractmethod
    def total(self, t: Trace) -> Tensor:
        """The weighted sum of the losses of this rank's samples."""

    def weigh(self, t: Trace, weight: Tensor) -> None:
        """Takes the gradient of the total."""
        weight = t.scale(weight, self._weight)
        self._weights = self._sharding.sample_weights(t, self._labels, weight, self._sharpness)

    def _finish(self, t: Trace, kernel: str, **arguments: object) -> Tensor:
        sharding, losses = self._sharding, t.empty(self._labels.shape, t.real)
        shards = {"seen": sharding.from_all_shards(t, self._seen), "shards": sharding.shards}
        t.kernel(kernel, losses.size, labels=self._labels, losses=losses, **shards, **arguments)
        return t.sum(sharding.own_samples(t, losses), scale=self._weight)


class HardEntropy(Entropy):
    largest_loss = 87.33654475055310898657  # of one sample with no margin, as in SoftmaxWithLoss

    def __init__(
        self,
        t: Trace,
        sharding: Sharding,
        labels: Tensor,
        target: Target,
        columns: Tensor,
        margin: MarginArguments,
    ) -> None:
        super().__init__(t, sharding, labels, target, sums=4)
        self._margin, self._form = margin, {"columns": columns, "sharpness": self._sharpness, **margin.wrong}
        t.kernel("start_logits", labels.size, seen=self._seen)

    def fold(self, t: Trace, tile: Tile, logits: Tensor) -> None:
        t.kernel("fold_logits", logits.shape, z=logits, seen=self._seen, start=tile.start, **self._form)

    def total(self, t: Trace) -> Tensor:
        margin, hits = self._margin, t.empty(self._labels.shape, t.real)
        self._totals = {name: t.like(hits) for name in ("log_total", "true_slope")}
        self.hits = self._sharding.own_samples(t, hits)
        self._length_slope = margin.learned_lengths and t.like(hits)
        form = {"sharpness": self._sharpness, "largest_loss": inf if margin.true else self.largest_loss}
        results = {"hits": hits, "length_slope": self._length_slope, **self._totals}
        return self._finish(t, "finish_logits", **results, **form, **margin.true)

    def length_gradient(self, t: Trace) -> Tensor | None:
        """This shard's part of the gradient of each feature's length, if the margin gives it one."""
        if not (self._length_slope and self._margin.learned_lengths):
            return None
        gradient = t.multiply(t.multiply(self._length_slope, self._margin.learned_lengths), self._weights)
        return t.scale(gradient, 1 / self._sharding.shards)  # Every shard has the same, and theirs are added.

    def gradient(self, t: Trace, tile: Tile, logits: Tensor) -> Tensor:
        dz = t.like(logits, reuse=True) if t.storage == logits.dtype else t.empty(logits.shape)
        operands = {"z": logits, "weights": self._weights, **self._totals}
        t.kernel("logit_gradient", logits.shape, dz=dz, start=tile.start, **operands, **self._form)
        return dz


class SoftEntropy(Entropy):
    """The targets are asked for again in backward, and never kept."""

    def __init__(
        self,
        t: Trace,
        sharding: Sharding,
        labels: Tensor,
        target: Target,
        tiles: TileSource,
        are_logits: bool,
    ) -> None:
        super().__init__(t, sharding, labels, target, sums=5)
        self._tiles, self._form = tiles, {"from_logits": are_logits, "sharpness": self._sharpness}
        t.kernel("start_soft_targets", labels.size, seen=self._seen, from_logits=are_logits)

    def fold(self, t: Trace, tile: Tile, logits: Tensor) -> None:
        targets = self._padded_targets(t, tile)
        t.kernel("fold_soft_targets", logits.shape, z=logits, targets=targets, seen=self._seen, **self._form)

    def total(self, t: Trace) -> Tensor:
        names = ("log_total", "target_log_total", "mass")
        self._totals = {name: t.empty(self._labels.shape, t.real) for name in names}
        return self._finish(t, "finish_soft_targets", **self._totals, **self._form)

    def gradient(self, t: Trace, tile: Tile, logits: Tensor, addend: Tensor | None = None) -> Tensor:
        dz = t.like(addend, reuse=True) if addend else t.empty(logits.shape)
        operands = {"targets": self._padded_targets(t, tile), "weights": self._weights, **self._totals}
        t.kernel(
            "soft_target_gradient", logits.shape, z=logits, addend=addend, dz=dz, **operands, **self._form
        )
        return dz

    def _padded_targets(self, t: Trace, tile: Tile) -> Tensor:
        targets = self._tiles(tile)
        if targets.shape[1] == tile.padded_size:
            return targets
        padded = t.full((targets.shape[0], tile.padded_size), 0, t.real)
        t.copy(targets, padded.narrow(1, 0, tile.size))
        return padded
