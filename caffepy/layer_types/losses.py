"""Caffe's losses other than SoftmaxWithLoss. All compute in the widest float type."""

from functools import partial
from math import prod
from typing import Any, ClassVar

from caffepy.layer_types.base import Layer
from caffepy.layer_types.labels import (
    check_labels,
    class_axis,
    ignored_label,
    loss_share,
    normalization,
    total_loss,
)
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import take_rows
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


class _Loss(Layer):
    """The sum of some terms, times a share. One kernel of losses.h gives the terms and their gradient."""

    bottom_count: ClassVar[int | range] = 2
    is_loss = True
    keeps_types = True
    kernel: ClassVar[str]

    def require_alike(self, first: Shape, second: Shape) -> None:
        alike = first and first[:1] == second[:1] and prod(first) == prod(second)
        self.require(alike, f"the bottoms need equal batch sizes and counts, but are {first} and {second}")

    def require_one_label_each(self, scores: Shape, labels: Shape) -> None:
        self.require(
            scores[:1] == (prod(labels),),
            f"a bottom of shape {scores} needs one label a sample, not {labels}",
        )

    def mean(self, t: Trace, extent: int | Shape, terms: Tensor, x: Tensor, **operands: Any) -> Tensor:
        """Has the kernel write the terms, and gives their sum over the number of samples."""
        t.kernel(self.kernel, extent, x=x, y=terms, **operands)
        return total_loss(t, terms, _per_sample(t, x), x, partial(self.gradient, t, extent, x, operands))

    def gradient(
        self, t: Trace, extent: int | Shape, x: Tensor, operands: dict[str, Any], weight: Tensor
    ) -> Tensor:
        dx = self.new_gradient(t, x)
        t.kernel(self.kernel, extent, x=x, y=dx, weight=weight, **operands)
        return dx

    def new_gradient(self, t: Trace, x: Tensor) -> Tensor:
        return t.like(x, reuse=True)


def _per_sample(t: Trace, x: Tensor) -> Tensor:
    return loss_share(t, pb.LossParameter.BATCH_SIZE, x.shape[0], x.shape[0], None)


def _as_real(t: Trace, x: Tensor, shape: Shape) -> Tensor:
    return t.reshape(t.cast(x, t.real), shape)


def _samples(t: Trace, x: Tensor) -> Tensor:
    return _as_real(t, x, (x.shape[0], prod(x.shape[1:])))


@register("EuclideanLoss")
class EuclideanLoss(_Loss):
    """Half the squared distance between the bottoms, averaged over the batch."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_alike(*bottoms)
        if predictor := self.source_of(0):
            self.target_bounds = predictor.bounds
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, target = (_as_real(t, blob, bottoms[0].shape) for blob in bottoms)
        difference, share = t.combine(1, x, -1, target), _per_sample(t, x)
        return [t.multiply(t.sum(difference, difference, 0.5), share)]


@register("ContrastiveLoss")
class ContrastiveLoss(_Loss):
    """Draws together the pairs that the third bottom marks as similar, and pushes others `margin` apart."""

    bottom_count = 3
    label_bottoms = (2,)
    kernel = "contrastive_terms"
    target_bounds = (0, 1)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_alike(*bottoms[:2])
        self.require_one_label_each(bottoms[0], bottoms[2])
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, (first, second, similar) = self.spec.contrastive_loss_param, bottoms
        difference = t.combine(1, _samples(t, first), -1, _samples(t, second))
        squares = t.sum_rows(difference, difference)
        t.derive(squares, (difference, partial(t.scale_rows, difference)))  # The kernel has the factor 2.
        operands = {"similar": similar, "margin": param.margin, "legacy": param.legacy_version}
        return [self.mean(t, squares.size, t.like(squares), squares, **operands)]


@register("HingeLoss")
class HingeLoss(_Loss):
    """The one-versus-all hinge loss, plain (L1) or squared (L2), averaged over the batch."""

    label_bottoms = (1,)
    kernel = "hinge_terms"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_one_label_each(*bottoms)
        self.class_count = prod(bottoms[0][1:])
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = _samples(t, bottoms[0])
        labels = check_labels(t, self, bottoms[1], x.shape[1]).classes
        squared = self.spec.hinge_loss_param.norm == pb.HingeLossParameter.L2
        return [self.mean(t, x.shape, t.like(x), x, labels=labels, squared=squared)]


@register("MultinomialLogisticLoss")
class MultinomialLogisticLoss(_Loss):
    """Minus the logarithm of each label's probability, averaged over the batch."""

    label_bottoms = (1,)
    kernel = "log_likelihood_terms"
    takes = "probabilities"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_one_label_each(*bottoms)
        self.class_count = prod(bottoms[0][1:])
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = _samples(t, bottoms[0])
        samples, classes = x.shape
        labels = check_labels(t, self, bottoms[1], classes).classes
        return [self.mean(t, samples, t.full((samples,), 0, t.real), x, labels=labels, classes=classes)]

    def new_gradient(self, t: Trace, x: Tensor) -> Tensor:
        return t.full(x.shape, 0, t.real)


@register("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(_Loss):
    """The cross-entropy of sigmoid(scores) and targets between 0 and 1, which take no gradient."""

    kernel = "logistic_terms"
    takes = "logits"
    target_bounds = (0, 1)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_alike(*bottoms)
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, shape = self.spec.loss_param, bottoms[0].shape
        x, targets = (_as_real(t, blob, shape) for blob in bottoms)
        ignored = ignored_label(param)
        counted = None if ignored is None else t.like(targets)
        terms = t.like(targets)
        operands = {"targets": targets, "ignores": ignored is not None, "ignored": ignored}
        t.kernel(self.kernel, x.size, x=x, y=terms, counted=counted, **operands)
        mode = normalization(param, pb.LossParameter.BATCH_SIZE)
        share = loss_share(t, mode, shape[0], x.size, counted, (self, 0))
        return [total_loss(t, terms, share, x, partial(self.gradient, t, x.size, x, operands))]


@register("InfogainLoss")
class InfogainLoss(_Loss):
    """The cross-entropy of softmax(scores) and the label's row of a matrix, from `source` or a third bottom.

    A second top holds the probabilities."""

    bottom_count = range(2, 4)
    top_count = range(1, 3)
    label_bottoms = (1,)
    kernel = "infogain_terms"
    takes = "logits"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.infogain_loss_param
        self.along = class_axis(self, param.axis, *bottoms[:2])
        classes = bottoms[0][self.along]
        if len(bottoms) == 2:
            self.require(param.source, "set source in infogain_loss_param, or give the matrix as a bottom")
            with self.explaining():
                self.matrix = self.context.files.blob(param.source)
        shape = bottoms[2] if len(bottoms) == 3 else self.matrix.shape
        self.require(
            prod(shape) == classes**2, f"{classes} classes need a square matrix of them, not {shape}"
        )
        return [(), bottoms[0]][: max(len(self.spec.top), 1)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, shape = self.spec.loss_param, bottoms[0].shape
        scores = t.rows(t.cast(bottoms[0], t.real), self.along)
        rows, classes = scores.shape
        p = t.softmax(scores)
        labels = check_labels(t, self, bottoms[1], classes, ignored_label(param))
        matrix = bottoms[2] if len(bottoms) == 3 else t.constant(self.matrix.astype(t.real).ravel())
        gains = take_rows(t, _as_real(t, matrix, (classes, classes)), labels.classes)
        terms = t.empty((rows,), t.real)
        t.kernel(self.kernel, p.shape, x=p, y=terms, gains=gains)
        share = loss_share(
            t, normalization(param), prod(shape[: self.along]), rows, labels.counted, (self, 0)
        )
        loss = total_loss(t, terms, share, scores, partial(self.gradient, t, p.shape, p, {"gains": gains}))
        return [loss, t.from_rows(p, shape, self.along)] if len(self.spec.top) == 2 else [loss]

    def new_gradient(self, t: Trace, x: Tensor) -> Tensor:
        return t.like(x)
