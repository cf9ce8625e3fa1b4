"""What the margin layers share: changing each sample's true-class entry, and doing so gradually."""

from caffepy.layer_types.base import Layer
from caffepy.program import Tensor, Trace

_PASSES, _ITERATIONS = 1, 2  # places in the job's clock


def replace_targets(t: Trace, scores: Tensor, labels: Tensor, values: Tensor) -> Tensor:
    y = t.like(scores, reuse=True)
    t.kernel("edit_targets", scores.shape, x=scores, labels=labels, values=values, y=y)
    return y


def scale_targets(t: Trace, scores: Tensor, labels: Tensor, factors: Tensor) -> Tensor:
    y = t.like(scores, reuse=True)
    t.kernel("edit_targets", scores.shape, x=scores, labels=labels, factors=factors, y=y)
    return y


def anneal(t: Trace, layer: Layer, start: int, **curve: float) -> Tensor:
    """One value that follows the job's training passes, so that a resumed run goes on where it was."""
    y, hand = t.empty((1,), t.real), _PASSES if layer.training else _ITERATIONS
    t.kernel("anneal", 1, clock=t.job.clock, hand=hand, start=start, y=y, **curve)
    return y
