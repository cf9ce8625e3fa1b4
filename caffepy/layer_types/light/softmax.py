"""P(class) = P(row | x) P(column | x, row), which takes about 3 sqrt(classes) vectors of weights."""

from dataclasses import dataclass
from functools import partial
from math import isqrt, prod
from typing import ClassVar

import numpy as np

from caffepy import logs
from caffepy.layer_types.base import Layer, Meaning
from caffepy.layer_types.distillation.sparse import MOST_LISTED_CLASSES, likeliest
from caffepy.layer_types.head.tops import loss_and_accuracy
from caffepy.layer_types.labels import check_labels, ignored_label, require_labels
from caffepy.layer_types.light.reallocation import reallocate
from caffepy.layer_types.light.tally import Tally
from caffepy.layer_types.parameters import Parameter
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import take_rows
from caffepy.program import Program, Shape, Tensor, Trace, dtypes
from caffepy.program.ops import AllReduce
from caffepy.runtime import Runtime
from caffepy.schema import pb

_MOST_CANDIDATES = 16  # a reallocation's time grows with their square


@dataclass(frozen=True)
class _Axis:
    """The classifier of the rows, or that of the columns."""

    weights: Parameter
    bias: Parameter

    def logits(self, t: Trace, x: Tensor) -> Tensor:
        w = t.cast(self.weights.data, t.storage)
        return t.gemm(t.cast(x, t.storage), w.T, bias=self.bias.data, dtype=t.real)


class _Choice:
    """The cross-entropy along one axis."""

    def __init__(self, t: Trace, logits: Tensor, places: Tensor) -> None:
        self.logits, self.places, self.losses = logits, places, t.empty(places.shape, t.real)
        self._operands = {"x": logits, "labels": places, "log_total": t.like(self.losses)}
        t.kernel("softmax_loss_forward", logits.shape, losses=self.losses, **self._operands)

    def gradient(self, t: Trace, weight: Tensor) -> Tensor:
        """That of the logits, from that of the sum of the losses."""
        dz = t.like(self.logits, reuse=True)
        t.kernel("softmax_loss_backward", dz.shape, weight=weight, dx=dz, **self._operands)
        return dz


@register("LightSoftmax")
class LightSoftmax(Layer):
    """The likeliest class under a LightSoftmaxWithLoss of the same name. A second top is its probability."""

    top_count = range(1, 3)
    differentiable = False
    gives: ClassVar[Meaning | None] = "classes"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.light_softmax_param, bottoms[0]
        classes = param.num_output
        self.require(0 < classes <= MOST_LISTED_CLASSES, f"set num_output, from 1 to {MOST_LISTED_CLASSES:,}")
        self.require(param.beam, "beam must be at least 1")
        self.require(shape, "the features need a row for each sample")
        self.matrix_shape = (shape[0], width := prod(shape[1:]))
        self.row_count = isqrt(classes - 1) + 1
        self.column_count = -(-classes // self.row_count)
        filler = param.weight_filler if param.HasField("weight_filler") else pb.FillerParameter(type="xavier")
        self.rows, self.columns = (
            _Axis(self.add_parameter((count, width), filler), self.add_parameter((count,)))
            for count in (self.row_count, self.column_count)
        )
        self.embedding = self.add_parameter((self.row_count, width))
        self.table = self.add_parameter((classes,), statistic=True)
        if not self.table.borrowed:
            self.table.data.buffer.initial = np.arange(classes, dtype=self.table.data.dtype)
        return [shape[:1]] * len(self.spec.top)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = self.features(t, bottoms[0])
        return self.predict(t, x, self.rows.logits(t, x))[: len(self.spec.top)]

    def features(self, t: Trace, bottom: Tensor) -> Tensor:
        return t.cast(t.reshape(bottom, self.matrix_shape), t.real)

    def gates(self, t: Trace, rows: Tensor) -> Tensor:
        """What the features are multiplied by before the columns of these rows see them."""
        return t.combine(1, take_rows(t, self.embedding.data, rows), shift=1)

    def predict(self, t: Trace, x: Tensor, row_logits: Tensor) -> list[Tensor]:
        """Each sample's likeliest class, and its probability."""
        (samples, width), beam = x.shape, min(self.spec.light_softmax_param.beam, self.row_count)
        listed = likeliest(t, row_logits, beam)
        gates = self.gates(t, t.cast(listed.select(1, 0), dtypes.INT32))
        repeated = t.row_major(x.view(samples, 1, width).broadcast((samples, beam, width)))
        logits = self.columns.logits(t, t.multiply(gates, repeated))
        within = t.like(logits)
        t.kernel("softmax_forward", logits.shape, x=logits, y=within)
        occupants, table = t.full((self.row_count * self.column_count,), -1, t.real), self.table.data
        t.kernel("table_occupants", table.size, table=table, occupants=occupants, cells=occupants.size)
        best = {"classes": t.empty((samples,), dtypes.INT32), "probabilities": t.empty((samples,), t.real)}
        extent = (samples, beam * self.column_count)
        t.kernel(
            "likeliest_cell", extent, listed=listed, within=within, occupants=occupants, beam=beam, **best
        )
        return list(best.values())


@register("LightSoftmaxWithLoss")
class LightSoftmaxWithLoss(LightSoftmax):
    """The loss of a classifier that picks a row, then a column, of a table. A second top is the accuracy."""

    bottom_count = 2
    label_bottoms = (1,)
    is_loss = True
    differentiable = True
    gives = None

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.light_softmax_param
        self.require(0 < param.candidates <= _MOST_CANDIDATES, f"candidates is from 1 to {_MOST_CANDIDATES}")
        super().setup(bottoms)
        require_labels(self, self.matrix_shape[0], *bottoms)
        self.class_count, self.tallies = param.num_output, []
        if self.training and param.reallocate_interval:
            self.tallies = [Tally(self, "row", self.row_count), Tally(self, "column", self.column_count)]
        return [()] * max(len(self.spec.top), 1)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, count = self.features(t, bottoms[0]), self.matrix_shape[0]
        labels = check_labels(t, self, bottoms[1], self.table.shape[0], ignored_label(self.spec.loss_param))
        row, column = choices = self._choose(t, x, labels.classes)
        if self.tallies:
            self._tally(t, x, labels.classes, choices)
        total, hits = t.sum(t.add(row.losses, column.losses)), None
        t.derive(total, *((choice.logits, partial(choice.gradient, t)) for choice in choices))
        if len(self.spec.top) == 2:
            classes, hits = self.predict(t, x, row.logits)[0], t.empty((count,), t.real)
            t.kernel("same_class", count, classes=classes, labels=labels.classes, hits=hits)
        return loss_and_accuracy(t, self, labels, total, hits)

    def after_step(self, runtime: Runtime, iteration: int) -> None:
        if not self.tallies or iteration % self.spec.light_softmax_param.reallocate_interval:
            return
        job, table = self.context.job, self.table.data
        before = runtime.memory.read(table).astype(np.int64)
        homes = np.divmod(before, self.column_count)
        after, saved = reallocate(
            *(tally.take(runtime, home) for tally, home in zip(self.tallies, homes, strict=True))
        )
        # Unlike processors may round the tallies differently, so the first rank's table counts for all.
        runtime.memory.write(table, after * (job.rank == 0))
        if job.ranks > 1:
            runtime.load(Program([AllReduce(table, table, "sum")])).run()
        logs.info(
            f"Iteration {iteration}, layer '{self.name}' moved {np.count_nonzero(after != before):,} of "
            f"{after.size:,} classes, which lowers their accumulated loss by an estimated {saved:g}"
        )

    def _choose(self, t: Trace, x: Tensor, labels: Tensor) -> list[_Choice]:
        row, column = t.like(labels), t.like(labels)
        t.kernel(
            "table_places",
            labels.size,
            labels=labels,
            table=self.table.data,
            row=row,
            column=column,
            columns=self.column_count,
            cells=self.row_count * self.column_count,
            **t.error_site(
                lambda label, _: str(
                    self.error(f"class {label} is outside the table; check the weights file")
                )
            ),
        )
        gated = t.multiply(self.gates(t, row), x)
        return [_Choice(t, self.rows.logits(t, x), row), _Choice(t, self.columns.logits(t, gated), column)]

    def _tally(self, t: Trace, x: Tensor, labels: Tensor, choices: list[_Choice]) -> None:
        if t.replicas > 1:  # Features are fewer to send than logits.
            labels = t.all_gather(labels)
            choices = self._choose(t, t.all_gather(x), labels)
        for tally, choice in zip(self.tallies, choices, strict=True):
            tally.add(t, choice.logits, labels, choice.places)
