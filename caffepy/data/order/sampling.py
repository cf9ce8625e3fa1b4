"""Chooses the order for a dataset from what a layer asks for."""

from dataclasses import dataclass

import numpy as np

from caffepy import logs
from caffepy.data.order.hashing import below, hashed
from caffepy.data.order.orders import DEFAULT_STRANDS, Balanced, Order, Shuffled, Stored, Windowed
from caffepy.data.samples import Array, BadRecord, blocks, spread_over
from caffepy.data.sources.dataset import Dataset
from caffepy.errors import UserError

_LARGEST_KEY = 2**62
STREAMING_BYTES = 8 << 30  # Smaller sources soon sit in the page cache, where random reads cost nothing.
DEFAULT_WINDOW = 1000


@dataclass(frozen=True)
class Sampling:
    shuffle: bool = False
    shuffle_window: int | None = None
    epoch_size: int = 0
    images_per_class: int = 0
    rand_skip: int = 0
    training: bool = False
    shuffle_strands: int = DEFAULT_STRANDS

    def check(self, global_batch: int) -> None:
        if self.images_per_class and global_batch % self.images_per_class:
            raise UserError(
                f"a batch of {global_batch} over all ranks is not a multiple of images_per_class "
                f"({self.images_per_class}); change one of them."
            )
        if self.images_per_class and (self.epoch_size or self.shuffle_window):
            raise UserError("images_per_class decides the order alone; remove epoch_size and shuffle_window.")
        if not self.shuffle_strands:
            raise UserError("shuffle_strands is 0; make it 1 or more, or leave it out.")

    def table_bytes(self, dataset: Dataset) -> int:
        """The memory that the order takes: a word for each sample, and one shard's labels meanwhile."""
        return 8 * (len(dataset) + int(dataset.sizes.max())) if self.images_per_class else 0

    def order(self, dataset: Dataset, seed: int, global_batch: int) -> Order:
        length = len(dataset)
        if self.images_per_class:
            return self._balanced(dataset, seed, global_batch)
        window = self.shuffle_window
        if window is None:
            window = DEFAULT_WINDOW if self.epoch_size or (self.shuffle and _is_streamed(dataset)) else 0
        if window or self.epoch_size:
            for shard in dataset.shards if window else ():
                shard.read_ahead()
            if self.training and 0 < window * global_batch < length and _is_sorted_by_label(dataset):
                logs.warning(
                    f"{dataset.name} is sorted by label, which a shuffle window hardly mixes; "
                    "convert it with --shuffle, or set shuffle_window: 0"
                )
            return Windowed(dataset.sizes, seed, global_batch, window, self.epoch_size, self.shuffle_strands)
        if self.shuffle:
            return Shuffled(length, seed)
        if self.training and length > global_batch and _is_sorted_by_label(dataset):
            warn_of_sorted(dataset.name)
        return Stored(length, below(max(1, self.rand_skip), hashed(seed, "rand_skip")).item())

    def _balanced(self, dataset: Dataset, seed: int, global_batch: int) -> Order:
        if any(shard.is_remote for shard in dataset.listed.values()):
            raise UserError(
                f"{dataset.name}: images_per_class needs every label before the first step; "
                "name the shards as the source, not their index."
            )
        labels = dataset.labels()
        lowest = np.fmin.reduce(labels)
        ids = labels.view(np.int64)  # They take the labels' place, block by block.
        for block in blocks(len(labels)):
            values = np.nan_to_num(labels[block] - lowest)  # Bad records are reported when read.
            if (labels[block] % 1 > 0).any() or values.max() * len(labels) >= _LARGEST_KEY:
                raise UserError(
                    f"{dataset.name}: images_per_class needs class ids, and its labels have fractions or "
                    "are huge; number the classes from 0."
                )
            ids[block] = values
        return Balanced(ids, seed, global_batch, self.images_per_class)


def _is_streamed(dataset: Dataset) -> bool:
    if dataset.listed:
        return True
    return sum(shard.path.stat().st_size for shard in dataset.shards if shard.streamed) > STREAMING_BYTES


def _is_sorted_by_label(dataset: Dataset) -> bool:
    if dataset.listed:  # To look would be to fetch shards from all across it.
        return False
    try:
        labels = [np.ravel(label)[0] for label in dataset.labels_at(spread_over(len(dataset)))]
    except BadRecord:
        return False
    return is_sorted(np.array(labels))


def warn_of_sorted(source: str) -> None:
    logs.warning(f"{source} is sorted by label, so a batch holds few classes; set shuffle: true")


def is_sorted(labels: Array) -> bool:
    """Judges by evenly spread samples, which are in order by chance too seldom to matter."""
    steps = np.diff(labels.astype(np.float64))
    return bool(len(steps) >= 11 and steps.any() and ((steps >= 0).all() or (steps <= 0).all()))
