"""The loss between a student's and a teacher's softened probabilities."""

from math import prod

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.distillation.sparse import (
    check_listing,
    is_sparse,
    likeliest,
    spread,
    temperature_of,
)
from caffepy.layer_types.distillation.stored import check_origin
from caffepy.layer_types.labels import check_labels, class_axis, class_loss, ignored_label
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


@register("KnowledgeDistillation")
class KnowledgeDistillation(Layer):
    """KL(teacher || student) at a temperature T, from the teacher's logits or from sparse targets.

    The gradient is that of T^2 times the loss, so that its size hardly depends on T."""

    bottom_count = range(2, 4)
    label_bottoms = (2,)
    is_loss = True
    takes = "logits"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        (student, teacher, *labels), top_k = bottoms, self.spec.knowledge_distillation_param.top_k
        self.along = self.axis(self.spec.softmax_param.axis, student)
        self.temperature, classes = temperature_of(self), student[self.along]
        # A convolution as the classifier gives [N, C, 1, 1], where an InnerProduct gives [N, C].
        is_matrix = self.along == 1 and prod(student[2:]) == 1
        self.is_listed = teacher != student and is_matrix and is_sparse(teacher, student[0])
        is_alike = is_matrix and teacher[:2] == student[:2] and prod(teacher[2:]) == 1
        self.require(
            teacher == student or is_alike or self.is_listed,
            f"the student's logits '{self.spec.bottom[0]}' have shape {student}, and the teacher's "
            f"'{self.spec.bottom[1]}' {teacher}; both need the same classes",
        )
        if self.is_listed:
            self.require(
                top_k in (0, teacher[2]), f"top_k is {top_k}, but the targets list {teacher[2]} classes"
            )
        if self.is_listed or top_k:
            check_listing(self, top_k or teacher[2], classes)
        check_origin(self, 1, prod(student[1:]), self.temperature if self.is_listed else 0)
        self.require(
            bool(labels) == self.spec.loss_param.HasField("ignore_label"),
            "give the labels as a third bottom if ignore_label is set, and only then",
        )
        if labels:
            class_axis(self, self.along, student, labels[0])
        return [()]

    def bottom_type(self, index: int, t: Trace) -> np.dtype | None:
        return t.real if index == 1 else super().bottom_type(index, t)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, x = self.spec.loss_param, t.rows(bottoms[0], self.along)
        rows, classes = x.shape
        counted = (
            check_labels(t, self, bottoms[2], classes, ignored_label(param)).counted if bottoms[2:] else None
        )
        losses, log_total = t.empty((rows,), t.real), t.empty((rows,), t.real)
        q, sharpness = self._targets(t, bottoms[1], classes), 1 / self.temperature
        operands = {"x": x, "q": q, "counted": counted, "log_total": log_total, "sharpness": sharpness}
        t.kernel("divergence_forward", x.shape, losses=losses, **operands)

        def gradient(weight: Tensor) -> Tensor:
            dx, weight = t.like(x, reuse=True), t.scale(weight, self.temperature)
            t.kernel("divergence_backward", x.shape, weight=weight, dx=dx, **operands)
            return dx

        return [class_loss(t, self, bottoms[0].shape[: self.along], losses, counted, x, gradient)]

    def _targets(self, t: Trace, teacher: Tensor, classes: int) -> Tensor:
        if self.is_listed:
            return spread(t, self, teacher, classes, range(classes))
        logits = t.rows(teacher, self.along)
        if top_k := self.spec.knowledge_distillation_param.top_k:
            return spread(t, self, likeliest(t, logits, top_k, 1 / self.temperature), classes, range(classes))
        return t.softmax(t.scale(logits, 1 / self.temperature))
