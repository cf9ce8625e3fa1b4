"""Margins on a blob of cosines. Each changes only the entry of a sample's true class."""

from enum import IntEnum
from math import prod
from typing import Any

import numpy as np

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.face.targets import anneal, replace_targets, scale_targets
from caffepy.layer_types.labels import check_labels, require_labels
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


class _Kind(IntEnum):  # as in kernels/face.h
    ADD_TO_COSINE = 0
    ADD_TO_ANGLE = 1
    ADD_TO_CLAMPED_ANGLE = 2
    COMBINED = 3


class _CosineMargin(Layer):
    bottom_count = 2
    label_bottoms = (1,)

    def curve(self, t: Trace) -> dict[str, Any] | None:
        """The margin as the kernel's arguments, or None if this phase has none."""
        raise NotImplementedError

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = bottoms[0]
        self.matrix_shape = (shape[0], prod(shape[self.axis(1, shape) :]))
        require_labels(self, shape[0], *bottoms)
        if (source := self.source_of(0)) and source.bounds == (-1, 1):
            self.bounds = source.bounds  # but for the margin
        return [shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if (curve := self.curve(t)) is None:
            return bottoms[:1]
        x = t.reshape(bottoms[0], self.matrix_shape)
        samples, classes = x.shape
        labels = check_labels(t, self, bottoms[1], classes, ignores_negative=True).classes
        values, slopes = t.empty((samples,), t.real), t.empty((samples,), t.real)
        targets = {"labels": labels, "values": values, "slopes": slopes}
        t.kernel("target_margins", samples, x=x, classes=classes, **targets, **curve)
        y = replace_targets(t, x, labels, values)
        t.derive(y, (x, lambda dy: scale_targets(t, dy, labels, slopes)))
        return [t.reshape(y, bottoms[0].shape)]


@register("LabelSpecificAdd")
class LabelSpecificAdd(_CosineMargin):
    """AM-Softmax: adds `bias` to a true-class cosine above -bias, when training. A second top is the bias."""

    top_count = range(1, 3)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        return [*super().setup(bottoms), (1,)][: len(self.spec.top)]

    def curve(self, t: Trace) -> dict[str, Any] | None:
        return {"kind": _Kind.ADD_TO_COSINE, "bias": t.saved[self].bias} if self.training else None

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param = self.spec.label_specific_add_param
        if param.HasField("bias_base"):
            growth = {"base": 1, "gamma": param.bias_gamma, "power": param.bias_power}
            bounds = {"low": param.bias_min, "high": param.bias_max}
            bias = anneal(t, self, param.iteration, shift=param.bias_base - 1, **growth, **bounds)
        else:
            bias = t.constant(np.array([param.bias], t.real))
        t.saved[self].bias = bias
        return [*super().forward(t, bottoms), bias][: len(self.spec.top)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return b.gradients[:1]


@register("CosinAddm")
class CosinAddm(_CosineMargin):
    """cos(angle + m) for the true class, or cos - m sin(m) where that would pass pi, when training."""

    def curve(self, t: Trace) -> dict[str, Any] | None:
        margin = self.spec.cosin_add_m_param.m
        return {"kind": _Kind.ADD_TO_ANGLE, "m1": 1, "m2": margin} if self.training else None


@register("Arcface")
class Arcface(_CosineMargin):
    """CosinAddm on cosines clamped to [-1, 1], in both phases."""

    def curve(self, t: Trace) -> dict[str, Any]:
        return {"kind": _Kind.ADD_TO_CLAMPED_ANGLE, "m1": 1, "m2": self.spec.arcface_param.m}


@register("CombinedMargin")
class CombinedMargin(_CosineMargin):
    """cos(m1 * angle + m2) - m3 for the true class, in both phases."""

    def curve(self, t: Trace) -> dict[str, Any]:
        param = self.spec.combined_margin_param
        return {"kind": _Kind.COMBINED, "m1": param.m1, "m2": param.m2, "m3": param.m3}
