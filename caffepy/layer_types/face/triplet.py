"""The triplet loss, with its triplets mined in the batch."""

from math import prod

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.broadcasting import scale_each_row
from caffepy.layer_types.labels import check_labels, ignored_label, loss_share, require_labels
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import UnitRows
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

_ANY_CLASS = 2**31 - 1


@register("OnlineTripletLoss")
class OnlineTripletLoss(Layer):
    """The mean of max(0, d(anchor, positive) - d(anchor, negative) + margin), mined over all ranks."""

    bottom_count = 2
    label_bottoms = (1,)
    is_loss = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = bottoms[0]
        self.require(shape, "the features need a row for each sample")
        require_labels(self, shape[0], *bottoms)
        self.matrix_shape = (shape[0], prod(shape[1:]))
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = (
            self.spec.online_triplet_loss_param,
            t.cast(t.reshape(bottoms[0], self.matrix_shape), t.real),
        )
        labels = check_labels(t, self, bottoms[1], _ANY_CLASS, ignored_label(self.spec.loss_param)).classes
        self.unit = UnitRows.of(t, x) if param.normalize else None
        self.anchors = anchors = self.unit.values if self.unit else x
        self.batch, labels = (t.all_gather(each) if t.replicas > 1 else each for each in (anchors, labels))
        products, count = t.gemm(anchors, self.batch.T), anchors.shape[0]
        self.slopes, losses, triplets = t.like(products), t.empty((count,), t.real), t.empty((count,), t.real)
        t.kernel(
            "mine_triplets",
            products.shape,
            products=products,
            lengths=t.sum_rows(self.batch, self.batch),
            labels=labels,
            slopes=self.slopes,
            losses=losses,
            triplets=triplets,
            first_anchor=t.first_index(count),
            semi_hard=param.mining == pb.OnlineTripletLossParameter.SEMI_HARD,
            margin=param.margin,
        )
        self.share = loss_share(t, pb.LossParameter.VALID, count, count, triplets)
        return [t.multiply(t.sum(losses), self.share)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        weight = t.standard(t.multiply(b.dy, self.share).broadcast(self.slopes.shape[:1]))
        slopes = scale_each_row(t, self.slopes, weight)
        as_partner = scale_each_row(t, self.batch, t.sum_columns(slopes, scale=2))
        as_partner = t.gemm(slopes.T, self.anchors, alpha=-2, addend=as_partner)
        as_partner = t.reduce_scatter(as_partner) if t.replicas > 1 else as_partner
        # An anchor's slopes add up to zero, so its own position drops out.
        dx = t.gemm(slopes, self.batch, alpha=-2, addend=as_partner)
        return [t.reshape(self.unit.backward(t, dx) if self.unit else dx, b.x.shape)]
