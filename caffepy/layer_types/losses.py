"""Caffe's losses other than SoftmaxWithLoss. All compute in the widest float type."""

from math import prod
from typing import Any, ClassVar

from caffepy.errors import UserError
from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.broadcasting import scale_each_row
from caffepy.layer_types.indexing import take_rows
from caffepy.layer_types.labels import check_labels, class_axis, ignored_label, loss_share, normalization
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb
from caffepy.weights import read_blob


class _Loss(Layer):
    """The sum of some terms, times a share. One kernel of losses.h gives the terms and their gradient."""

    bottom_count: ClassVar[int | range] = 2
    is_loss = True
    keeps_types = True
    kernel: ClassVar[str]
    share: Tensor

    def require_alike(self, first: Shape, second: Shape) -> None:
        alike = first and first[:1] == second[:1] and prod(first) == prod(second)
        self.require(alike, f"the bottoms need equal batch sizes and counts, but are {first} and {second}")

    def require_one_label_each(self, scores: Shape, labels: Shape) -> None:
        self.require(
            scores[:1] == (prod(labels),),
            f"a bottom of shape {scores} needs one label a sample, not {labels}",
        )

    def per_sample(self, t: Trace, samples: int) -> Tensor:
        return loss_share(t, pb.LossParameter.BATCH_SIZE, samples, samples, None)

    def terms(self, t: Trace, extent: int | Shape, y: Tensor, **operands: Any) -> Tensor:
        self._extent, self._operands = extent, operands
        t.kernel(self.kernel, extent, y=y, **operands)
        return y

    def gradient(self, t: Trace, b: Backward, dx: Tensor) -> Tensor:
        t.kernel(self.kernel, self._extent, y=dx, weight=t.multiply(b.dy, self.share), **self._operands)
        return dx


def _as_real(t: Trace, x: Tensor, shape: Shape) -> Tensor:
    return t.reshape(t.cast(x, t.real), shape)


def _samples(t: Trace, x: Tensor) -> Tensor:
    return _as_real(t, x, (x.shape[0], prod(x.shape[1:])))


def _to_both(t: Trace, b: Backward, of_first: Tensor) -> list[Tensor | None]:
    """The bottoms' gradients, for a loss that depends on their difference."""
    of_second = t.reshape(t.scale(of_first, -1), b.bottoms[1].shape) if b.wanted[1] else None
    return [t.reshape(of_first, b.x.shape), of_second]


@register("EuclideanLoss")
class EuclideanLoss(_Loss):
    """Half the squared distance between the bottoms, averaged over the batch."""

    kernel = "times_loss_weight"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_alike(*bottoms)
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, target = (_as_real(t, blob, bottoms[0].shape) for blob in bottoms)
        self.difference = t.combine(1, x, -1, target)
        self.share = self.per_sample(t, x.shape[0])
        return [t.multiply(t.sum(self.difference, self.difference, 0.5), self.share)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        dx = t.like(self.difference, reuse=True)
        t.kernel(self.kernel, dx.size, x=self.difference, weight=t.multiply(b.dy, self.share), y=dx)
        return _to_both(t, b, dx)


@register("ContrastiveLoss")
class ContrastiveLoss(_Loss):
    """Draws together the pairs that the third bottom marks as similar, and pushes others `margin` apart."""

    bottom_count = 3
    label_bottoms = (2,)
    kernel = "contrastive_terms"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_alike(*bottoms[:2])
        self.require_one_label_each(bottoms[0], bottoms[2])
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, (first, second, similar) = self.spec.contrastive_loss_param, bottoms
        self.difference = t.combine(1, _samples(t, first), -1, _samples(t, second))
        squares = t.sum_rows(self.difference, self.difference)
        constants = {"margin": param.margin, "legacy": param.legacy_version}
        terms = self.terms(t, squares.size, t.like(squares), x=squares, similar=similar, **constants)
        self.share = self.per_sample(t, squares.size)
        return [t.multiply(t.sum(terms), self.share)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        factors = self.gradient(t, b, t.empty(b.x.shape[:1], t.real))
        return _to_both(t, b, scale_each_row(t, self.difference, factors))


@register("HingeLoss")
class HingeLoss(_Loss):
    """The one-versus-all hinge loss, plain (L1) or squared (L2), averaged over the batch."""

    label_bottoms = (1,)
    kernel = "hinge_terms"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_one_label_each(*bottoms)
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.x = x = _samples(t, bottoms[0])
        labels = check_labels(t, self, bottoms[1], x.shape[1]).classes
        squared = self.spec.hinge_loss_param.norm == pb.HingeLossParameter.L2
        terms = self.terms(t, x.shape, t.like(x), x=x, labels=labels, squared=squared)
        self.share = self.per_sample(t, x.shape[0])
        return [t.multiply(t.sum(terms), self.share)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [self.gradient(t, b, t.like(self.x, reuse=True)).view(*b.x.shape)]


@register("MultinomialLogisticLoss")
class MultinomialLogisticLoss(_Loss):
    """Minus the logarithm of each label's probability, averaged over the batch."""

    label_bottoms = (1,)
    kernel = "log_likelihood_terms"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_one_label_each(*bottoms)
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = _samples(t, bottoms[0])
        samples, classes = x.shape
        labels = check_labels(t, self, bottoms[1], classes).classes
        terms = self.terms(t, samples, t.full((samples,), 0, t.real), x=x, labels=labels, classes=classes)
        self.share = self.per_sample(t, samples)
        return [t.multiply(t.sum(terms), self.share)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [self.gradient(t, b, t.full((b.x.size,), 0, t.real)).view(*b.x.shape)]


@register("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(_Loss):
    """The cross-entropy of sigmoid(scores) and targets between 0 and 1, which take no gradient."""

    kernel = "logistic_terms"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require_alike(*bottoms)
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, shape = self.spec.loss_param, bottoms[0].shape
        self.x, targets = (_as_real(t, blob, shape) for blob in bottoms)
        ignored = ignored_label(param)
        counted = None if ignored is None else t.like(targets)
        ignoring = {"ignores": ignored is not None, "ignored": ignored, "counted": counted}
        terms = self.terms(t, targets.size, t.like(targets), x=self.x, targets=targets, **ignoring)
        mode = normalization(param, pb.LossParameter.BATCH_SIZE)
        self.share = loss_share(t, mode, shape[0], targets.size, counted)
        self._operands["counted"] = None
        return [t.multiply(t.sum(terms), self.share)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [self.gradient(t, b, t.like(self.x, reuse=True))]


@register("InfogainLoss")
class InfogainLoss(_Loss):
    """The cross-entropy of softmax(scores) and the label's row of a matrix, from `source` or a third bottom.

    A second top holds the probabilities."""

    bottom_count = range(2, 4)
    top_count = range(1, 3)
    label_bottoms = (1,)
    kernel = "infogain_terms"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.infogain_loss_param
        self.along = class_axis(self, param.axis, *bottoms[:2])
        classes = bottoms[0][self.along]
        if len(bottoms) == 2:
            self.require(param.source, "set source in infogain_loss_param, or give the matrix as a bottom")
            try:
                self.matrix = read_blob(param.source)
            except UserError as error:
                raise self.error(str(error)) from None
        shape = bottoms[2] if len(bottoms) == 3 else self.matrix.shape
        self.require(
            prod(shape) == classes**2, f"{classes} classes need a square matrix of them, not {shape}"
        )
        return [(), bottoms[0]][: max(len(self.spec.top), 1)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, shape = self.spec.loss_param, bottoms[0].shape
        scores = t.rows(t.cast(bottoms[0], t.real), self.along)
        rows, classes = scores.shape
        self.probabilities = p = t.like(scores)
        t.kernel("softmax_forward", scores.shape, x=scores, y=p)
        labels = check_labels(t, self, bottoms[1], classes, ignored_label(param))
        matrix = bottoms[2] if len(bottoms) == 3 else t.constant(self.matrix.astype(t.real).ravel())
        gains = take_rows(t, _as_real(t, matrix, (classes, classes)), labels.classes)
        terms = self.terms(t, p.shape, t.empty((rows,), t.real), x=p, gains=gains)
        self.share = loss_share(t, normalization(param), prod(shape[: self.along]), rows, labels.counted)
        loss = t.multiply(t.sum(terms), self.share)
        return [loss, t.from_rows(p, shape, self.along)] if len(self.spec.top) == 2 else [loss]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        p = self.probabilities
        parts = [self.gradient(t, b, t.like(p))] if b.gradients[0] else []
        if len(b.tops) == 2 and (dp := b.gradients[1]):
            parts.append(t.like(p))
            t.kernel("softmax_backward", p.shape, y=p, dy=t.rows(dp, self.along), dx=parts[-1])
        return [t.from_rows(t.add(*parts) if len(parts) == 2 else parts[0], b.x.shape, self.along)]
