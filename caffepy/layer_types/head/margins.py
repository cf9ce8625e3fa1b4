"""The kinds of margin_param. Their arithmetic is in kernels/head_margins.h."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, isfinite, pi, prod
from typing import Any, ClassVar

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.head.columns import label_columns
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.rows import EPSILON, UnitRows
from caffepy.program import Tensor, Trace
from caffepy.schema import pb
from caffepy.weights import StoredBlob

_COMMON_FIELDS = ("kind", "scale", "m2", "sub_centers", "interclass_threshold")


@dataclass(frozen=True)
class Batch:
    """The samples that a shard sees."""

    features: UnitRows
    labels: Tensor
    sharding: Sharding


@dataclass(frozen=True)
class MarginArguments:
    """What the kernels are told in one pass. Empty, they apply no margin."""

    true: dict[str, Any] = field(default_factory=dict)  # of TrueMargin
    wrong: dict[str, Any] = field(default_factory=dict)  # of WrongLogits
    learned_lengths: Tensor | None = None  # if the loss has a gradient by length: 1 for the samples that do


class Margin:
    """cos(m1 * angle + m2) - m3, and what all kinds share. Running values are blobs after the weights."""

    fields: ClassVar[tuple[str, ...]] = ("m1", "m3", "straight_through")
    usual_m2: ClassVar[float] = 0
    first_running_values: ClassVar[tuple[float, ...]] = ()

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self.param = param = layer.spec.margin_param
        self._m2 = param.m2 if param.HasField("m2") else self.usual_m2
        self._check()
        self._running = [
            layer.add_parameter((1,), value, statistic=True) for value in self.first_running_values
        ]

    def arguments(self, t: Trace, batch: Batch) -> MarginArguments:
        """Also moves the running values, which a pass does before it uses them."""
        param = self.param
        true = {name: getattr(param, name) for name in ("kind", "scale", *Margin.fields)} | {"m2": self._m2}
        wrong = {"scale": param.scale, "filter_above": param.scale * param.interclass_threshold}
        own = self._own_arguments(t, batch)
        return MarginArguments(true | own.true, wrong | own.wrong, own.learned_lengths)

    def adapt_blobs(self, blobs: Sequence[StoredBlob]) -> Sequence[StoredBlob]:
        """Weights that were trained under another kind of margin come with this kind's first values."""
        weights = without_running_values(blobs)
        if weights and self.param.sub_centers > 1:
            self._check_stored_centers(weights[0])
        if len(weights) != 1 or len(blobs) == 1 + len(self._running):
            return blobs
        return [*weights, *map(_single_value, self.first_running_values)]

    def _check_stored_centers(self, stored: StoredBlob) -> None:
        """A file does not say how many rows a class had, and a wrong guess gives them to other classes."""
        layer, centers = self._layer, self.param.sub_centers
        all_rows, width = layer.parameters[0].shape
        rows = prod(stored.shape) // width
        remedy = f'put skip_weights: "{layer.name}" in the solver'
        layer.require(
            rows % centers == 0,
            f"its {rows:,} stored rows are not {centers} for each class; set the sub_centers that they "
            f"were trained with, or {remedy}",
        )
        if rows * centers == all_rows:
            layer.warn(
                f"its {rows:,} stored rows are read as {rows // centers:,} classes with {centers} "
                f"sub-centres. If they were trained without sub-centres, {remedy}"
            )

    def _own_arguments(self, t: Trace, batch: Batch) -> MarginArguments:
        return MarginArguments()

    def _check(self) -> None:
        param, require = self.param, self._layer.require
        kind = pb.MarginParameter.Kind.Name(param.kind)
        for given, _ in param.ListFields():
            is_read = given.name in _COMMON_FIELDS + self.fields
            require(is_read, f"margin_param of kind {kind} has no use for {given.name}; remove it")
        require(param.scale > 0 and param.m1 > 0, "margin_param needs scale and m1 above 0")
        for name in ("scale", "m1", "m2", "m3"):
            require(isfinite(getattr(param, name)), f"margin_param's {name} must be a finite number")
        self._require_within("interclass_threshold", 0, 1)
        self._require_within("running_rate", 0, 1)
        if param.kind != pb.MarginParameter.COMBINED:
            self._require_within("m2", 0, pi / 2)

    def _require_within(self, name: str, low: float, high: float = inf) -> None:
        value = getattr(self.param, name)
        span = f"from {low:g} to {high:g}" if high < inf else f"a finite number of {low:g} or more"
        self._layer.require(
            low <= value <= high and value < inf, f"margin_param's {name} must be {span}, not {value:g}"
        )

    def _move_running_values(self, t: Trace, batch: Batch, values: Tensor) -> None:
        if not (self._layer.training and t.moves_statistics):
            return
        values, labels = (batch.sharding.whole_batch(t, each) for each in (values, batch.labels))
        running = dict(zip(("mean", "deviation"), (each.data for each in self._running), strict=False))
        rate = self.param.running_rate
        t.kernel("move_running_values", (1, values.size), values=values, labels=labels, rate=rate, **running)


class AdaFace(Margin):
    """The margin follows a feature's length, measured against the running mean and deviation of lengths."""

    fields = ("straight_through", "running_rate", "quality_gain")
    usual_m2 = 0.4
    first_running_values = (20, 100)

    def _check(self) -> None:
        super()._check()
        self._require_within("quality_gain", 0)

    def _own_arguments(self, t: Trace, batch: Batch) -> MarginArguments:
        lengths = _bounded_lengths(t, batch, 0.001, 100)
        self._move_running_values(t, batch, lengths)
        mean, deviation = (each.data for each in self._running)
        true = {
            "lengths": lengths,
            "length_mean": mean,
            "length_deviation": deviation,
            "quality_gain": self.param.quality_gain,
        }
        if self.param.straight_through:  # The clamps are there for the sake of the true gradient.
            return MarginArguments(true)
        eps = 0.001
        return MarginArguments(true | {"clamp_eps": eps}, {"bound": self.param.scale * (1 - eps)})


class CurricularFace(Margin):
    """Wrong classes that beat the true one weigh more as the running mean of the true cosines grows."""

    fields = ("running_rate",)
    usual_m2 = 0.5
    first_running_values = (0,)

    def _own_arguments(self, t: Trace, batch: Batch) -> MarginArguments:
        cosines = self._true_cosines(t, batch)
        self._move_running_values(t, batch, cosines)
        hard_above, scale = t.like(cosines), self.param.scale
        t.kernel(
            "hard_thresholds", cosines.size, cosines=cosines, hard_above=hard_above, scale=scale, m2=self._m2
        )
        return MarginArguments(wrong={"hard_above": hard_above, "progress": self._running[0].data})

    def _true_cosines(self, t: Trace, batch: Batch) -> Tensor:
        """They are needed before the first tile, so they cannot come from the logits."""
        x, cosines = batch.features.values, t.empty(batch.labels.shape, t.real)
        t.kernel(
            "true_cosines",
            x.shape,
            x=x,
            w=self._layer.parameters[0].data,
            classes=label_columns(t, batch.sharding, batch.labels),
            cosines=cosines,
            sub_centers=self.param.sub_centers,
            eps=EPSILON,
        )
        return t.all_reduce(cosines) if batch.sharding.shards > 1 else cosines


class MagFace(Margin):
    """The margin grows with a feature's length, and a second term of the loss favours long features."""

    fields = ("min_length", "max_length", "max_margin", "length_weight")
    usual_m2 = 0.45

    def _check(self) -> None:
        super()._check()
        self._require_within("max_margin", 0, pi / 2)
        self._require_within("length_weight", 0)
        is_ordered = 0 < self.param.min_length < self.param.max_length < inf
        self._layer.require(is_ordered, "margin_param needs min_length above 0, and max_length above that")

    def _own_arguments(self, t: Trace, batch: Batch) -> MarginArguments:
        param, is_inside = self.param, t.empty(batch.labels.shape, t.real)
        lengths = _bounded_lengths(t, batch, param.min_length, param.max_length, is_inside)
        true = {name: getattr(param, name) for name in self.fields} | {"lengths": lengths}
        return MarginArguments(true, learned_lengths=is_inside)


KINDS = {
    pb.MarginParameter.COMBINED: Margin,
    pb.MarginParameter.ADAFACE: AdaFace,
    pb.MarginParameter.CURRICULAR: CurricularFace,
    pb.MarginParameter.MAGFACE: MagFace,
}


def without_running_values(blobs: Sequence[StoredBlob]) -> list[StoredBlob]:
    """Of the stored blobs of a head with a margin."""
    return [blob for blob in blobs if blob.position == 0 or not blob.fits((1,))]


def _bounded_lengths(
    t: Trace, batch: Batch, low: float, high: float, is_inside: Tensor | None = None
) -> Tensor:
    inverse = batch.features.inverse_length
    lengths = t.like(inverse)
    results = {"lengths": lengths, "is_inside": is_inside}
    t.kernel("bounded_lengths", lengths.size, inverse_length=inverse, low=low, high=high, **results)
    return lengths


def _single_value(value: float) -> StoredBlob:
    return StoredBlob((1,), lambda start, stop: np.full(stop - start, value, np.float32))
