"""Counts the labels of a job's data."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from caffepy.comm.ranks import World
from caffepy.comm.together import on_first_rank
from caffepy.data.samples import FEW_SAMPLES, BadRecord
from caffepy.diagnose.findings.subject import Census, Subject, ignored_by
from caffepy.graph import Node
from caffepy.layer_types import DataLayer, Layer

_Tally = tuple[np.ndarray, np.ndarray, int]


def take_censuses(subject: Subject, world: World) -> list[Census]:
    """Called by all ranks. The first one reads the labels."""
    censuses = []
    for node, source, top in _data_tops(subject):
        if readers := subject.label_readers(source, top):
            is_mask = prod(node.tops[top].shape[1:]) > 1
            if tally := on_first_rank(world, partial(_tally, source, top, readers, is_mask)):
                censuses.append(Census(source, top, readers, *tally))
    return censuses


def _data_tops(subject: Subject) -> Iterator[tuple[Node, DataLayer, int]]:
    for node in subject.nodes:
        if isinstance(node.layer, DataLayer):
            yield from ((node, node.layer, top) for top in range(len(node.tops)))


def _tally(source: DataLayer, top: int, readers: list[Layer], is_mask: bool) -> _Tally | None:
    try:
        labels = source.preview(top, FEW_SAMPLES if is_mask else source.length)
    except BadRecord:  # The steps report it, or skip_bad passes it over.
        return None
    if labels is None:
        return None
    classes, counts = np.unique(labels[np.isfinite(labels)].astype(np.int64), return_counts=True)
    ignored = {ignored_by(layer) for layer in readers if layer.class_count}
    is_kept = classes != (ignored.pop() if len(ignored) == 1 else None)
    return classes[is_kept], counts[is_kept], len(labels)


def census_text(census: Census) -> str:
    source, classes, counts = census.source, census.classes, census.counts
    phase = "training" if source.training else "test"
    share = f"{census.samples:,}" + f" of {source.length:,}" * (census.samples < source.length)
    start = f"Labels '{source.spec.top[census.top]}' of {phase} layer '{source.name}', in {share} samples"
    if not classes.size:
        return f"{start}: all are ignored."
    room = f" of {census.class_count:,}" * bool(census.class_count)
    return (
        f"{start}: {classes.size:,}{room} classes, from {classes[0]} to {classes[-1]}; each occurs "
        f"{counts.min():,} to {counts.max():,} times, {np.median(counts):,g} in the median."
    )


def refuse_labels_out_of_range(census: Census) -> None:
    for layer in (layer for layer in census.readers if layer.class_count):
        classes = census.classes
        is_bad = ((classes < 0) | (classes >= layer.class_count)) & (classes != ignored_by(layer))
        if is_bad.any():
            raise layer.error(
                f"{census.counts[is_bad].sum():,} label(s) of layer '{census.source.name}', such as "
                f"{classes[is_bad][0]}, are outside the range 0 to {layer.class_count - 1}; correct them, "
                "raise num_output, or set ignore_label"
            )
