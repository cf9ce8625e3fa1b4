"""What a recipe needs to know of its data."""

from dataclasses import dataclass

import numpy as np

from caffepy import logs
from caffepy.data.images import decode
from caffepy.data.samples import Array, BadRecord, Damage
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.paths import expand_each
from caffepy.errors import UserError

_MOST_CLASSES = 2**31 - 1


@dataclass(frozen=True)
class Census:
    source: str
    label_offsets: tuple[int, ...]
    samples: int
    classes: int
    holds_files: bool  # Image files can be decoded to colour. Stored pixels stay as they are.
    is_grey: bool


def take_census(source: str, label_offsets: tuple[int, ...] = ()) -> Census:
    dataset = Dataset.open(source, damage=Damage(option=None), label_offsets=label_offsets)
    if not label_offsets and len(expand_each(source)) > 1:
        logs.warning(
            f"{dataset.name}: a label means the same person in each of these sources. If they hold "
            "different people, move their labels apart with --label-offset, as in 0,93431."
        )
    holds_files, is_grey = _kind_of_images(dataset)
    labels = dataset.labels()
    _require_class_ids(dataset, labels)
    classes, present = int(labels.max()) + 1, len(np.unique(labels))
    if present < 2:
        raise UserError(
            f"{dataset.name}: every sample has the label {classes - 1}; give two classes or more."
        )
    if present < classes:
        logs.warning(
            f"{dataset.name}: the labels reach {classes - 1:,}, but only {present:,} of them occur. The head "
            "has a row for each; number the classes from 0 without gaps to make it smaller."
        )
    return Census(source, label_offsets, len(dataset), classes, holds_files, is_grey)


def _kind_of_images(dataset: Dataset) -> tuple[bool, bool]:
    """Whether the first sample is an image file, and whether it will be grey."""
    try:
        content = dataset.read(0).content
        pixels = decode(content, channels=3) if isinstance(content, bytes) else content
    except BadRecord as problem:
        raise UserError(f"{dataset.place(0)}: {problem}. Repair it.") from None
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3):
        raise UserError(
            f"{dataset.place(0)}: it has {pixels.shape[2]} channel(s) of {pixels.dtype}, and a photo has "
            "1 or 3 of uint8; pack the photos with caffepy convert_imageset."
        )
    return isinstance(content, bytes), pixels.shape[2] == 1


def _require_class_ids(dataset: Dataset, labels: Array) -> None:
    is_class_id = (labels >= 0) & (labels < _MOST_CLASSES) & (labels == np.floor(labels))
    if not is_class_id.all():
        index = int(is_class_id.argmin())
        if np.isnan(labels[index]):
            raise UserError(f"{dataset.place(index)}: its label cannot be read. Repair it.")
        raise UserError(
            f"{dataset.place(index)}: its label is {labels[index]:g}; number the classes 0, 1, 2 and so on."
        )
