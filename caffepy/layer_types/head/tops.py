"""The tops that every head has: its loss and, if asked for, its accuracy."""

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.labels import Labels, loss_share, normalization
from caffepy.program import Tensor, Trace
from caffepy.schema import pb


def loss_and_accuracy(
    t: Trace, head: Layer, labels: Labels, total: Tensor, hits: Tensor | None
) -> list[Tensor]:
    """`total` is the sum of this rank's losses, and `hits` has 1 for each of its samples that is right."""
    count = labels.classes.size
    t.saved[head].share = loss_share(
        t, normalization(head.spec.loss_param), count, count, labels.counted, (head, 0)
    )
    tops = [t.multiply(total, t.saved[head].share)]
    if hits and len(head.spec.top) == 2:
        share = loss_share(t, pb.LossParameter.VALID, count, count, labels.counted, (head, 1))
        tops.append(t.multiply(t.sum(hits), share))
    return tops


def gradient_of_total(t: Trace, head: Layer, b: Backward) -> Tensor:
    return t.multiply(b.dy, t.saved[head].share)
