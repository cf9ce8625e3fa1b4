"""The softmax cross-entropy of soft targets, from logits that arrive in tiles."""

from caffepy.layer_types.head.cross_entropy import sample_weights
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.targets import TileSource
from caffepy.layer_types.head.tiles import Tile
from caffepy.program import Tensor, Trace


class SoftCrossEntropy:
    """Used as `CrossEntropy` is. The targets are asked for again in backward, and never kept."""

    def __init__(
        self,
        t: Trace,
        sharding: Sharding,
        labels: Tensor,
        targets: TileSource,
        are_logits: bool,
        sharpness: float,
    ) -> None:
        """A sample with a negative label is ignored."""
        self._sharding, self._labels, self._targets = sharding, labels, targets
        self._sharpness = sharpness
        self._form = {"from_logits": are_logits, "sharpness": sharpness}
        self._seen = t.empty((5, labels.size), t.real)
        t.kernel("start_soft_targets", labels.size, seen=self._seen, from_logits=are_logits)

    def fold(self, t: Trace, tile: Tile, logits: Tensor) -> None:
        t.kernel(
            "fold_soft_targets",
            logits.shape,
            z=logits,
            targets=self._padded_targets(t, tile),
            seen=self._seen,
            **self._form,
        )

    def finish(self, t: Trace) -> Tensor:
        """The loss of each of this rank's samples."""
        sharding, losses = self._sharding, t.empty(self._labels.shape, t.real)
        self._totals = {name: t.like(losses) for name in ("log_total", "target_log_total", "mass")}
        t.kernel(
            "finish_soft_targets",
            losses.size,
            seen=sharding.from_all_shards(t, self._seen),
            shards=sharding.shards,
            labels=self._labels,
            losses=losses,
            **self._totals,
            **self._form,
        )
        return sharding.own_samples(t, losses)

    def weigh(self, t: Trace, weight: Tensor) -> None:
        self._weights = sample_weights(t, self._sharding, self._labels, weight, self._sharpness)

    def gradient(self, t: Trace, tile: Tile, logits: Tensor, addend: Tensor | None) -> Tensor:
        dz = t.like(addend, reuse=True) if addend else t.empty(logits.shape)
        operands = {
            "z": logits,
            "targets": self._padded_targets(t, tile),
            "weights": self._weights,
            **self._totals,
        }
        t.kernel("soft_target_gradient", logits.shape, addend=addend, dz=dz, **operands, **self._form)
        return dz

    def _padded_targets(self, t: Trace, tile: Tile) -> Tensor:
        targets = self._targets(tile)
        if targets.shape[1] == tile.padded_size:
            return targets
        padded = t.full((targets.shape[0], tile.padded_size), 0, t.real)
        t.copy(targets, padded.narrow(1, 0, tile.size))
        return padded
