"""The triplet loss, with its triplets mined in the batch."""

from math import prod

from caffepy.layer_types.base import Layer
from caffepy.layer_types.labels import check_labels, ignored_label, loss_share, require_labels, total_loss
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import UnitRows
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

OWN_FIELDS = ("mining", "normalize")  # which the MPI fork lacks
_ANY_CLASS = 2**31 - 1


@register("OnlineTripletLoss")
class OnlineTripletLoss(Layer):
    """The mean of max(0, d(anchor, positive) - d(anchor, negative) + margin), mined over all ranks."""

    bottom_count = 2
    label_bottoms = (1,)
    is_loss = compares_samples = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        if not any(map(self.spec.online_triplet_loss_param.HasField, OWN_FIELDS)):
            self.inform(
                "this OnlineTripletLoss mines the hardest triplets of unit-length features; for the MPI face "
                "fork's, add loss_type: 1 to online_triplet_loss_param"
            )
        return self.setup_features(bottoms)

    def setup_features(self, bottoms: list[Shape]) -> list[Shape]:
        shape = bottoms[0]
        self.require(shape, "the features need a row for each sample")
        require_labels(self, shape[0], *bottoms)
        self.matrix_shape = (shape[0], prod(shape[1:]))
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param = self.spec.online_triplet_loss_param
        x = t.cast(t.reshape(bottoms[0], self.matrix_shape), t.real)
        labels = check_labels(t, self, bottoms[1], _ANY_CLASS, ignored_label(self.spec.loss_param)).classes
        distances = BatchDistances(t, UnitRows.of(t, x).values if param.normalize else x, labels)
        count, is_semi_hard = x.shape[0], param.mining == param.SEMI_HARD
        losses, triplets = t.empty((count,), t.real), t.empty((count,), t.real)
        distances.mine(
            "mine_triplets", losses=losses, triplets=triplets, semi_hard=is_semi_hard, margin=param.margin
        )
        share = loss_share(t, pb.LossParameter.VALID, count, count, triplets)
        return [total_loss(t, losses, share, distances.anchors, distances.gradient)]


class BatchDistances:
    """The squared distances from this rank's samples, the anchors, to those of the whole batch."""

    def __init__(self, t: Trace, anchors: Tensor, labels: Tensor) -> None:
        self._t, self.anchors = t, anchors
        self._batch, self.labels = (t.all_gather(x) if t.replicas > 1 else x for x in (anchors, labels))

    def mine(self, kernel: str, **arguments: Tensor | float) -> None:
        """Calls a kernel of metric.h, which gives the slope of each anchor's loss by each distance."""
        t, batch = self._t, self._batch
        products, first_anchor = t.gemm(self.anchors, batch.T), t.first_index(self.anchors.shape[0])
        self._slopes = t.like(products)
        operands = {"products": products, "lengths": t.sum_rows(batch, batch), "labels": self.labels}
        t.kernel(
            kernel, products.shape, slopes=self._slopes, first_anchor=first_anchor, **operands, **arguments
        )

    def gradient(self, weight: Tensor) -> Tensor:
        """That of the anchors, if the loss of each has this weight."""
        t, anchors, batch = self._t, self.anchors, self._batch
        weighted = t.scale_rows(self._slopes, t.standard(weight.broadcast(anchors.shape[:1])))
        as_partner = t.scale_rows(batch, t.sum_columns(weighted, scale=2))
        as_partner = t.gemm(weighted.T, anchors, alpha=-2, addend=as_partner)
        as_partner = t.reduce_scatter(as_partner) if t.replicas > 1 else as_partner
        # An anchor's slopes add up to zero, so its own position drops out.
        return t.gemm(weighted, batch, alpha=-2, addend=as_partner)
