"""The softmax cross-entropy of hard labels, from logits that arrive in tiles."""

from math import inf

from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.tiles import Tile
from caffepy.program import Tensor, Trace
from caffepy.schema import pb

_LARGEST_LOSS = 87.33654475055310898657  # of one sample, as in SoftmaxWithLoss


class CrossEntropy:
    """Call `fold` for every tile and then `finish`; for backward, `weigh` and then `gradient`."""

    def __init__(
        self,
        t: Trace,
        sharding: Sharding,
        labels: Tensor,
        columns: Tensor,
        sharpness: float = 1,
        margin: pb.MarginParameter | None = None,
    ) -> None:
        """`labels` and their `columns` cover every sample that the shard sees."""
        self._sharding, self._labels, self._columns = sharding, labels, columns
        self._sharpness, self._margin = sharpness, margin
        self._seen = t.empty((3, labels.size), t.real)
        t.kernel("start_logits", labels.size, seen=self._seen)

    def fold(self, t: Trace, tile: Tile, logits: Tensor) -> None:
        t.kernel("fold_logits", logits.shape, z=logits, seen=self._seen, **self._about(tile))

    def finish(self, t: Trace) -> tuple[Tensor, Tensor]:
        """For each of this rank's samples, its loss and whether its class has the highest logit."""
        sharding, margin = self._sharding, self._margin
        losses, hits, log_total, true_slope = (t.empty(self._labels.shape, t.real) for _ in range(4))
        self._totals = {"log_total": log_total, "true_slope": true_slope}
        t.kernel(
            "finish_logits",
            losses.size,
            seen=sharding.from_all_shards(t, self._seen),
            shards=sharding.shards,
            labels=self._labels,
            losses=losses,
            hits=hits,
            sharpness=self._sharpness,
            largest_loss=inf if margin else _LARGEST_LOSS,
            **self._totals,
            **{name: getattr(margin, name) for name in ("scale", "m1", "m2", "m3") if margin},
        )
        return sharding.own_samples(t, losses), sharding.own_samples(t, hits)

    def weigh(self, t: Trace, weight: Tensor) -> None:
        """Takes the gradient of the sum of this rank's losses."""
        self._weights = sample_weights(t, self._sharding, self._labels, weight, self._sharpness)

    def gradient(self, t: Trace, tile: Tile, logits: Tensor) -> Tensor:
        dz = t.like(logits, reuse=True) if t.storage == logits.dtype else t.empty(logits.shape)
        operands = self._totals | self._about(tile)
        t.kernel("logit_gradient", logits.shape, z=logits, dz=dz, weights=self._weights, **operands)
        return dz

    def _about(self, tile: Tile) -> dict[str, Tensor | float]:
        return {"columns": self._columns, "start": tile.start, "sharpness": self._sharpness}


def sample_weights(t: Trace, sharding: Sharding, labels: Tensor, weight: Tensor, factor: float) -> Tensor:
    """For each sample that the shard sees, `factor` times its rank's `weight`, or 0 if it is ignored."""
    labels = sharding.own_samples(t, labels)
    own = t.empty(labels.shape, t.real)
    t.kernel("sample_weights", own.size, labels=labels, weight=weight, weights=own, factor=factor)
    return sharding.own_samples_backward(t, own)
