"""Softmax, its cross-entropy loss, and accuracy."""

from collections.abc import Iterator

from caffepy.layer_types.base import Layer
from caffepy.layer_types.forks.class_weights import class_weights, weights_of
from caffepy.layer_types.labels import (
    check_labels,
    class_axis,
    class_loss,
    ignored_label,
    loss_share,
    note_count,
)
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


def sharpness(layer: Layer) -> float:
    """What the layer multiplies its logits by: the inverse of the temperature."""
    temperature = layer.spec.softmax_param.temprature
    layer.require(temperature > 0, f"temprature must be positive, not {temperature:g}")
    return 1 / temperature


@register("Softmax")
class Softmax(Layer):
    """exp(x) over its sum along `axis`."""

    keeps_layouts = True
    gives = "probabilities"
    bounds = (0, 1)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.along = self.axis(self.spec.softmax_param.axis, bottoms[0])
        self.sharpness = sharpness(self)
        return bottoms

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        if bottoms[0][self.along] == 1:
            yield f"axis {self.along} has size 1, so it always gives 1; choose another axis, or use a Sigmoid"
        elif self.along == 0 and len(bottoms[0]) == 2:
            yield "axis 0 runs over the samples of a batch; for their classes, choose axis 1"

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [t.softmax(t.scale(bottoms[0], self.sharpness), self.along)]


@register("SoftmaxWithLoss")
class SoftmaxWithLoss(Layer):
    """The cross-entropy of softmax(scores) and the labels. A second top holds the probabilities."""

    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    is_loss = True
    takes = "logits"
    weighs_classes = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.along = class_axis(self, self.spec.softmax_param.axis, *bottoms)
        self.class_weights = class_weights(self)
        self.sharpness = sharpness(self)
        return [(), bottoms[0]][: max(len(self.spec.top), 1)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, shape = self.spec.loss_param, bottoms[0].shape
        x = t.scale(t.rows(bottoms[0], self.along), self.sharpness)
        rows, classes = x.shape
        labels = check_labels(t, self, bottoms[1], classes, ignored_label(param))
        operands = {"x": x, "labels": labels.classes, "log_total": t.empty((rows,), t.real)}
        losses = t.empty((rows,), t.real)
        t.kernel("softmax_loss_forward", x.shape, losses=losses, **operands)
        factors = None if self.class_weights is None else weights_of(t, self.class_weights, labels)
        losses = t.multiply(losses, factors) if factors else losses

        def gradient(weight: Tensor) -> Tensor:
            dx = t.like(x, reuse=True)
            t.kernel("softmax_loss_backward", x.shape, weight=weight, dx=dx, **operands)
            return t.scale_rows(dx, factors) if factors else dx

        loss = class_loss(t, self, shape[: self.along], losses, labels.counted, x, gradient)
        return [loss, t.from_rows(t.softmax(x), shape, self.along)] if len(self.spec.top) == 2 else [loss]


@register("Accuracy")
class Accuracy(Layer):
    """The share of labels among the top_k scores. A second top holds each class's recall."""

    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    differentiable = False

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.accuracy_param
        self.along = class_axis(self, param.axis, *bottoms)
        classes = bottoms[0][self.along]
        self.require(param.top_k <= classes, f"top_k is {param.top_k}, but there are only {classes} classes")
        return [(), (classes,)][: len(self.spec.top)]

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        if self.spec.accuracy_param.top_k == self.class_count:
            problem = f"top_k takes in all {self.class_count} class(es), so every sample is a hit"
            yield f"{problem}; lower top_k, or give it a score for each class"

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.spec.accuracy_param, t.rows(bottoms[0], self.along)
        rows, classes = x.shape
        labels, hits = (
            check_labels(t, self, bottoms[1], classes, ignored_label(param)),
            t.empty((rows,), t.real),
        )
        sign = -1 if param.min_is_better else 1
        t.kernel("top_k_hits", x.shape, x=x, labels=labels.classes, hits=hits, k=param.top_k, sign=sign)
        share = loss_share(t, pb.LossParameter.VALID, rows, rows, labels.counted, (self, 0))
        accuracy = t.multiply(t.sum(hits), share)
        if len(self.spec.top) == 1:
            return [accuracy]
        tallies, recall = t.empty((2, classes), t.real), t.empty((classes,), t.real)
        t.kernel("tally_classes", classes, labels=labels.classes, hits=hits, tallies=tallies, samples=rows)
        note_count(t, self, 1, tallies.narrow(0, 1, 1).view(classes))
        tallies = t.all_reduce(tallies) if t.replicas > 1 else tallies
        t.kernel("class_recall", classes, tallies=tallies, recall=recall)
        return [accuracy, recall]
