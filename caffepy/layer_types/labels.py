"""What the layers that take class labels share: range checks, ignore_label and loss normalisation."""

from dataclasses import dataclass
from math import prod

import numpy as np

from caffepy.layer_types.base import Layer, Records
from caffepy.program import Role, Shape, Tensor, Trace
from caffepy.program.tape import Rule
from caffepy.schema import pb

Normalization = pb.LossParameter.NormalizationMode


@dataclass(frozen=True)
class Labels:
    classes: Tensor  # int32, flat; -1 where the label is ignored
    counted: Tensor | None  # 1 or 0 for each label, if any can be ignored


def class_axis(layer: Layer, axis: int, scores: Shape, labels: Shape) -> int:
    """The axis of the classes, whose count it notes, once it is known that every prediction has a label."""
    axis = layer.axis(axis, scores)
    layer.class_count = scores[axis]
    require_labels(layer, prod(scores[:axis] + scores[axis + 1 :]), scores, labels)
    return axis


def require_labels(layer: Layer, count: int, bottom: Shape, labels: Shape) -> None:
    layer.require(
        count == prod(labels),
        f"a bottom of shape {bottom} needs {count} labels, but the labels have shape {labels}",
    )


def check_labels(
    t: Trace,
    layer: Layer,
    raw: Tensor,
    classes: int,
    ignored: int | None = None,
    *,
    ignores_negative: bool = False,
) -> Labels:
    """Stops the run at a label outside [0, classes)."""
    raw = t.row_major(raw).view(raw.size)
    records = layer.records_before()
    if records and raw.size % records.indices.size:
        records = None
    labels, counted = t.like(raw), t.empty(raw.shape, t.real)
    t.kernel(
        "check_labels",
        raw.size,
        raw=raw,
        labels=labels,
        counted=counted,
        classes=classes,
        ignores=ignored is not None,
        ignored=ignored,
        ignores_negative=ignores_negative,
        records=records and records.indices,
        labels_per_record=records and raw.size // records.indices.size,
        **t.error_site(lambda label, index: _out_of_range(layer, classes, records, label, index)),
    )
    return Labels(labels, None if ignored is None else counted)


def ignored_label(param: pb.LossParameter | pb.AccuracyParameter) -> int | None:
    return param.ignore_label if param.HasField("ignore_label") else None


def normalization(param: pb.LossParameter, default: Normalization = pb.LossParameter.VALID) -> Normalization:
    if param.HasField("normalization"):
        return param.normalization
    if param.HasField("normalize"):
        return pb.LossParameter.VALID if param.normalize else pb.LossParameter.BATCH_SIZE
    return default


def note_count(t: Trace, layer: Layer, top: int, count: Tensor) -> None:
    """Lets a test of a whole set weigh each batch's mean by the samples behind it."""
    if layer.context.phase == pb.TEST and (name := "".join(layer.spec.top[top : top + 1])):
        counts = layer.context.counts
        if name not in counts or counts[name].shape != count.shape:
            counts[name] = Tensor.allocate(f"{name} count", count.shape, t.real, Role.ACTIVATION)
        t.copy(count, counts[name])


def loss_share(
    t: Trace,
    mode: Normalization,
    outer: int,
    terms: int,
    counted: Tensor | None,
    of_top: tuple[Layer, int] | None = None,
) -> Tensor:
    """The factor on each of this rank's `terms`, so that the ranks' mean is the whole batch's loss."""
    if mode == pb.LossParameter.VALID and counted:
        total, share = t.sum(counted), t.empty((), t.real)
        if of_top:
            note_count(t, *of_top, total)
        total = t.all_reduce(total) if t.replicas > 1 else total
        t.kernel("share_of_count", 1, total=total, share=share, numerator=t.replicas)
        return share
    divisor = outer if mode == pb.LossParameter.BATCH_SIZE else terms
    value = t.replicas if mode == pb.LossParameter.NONE else 1 / max(divisor, 1)
    return t.constant(np.array(value, t.real))


def total_loss(t: Trace, terms: Tensor, share: Tensor, x: Tensor, gradient: Rule) -> Tensor:
    """share * sum(terms), where `gradient` gives that of x from the one weight that all terms have."""
    loss = t.multiply(t.sum(terms), share)
    return t.derive(loss, (x, lambda dloss: gradient(t.multiply(dloss, share))))


def class_loss(
    t: Trace, layer: Layer, samples: Shape, terms: Tensor, counted: Tensor | None, x: Tensor, gradient: Rule
) -> Tensor:
    """`total_loss`, normalised as loss_param says. `samples` has the axes before that of the classes."""
    share = loss_share(
        t, normalization(layer.spec.loss_param), prod(samples), terms.size, counted, (layer, 0)
    )
    return total_loss(t, terms, share, x, gradient)


def _out_of_range(layer: Layer, classes: int, records: Records | None, label: int, index: int) -> str:
    source = records.describe(index) if records else f"position {index} of the batch"
    problem = f"label {label} of {source} is outside the range 0 to {classes - 1}"
    return str(layer.error(f"{problem}; correct the label, raise num_output, or set ignore_label"))
