"""The triplet loss, with its triplets mined in the batch."""

from math import prod

from caffepy.layer_types.base import Layer
from caffepy.layer_types.labels import check_labels, ignored_label, loss_share, require_labels, total_loss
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
    is_loss = compares_samples = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = bottoms[0]
        self.require(shape, "the features need a row for each sample")
        require_labels(self, shape[0], *bottoms)
        self.matrix_shape = (shape[0], prod(shape[1:]))
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param = self.spec.online_triplet_loss_param
        x = t.cast(t.reshape(bottoms[0], self.matrix_shape), t.real)
        labels = check_labels(t, self, bottoms[1], _ANY_CLASS, ignored_label(self.spec.loss_param)).classes
        anchors = UnitRows.of(t, x).values if param.normalize else x
        batch, labels = (t.all_gather(each) if t.replicas > 1 else each for each in (anchors, labels))
        products, count = t.gemm(anchors, batch.T), anchors.shape[0]
        slopes, losses, triplets = t.like(products), t.empty((count,), t.real), t.empty((count,), t.real)
        t.kernel(
            "mine_triplets",
            products.shape,
            products=products,
            lengths=t.sum_rows(batch, batch),
            labels=labels,
            slopes=slopes,
            losses=losses,
            triplets=triplets,
            first_anchor=t.first_index(count),
            semi_hard=param.mining == pb.OnlineTripletLossParameter.SEMI_HARD,
            margin=param.margin,
        )

        def gradient(weight: Tensor) -> Tensor:
            weighted = t.scale_rows(slopes, t.standard(weight.broadcast((count,))))
            as_partner = t.scale_rows(batch, t.sum_columns(weighted, scale=2))
            as_partner = t.gemm(weighted.T, anchors, alpha=-2, addend=as_partner)
            as_partner = t.reduce_scatter(as_partner) if t.replicas > 1 else as_partner
            # An anchor's slopes add up to zero, so its own position drops out.
            return t.gemm(weighted, batch, alpha=-2, addend=as_partner)

        share = loss_share(t, pb.LossParameter.VALID, count, count, triplets)
        return [total_loss(t, losses, share, anchors, gradient)]
