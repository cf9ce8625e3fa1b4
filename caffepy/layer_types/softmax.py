"""Softmax, its cross-entropy loss, and accuracy."""

from math import prod

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.labels import check_labels, class_axis, ignored_label, loss_share, normalization
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


def _softmax(t: Trace, scores: Tensor) -> Tensor:
    probabilities = t.like(scores)
    t.kernel("softmax_forward", scores.shape, x=scores, y=probabilities)
    return probabilities


def _softmax_backward(t: Trace, probabilities: Tensor, dy: Tensor) -> Tensor:
    dx = t.like(dy)
    t.kernel("softmax_backward", dy.shape, y=probabilities, dy=dy, dx=dx)
    return dx


def sharpness(layer: Layer) -> float:
    """What the layer multiplies its logits by: the inverse of the temperature."""
    temperature = layer.spec.softmax_param.temprature
    layer.require(temperature > 0, f"temprature must be positive, not {temperature:g}")
    return 1 / temperature


@register("Softmax")
class Softmax(Layer):
    """exp(x) over its sum along `axis`."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.along = self.axis(self.spec.softmax_param.axis, bottoms[0])
        self.sharpness = sharpness(self)
        return bottoms

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.probabilities = _softmax(t, t.scale(t.rows(bottoms[0], self.along), self.sharpness))
        return [t.from_rows(self.probabilities, bottoms[0].shape, self.along)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        dx = _softmax_backward(t, self.probabilities, t.rows(b.dy, self.along))
        return [t.from_rows(t.scale(dx, self.sharpness), b.x.shape, self.along)]


@register("SoftmaxWithLoss")
class SoftmaxWithLoss(Layer):
    """The cross-entropy of softmax(scores) and the labels. A second top holds the probabilities."""

    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    is_loss = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.along = class_axis(self, self.spec.softmax_param.axis, *bottoms)
        self.sharpness = sharpness(self)
        return [(), bottoms[0]][: max(len(self.spec.top), 1)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, shape = self.spec.loss_param, bottoms[0].shape
        x = t.scale(t.rows(bottoms[0], self.along), self.sharpness)
        rows, classes = x.shape
        labels = check_labels(t, self, bottoms[1], classes, ignored_label(param))
        self.operands = {"x": x, "labels": labels.classes, "log_total": t.empty((rows,), t.real)}
        losses = t.empty((rows,), t.real)
        t.kernel("softmax_loss_forward", x.shape, losses=losses, **self.operands)
        self.share = loss_share(t, normalization(param), prod(shape[: self.along]), rows, labels.counted)
        loss = t.multiply(t.sum(losses), self.share)
        return [loss, t.from_rows(_softmax(t, x), shape, self.along)] if len(self.spec.top) == 2 else [loss]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        x, terms = self.operands["x"], []
        if len(b.tops) == 2 and (dprobabilities := b.gradients[1]):
            probabilities = t.rows(b.tops[1], self.along)
            terms.append(_softmax_backward(t, probabilities, t.rows(dprobabilities, self.along)))
        if b.gradients[0]:
            weight = t.multiply(b.dy, self.share)
            terms.append(t.like(x, reuse=True))
            t.kernel("softmax_loss_backward", x.shape, weight=weight, dx=terms[-1], **self.operands)
        dx = t.add(*terms) if len(terms) == 2 else terms[0]
        return [t.from_rows(t.scale(dx, self.sharpness), b.x.shape, self.along)]


@register("Accuracy")
class Accuracy(Layer):
    """The share of labels among the top_k scores. A second top holds each class's recall."""

    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.accuracy_param
        self.along = class_axis(self, param.axis, *bottoms)
        classes = bottoms[0][self.along]
        self.require(param.top_k <= classes, f"top_k is {param.top_k}, but there are only {classes} classes")
        return [(), (classes,)][: len(self.spec.top)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.spec.accuracy_param, t.rows(bottoms[0], self.along)
        rows, classes = x.shape
        labels, hits = (
            check_labels(t, self, bottoms[1], classes, ignored_label(param)),
            t.empty((rows,), t.real),
        )
        sign = -1 if param.min_is_better else 1
        t.kernel("top_k_hits", x.shape, x=x, labels=labels.classes, hits=hits, k=param.top_k, sign=sign)
        accuracy = t.multiply(t.sum(hits), loss_share(t, pb.LossParameter.VALID, rows, rows, labels.counted))
        if len(self.spec.top) == 1:
            return [accuracy]
        tallies, recall = t.empty((2, classes), t.real), t.empty((classes,), t.real)
        t.kernel("tally_classes", classes, labels=labels.classes, hits=hits, tallies=tallies, samples=rows)
        tallies = t.all_reduce(tallies) if t.replicas > 1 else tallies
        t.kernel("class_recall", classes, tallies=tallies, recall=recall)
        return [accuracy, recall]
