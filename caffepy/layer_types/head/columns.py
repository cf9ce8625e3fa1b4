"""The classes that one rank visits in one pass: all it holds, or a sample of them."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

import numpy as np

from caffepy.layer_types.head.sharding import Sharding
from caffepy.program import Tensor, Trace, dtypes


@dataclass(frozen=True)
class Columns:
    count: int
    sampled: Tensor | None = None  # int32: each column's row of the local weights, or -1 if it is empty


def label_columns(t: Trace, sharding: Sharding, labels: Tensor) -> Tensor:
    """Each label's column when all classes are visited, or -1 if it is another rank's."""
    columns, classes = t.like(labels), sharding.classes
    t.kernel(
        "local_columns", labels.size, labels=labels, columns=columns, low=classes.start, high=classes.stop
    )
    return columns


def block_length(rate: float, total: int, *, rounded: bool = False) -> Fraction:
    """The mean number of classes of which one is drawn: 1 / rate, or the whole number nearest to it."""
    whole = round(1 / rate)
    is_whole = rounded or abs(whole * rate - 1) < 1e-6  # as 0.333333 is meant
    as_written = Fraction(str(np.float32(rate)))
    return Fraction(min(whole if is_whole else 1 / as_written, total))


def sample_columns(
    t: Trace, sharding: Sharding, labels: Tensor, total: int, block: Fraction, purpose: str
) -> tuple[Columns, Tensor]:
    """One of each `block` of the `total` classes, and all that are labels. Also each label's column.

    Every rank makes the same draw from the whole batch's labels, so the rank count does not change it."""
    classes, own_count = sharding.classes, labels.size
    labels = sharding.whole_batch(t, labels)
    if block.denominator == 1:
        blocks = ceil(classes.stop / block) - classes.start // block
    else:  # wherever a pass puts their edges
        blocks = ceil(len(classes) / block) + 1
    draw = {"low": classes.start, "high": classes.stop, "total": total, **t.random(purpose)}
    draw |= {"period": block.numerator, "parts": block.denominator}
    sampled = t.empty((min(blocks + labels.size, len(classes)),), dtypes.INT32)
    if sampled.size < len(classes):
        columns = t.like(labels)
        t.kernel(
            "sample_classes",
            sampled.size,
            labels=labels,
            classes=sampled,
            columns=columns,
            blocks=blocks,
            **draw,
        )
    else:  # a slot for each sample would outnumber the shard's classes
        columns = label_columns(t, sharding, labels)
        t.kernel("mark_drawn", sampled.size, classes=sampled, **draw)
        t.kernel("mark_columns", columns.size if classes else 0, columns=columns, classes=sampled)
    if labels.size > own_count:
        columns = columns.narrow(0, t.first_index(own_count), own_count)
    return Columns(sampled.size, sampled), columns
