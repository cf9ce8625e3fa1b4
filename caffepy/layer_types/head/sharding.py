"""What travels between ranks when each holds a range of a classifier's classes."""

from dataclasses import dataclass

from caffepy.layer_types.parameters import Parameter
from caffepy.program import Tensor, Trace


@dataclass(frozen=True)
class Sharding:
    """Each shard sees the samples of all ranks, and each rank reports on its own samples.

    After a Gather layer a rank's own samples are already all of them. Unsharded, nothing travels."""

    classes: range  # this rank's
    shards: int
    gathered: bool

    @staticmethod
    def of(t: Trace, weights: Parameter, sub_centers: int = 1) -> "Sharding":
        if (rows := weights.rows) is None:
            return Sharding(range(weights.shape[0] // sub_centers), 1, t.gathered)
        return Sharding(range(rows.start // sub_centers, rows.stop // sub_centers), t.job.ranks, t.gathered)

    @property
    def _exchanges_samples(self) -> bool:
        return self.shards > 1 and not self.gathered

    def all_samples(self, t: Trace, own: Tensor) -> Tensor:
        return t.all_gather(own) if self._exchanges_samples else own

    def all_samples_backward(self, t: Trace, gradient: Tensor) -> Tensor:
        """After a Gather, it is that layer which adds up the shards' gradients."""
        return t.reduce_scatter(gradient) if self._exchanges_samples else gradient

    def whole_batch(self, t: Trace, seen: Tensor) -> Tensor:
        """From values for the samples that the shard sees, those for the samples of all ranks."""
        return t.all_gather(seen) if self.shards == 1 and t.replicas > 1 else seen

    def own_samples(self, t: Trace, values: Tensor) -> Tensor:
        if not self._exchanges_samples:
            return values
        count = values.shape[0] // self.shards
        return values.narrow(0, t.job.rank * count, count)

    def sample_weights(self, t: Trace, labels: Tensor, weight: Tensor, factor: float) -> Tensor:
        """For each sample that the shard sees, `factor` times its rank's `weight`, or 0 if it is ignored."""
        labels = self.own_samples(t, labels)
        own = t.empty(labels.shape, t.real)
        t.kernel("sample_weights", own.size, labels=labels, weight=weight, weights=own, factor=factor)
        if self.shards == 1:
            return own
        return t.all_reduce(own) if self.gathered else t.all_gather(own)

    def from_all_shards(self, t: Trace, values: Tensor) -> Tensor:
        """Every shard's `values`, one after another along the first axis."""
        return t.all_gather(values) if self.shards > 1 else values
