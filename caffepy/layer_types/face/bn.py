"""The MPI forks' batch normalisation, which has its scale and shift built in."""

from collections.abc import Sequence

from caffepy.layer_types.affine import AffineLayer, batch_statistics
from caffepy.layer_types.affine_parts import Affine, Statistics
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb
from caffepy.weights import StoredBlob


@register("BN")
class BN(AffineLayer):
    """BatchNorm and Scale in one."""

    own_fields = ("bn_param",)

    @classmethod
    def freeze_statistics(cls, spec: pb.LayerParameter) -> None:
        spec.bn_param.frozen = True
        spec.bn_param.ClearField("momentum")  # or it would be reported as unused

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.bn_param, (1, (*bottoms[0], 1, 1)[1])
        scale = self.add_parameter(shape, param.slope_filler)
        shift = self.add_parameter(shape, param.bias_filler)
        self.mean = self.add_parameter(shape, statistic=True)
        self.spread = self.add_parameter(shape, float(param.frozen or param.inverse_std), statistic=True)
        if param.frozen:
            scale.lr_mult = shift.lr_mult = 0
        self.uses_batch_statistics = self.training and not param.frozen
        self.affine = Affine(self._from_batch if self.uses_batch_statistics else self._stored, scale, shift)
        return bottoms

    def adapt_blobs(self, blobs: Sequence[StoredBlob], path: str) -> Sequence[StoredBlob]:
        self.require(
            len(blobs) != 2, f"{path} holds SegNet's BN, of two blobs; for that, set bn_mode in bn_param"
        )
        return blobs

    def _from_batch(self, t: Trace, x: Tensor) -> Statistics:
        param = self.spec.bn_param
        statistics = batch_statistics(t, x, param.eps, sync=self.shares_statistics)
        if not t.moves_statistics:
            return statistics
        t.kernel(
            "track_statistics",
            x.shape[1],
            mean=statistics.mean,
            variance=self._converted(t, statistics.variance, back=False),
            running_mean=self.mean.data,
            running_variance=self.spread.data,
            decay=param.momentum,
            mean_gain=1 - param.momentum,
            variance_gain=1 - param.momentum,
        )
        return statistics

    def _stored(self, t: Trace, x: Tensor) -> Statistics:
        return Statistics(
            self.mean.data, self._converted(t, self.spread.data, back=True), self.spec.bn_param.eps
        )

    def _converted(self, t: Trace, x: Tensor, back: bool) -> Tensor:
        """A variance in the form that the fourth blob holds, or `back`."""
        if not self.spec.bn_param.inverse_std:
            return x
        y = t.like(x)
        t.kernel("invert_variance", x.size, x=x, y=y, back=back, eps=self.spec.bn_param.eps)
        return y


@register("SyncBN")
class SyncBN(BN):
    """A BN that takes its statistics over all ranks."""

    shares_statistics = True
