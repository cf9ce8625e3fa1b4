"""Batch normalisation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from caffepy import logs
from caffepy.layer_types.affine import AffineLayer, batch_statistics
from caffepy.layer_types.affine_parts import Affine, Statistics
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb
from caffepy.weights import StoredBlob


@register("BatchNorm")
class BatchNorm(AffineLayer):
    """Gives each channel zero mean and unit variance. A Scale layer usually follows."""

    @classmethod
    def freeze_statistics(cls, spec: pb.LayerParameter) -> None:
        spec.batch_norm_param.use_global_stats = True
        spec.batch_norm_param.ClearField("moving_average_fraction")  # or it would be reported as unused

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, uses = self.spec.batch_norm_param, self.spec.param
        # Caffe forgives three `param` entries, which older nets had to write out.
        learns = len(uses) != 3 and any(use.lr_mult for use in uses)
        self.require(not learns, "BatchNorm's blobs are statistics; remove `param`, or set lr_mult: 0")
        channels = (*bottoms[0], 1, 1)[1]
        for shape in ((channels,), (channels,), (1,)):
            self.add_parameter(shape, statistic=True)
        uses_batch = not param.use_global_stats if param.HasField("use_global_stats") else self.training
        self.uses_batch_statistics, self.shares_statistics = uses_batch, param.sync
        self.affine = Affine(statistics=self._from_batch if uses_batch else self._stored)
        return bottoms

    def adapt_blobs(self, blobs: Sequence[StoredBlob], path: str) -> Sequence[StoredBlob]:
        self.require(
            len(blobs) != 5,
            f"{path} holds the five-blob BatchNorm of NVIDIA's Caffe, which is not supported; "
            "move its last two blobs to a Scale layer.",
        )
        # NVIDIA's Caffe may store the averages with a weight of 0, which would mean no statistics.
        if len(blobs) != 3 or blobs[2].read().any() or not blobs[1].read().any():
            return blobs
        logs.warning(f"BatchNorm layer '{self.name}' has statistics but a scale factor of 0; taking it as 1.")
        return [*blobs[:2], replace(blobs[2], values=lambda start, stop: np.ones(stop - start, np.float32))]

    def _from_batch(self, t: Trace, x: Tensor) -> Statistics:
        param = self.spec.batch_norm_param
        statistics = batch_statistics(t, x, param.eps, param.sync)
        if not t.moves_statistics:
            return statistics
        mean_sum, variance_sum, weight = (parameter.data for parameter in self.parameters)
        t.kernel(
            "track_statistics",
            x.shape[1],
            mean=statistics.mean,
            variance=statistics.variance,
            running_mean=mean_sum,
            running_variance=variance_sum,
            weight=weight,
            decay=param.moving_average_fraction,
            mean_gain=1,
            variance_gain=statistics.samples / max(statistics.samples - 1, 1),
        )
        return statistics

    def _stored(self, t: Trace, x: Tensor) -> Statistics:
        mean_sum, variance_sum, weight = (parameter.data for parameter in self.parameters)
        mean, variance = t.like(mean_sum), t.like(variance_sum)
        sums = {"mean_sum": mean_sum, "variance_sum": variance_sum, "weight": weight}
        t.kernel("stored_statistics", x.shape[1], mean=mean, variance=variance, **sums)
        return Statistics(mean, variance, self.spec.batch_norm_param.eps)
