"""The MPI forks' sums: of bottoms with learned weights, and along one axis."""

from itertools import accumulate, pairwise

from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.broadcasting import Alignment
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


@register("WeightenEltwise")
class WeightenEltwise(Layer):
    """The sum of bottoms of one shape, each times a learned weight that starts at 1.

    As in the fork, the weights' gradient is the true one divided by the batch size."""

    bottom_count = range(2, MANY)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.eltwise_param
        self.require(
            param.operation == param.SUM, "only SUM has weights; for PROD or MAX, use an Eltwise layer"
        )
        self.require(len(set(bottoms)) == 1, f"all bottoms must have one shape, not {bottoms}")
        self.weights = self.add_parameter((len(bottoms), 1, 1, 1), 1.0)
        return bottoms[:1]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        stored, shape = self.weights.data.view(-1), bottoms[0].shape
        samples = max(shape[0] * t.replicas, 1) if shape else 1
        with t.taping(None):
            weights = t.copy(stored, t.like(stored))
        t.derive(weights, (stored, lambda gradient: t.scale(gradient, 1 / samples)))
        whole, total = Alignment(shape, 0, 0), None
        for index, x in enumerate(bottoms):
            total = whole.apply(t, whole.matrix(t, x), weights.narrow(0, index, 1), addend=total)
        assert total
        return [whole.blob(t, total, bottoms[0])]


@register("BatchReduction")
class BatchReduction(Layer):
    """The sum or mean along one axis, or along each of several runs of it."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.batch_reduction_param, bottoms[0]
        reduction, levels = param.reduction_param, list(param.level)
        self.require(
            reduction.operation in (reduction.SUM, reduction.MEAN),
            "the operation is SUM or MEAN; for ASUM or SUMSQ, put an AbsVal or Power layer before a SUM",
        )
        self.along = axis = self.axis(reduction.axis, shape)
        self.runs = runs_of(param, shape[axis])
        self.require(
            min(levels, default=1) > 0 and self.runs[-1].stop == shape[axis],
            f"the levels must be above 0 and their squares add up to {shape[axis]}, the length of "
            f"axis {axis}, but they are {levels}",
        )
        kept = [len(levels)] if _keeps_axis(param) else []
        self.top_shape = (*shape[:axis], *kept, *shape[axis + 1 :])
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        reduction, x, axis = self.spec.batch_reduction_param.reduction_param, bottoms[0], self.along
        y = t.empty((*x.shape[:axis], len(self.runs), *x.shape[axis + 1 :]), row_major=True)
        for index, run in enumerate(self.runs):
            terms, entry = t.rows(x.narrow(axis, run.start, len(run)), axis), y.select(axis, index)
            factor = 1 / max(len(run), 1) if reduction.operation == reduction.MEAN else 1
            t.copy(t.sum_rows(terms, scale=factor).view(*entry.shape), entry)
        return [y.view(*self.top_shape)]


def runs_of(param: pb.BatchReductionParameter, length: int) -> list[range]:
    """The parts of an axis of this length that become one entry each."""
    sizes = [level**2 for level in param.level] if _keeps_axis(param) else [length]
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _keeps_axis(param: pb.BatchReductionParameter) -> bool:
    return list(param.level) not in ([], [1])
