"""The classes that one rank visits in one pass: all it holds, or a sample of them."""

from dataclasses import dataclass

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


def sample_columns(
    t: Trace, sharding: Sharding, labels: Tensor, total: int, block: int, purpose: str
) -> tuple[Columns, Tensor]:
    """One of each `block` of the `total` classes, and all that are labels. Also each label's column.

    Every rank makes the same draw from the whole batch's labels, so the rank count does not change it."""
    classes, own_count = sharding.classes, labels.size
    replicated = sharding.shards == 1 and t.replicas > 1
    labels = t.all_gather(labels) if replicated else labels
    blocks = -(-classes.stop // block) - classes.start // block
    draw = {"low": classes.start, "high": classes.stop, "total": total, "block": block, **t.random(purpose)}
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
    if replicated:
        columns = columns.narrow(0, t.first_index(own_count), own_count)
    return Columns(sampled.size, sampled), columns
