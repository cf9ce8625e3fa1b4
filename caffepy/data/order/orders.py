"""Which sample stands at each position of the endless global stream.

An order is a pure function of the position. That is why a rank needs no word from the others, and why a
resumed run replays nothing.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from caffepy.data.order.hashing import below, hashed, permuted
from caffepy.data.samples import Indices, blocks

DEFAULT_STRANDS = 64


class Order(Protocol):
    @property
    def length(self) -> int:
        """The samples in an epoch."""

    def at(self, positions: Indices) -> Indices:
        """The source index of the sample at each position."""


@dataclass
class Stored:
    length: int
    skip: int = 0

    def at(self, positions: Indices) -> Indices:
        return (positions + self.skip) % self.length


class StoredWithout:
    """The stored order, less some of its samples."""

    def __init__(self, length: int, left_out: Collection[int]) -> None:
        self.length = length - len(left_out)
        self._kept_before = np.array(sorted(left_out), np.int64) - np.arange(len(left_out))

    def at(self, positions: Indices) -> Indices:
        places = positions % self.length
        return places + np.searchsorted(self._kept_before, places, side="right")


@dataclass
class Shuffled:
    """A new permutation of all samples in each epoch."""

    length: int
    seed: int

    def at(self, positions: Indices) -> Indices:
        epochs, places = np.divmod(positions, self.length)
        return permuted(places, self.length, hashed(self.seed, "shuffle", epochs))


class Windowed:
    """Shuffles while reading nearly front to back, for sources too large for the page cache.

    An epoch lays the shards end to end in a new order and cuts the result into strands. A strand fills its
    own columns of every global batch, so a node reads only its part, and is shuffled one window at a time.
    With `epoch_size` the shards are drawn with replacement, until there are that many samples. Each then
    starts at a random place, or an epoch that is shorter than a shard would never reach its end.
    """

    def __init__(
        self,
        sizes: Indices,
        seed: int,
        global_batch: int,
        window: int,
        epoch_size: int = 0,
        most_strands: int = DEFAULT_STRANDS,
    ) -> None:
        self.length = epoch_size or int(sizes.sum())
        self._starts = (np.cumsum(sizes) - sizes)[sizes > 0]
        self._sizes = sizes[sizes > 0]
        self._seed = seed
        self._global_batch = global_batch
        self.window = window or self.length
        self._resampled = epoch_size > 0
        self._strands = max(
            count for count in range(1, min(most_strands, global_batch) + 1) if global_batch % count == 0
        )
        self.strand_width = global_batch // self._strands
        self._row = lru_cache(maxsize=2)(self._lay_out)

    def at(self, positions: Indices) -> Indices:
        indices = np.empty_like(positions)
        epochs = positions // self.length
        for epoch in np.unique(epochs).tolist():
            inside = epochs == epoch
            indices[inside] = self._in_shards(epoch, self._places(epoch, positions[inside]))
        return indices

    def strands_in(self, batch_size: int) -> int:
        """The most strands that one rank's slice of a batch has a part in."""
        starts = np.arange(0, self._global_batch, batch_size)
        return int(((starts + batch_size - 1) // self.strand_width - starts // self.strand_width).max()) + 1

    def _places(self, epoch: int, positions: Indices) -> Indices:
        """Where each position falls in the epoch's row of shards."""
        every_strand = np.arange(self._strands)
        before = self._taken(every_strand, epoch * self.length)
        strand_sizes = self._taken(every_strand, (epoch + 1) * self.length) - before
        strands = positions % self._global_batch // self.strand_width
        windows, places = np.divmod(self._taken(strands, positions) - before[strands], self.window)
        window_sizes = np.minimum(self.window, strand_sizes[strands] - windows * self.window)
        places = permuted(places, window_sizes, hashed(self._seed, "window", epoch, strands, windows))
        strand_starts = np.cumsum(strand_sizes) - strand_sizes
        return np.asarray(strand_starts[strands] + windows * self.window + places)

    def _taken(self, strands: Indices, position: Indices | int) -> Indices:
        """How many of the positions before this one belong to each strand."""
        batches, column = np.divmod(position, self._global_batch)
        in_last = np.clip(column - strands * self.strand_width, 0, self.strand_width)
        return np.asarray(batches * self.strand_width + in_last)

    def _in_shards(self, epoch: int, places: Indices) -> Indices:
        shards, ends = self._row(epoch)
        turns = np.searchsorted(ends, places, side="right")
        shards = shards[turns]
        sizes = self._sizes[shards]
        offsets = below(sizes, hashed(self._seed, "offsets", epoch, turns)) if self._resampled else 0
        return np.asarray(self._starts[shards] + (places - ends[turns] + offsets) % sizes)

    def _lay_out(self, epoch: int) -> tuple[Indices, Indices]:
        """The epoch's row of shards, and where each ends in it."""
        shards = self._shards(epoch)
        return shards, np.cumsum(self._sizes[shards])

    def _shards(self, epoch: int) -> Indices:
        count = len(self._sizes)
        if not self._resampled:
            return np.argsort(hashed(self._seed, "shards", epoch, np.arange(count)))
        draws = 1 + self.length // int(self._sizes.mean())
        while True:
            shards = below(count, hashed(self._seed, "shards", epoch, np.arange(draws)))
            if self._sizes[shards].sum() >= self.length:
                return shards
            draws *= 2


class Balanced:
    """Runs of `per_class` samples of one class. The classes take turns, and so do a class's samples.

    A round holds whole global batches where there are classes enough, so that no class comes twice in one.
    """

    def __init__(self, labels: Indices, seed: int, global_batch: int, per_class: int) -> None:
        """Overwrites `labels`, so that a sample takes no more memory than its label did."""
        self.length = len(labels)
        # A key is label * length + index, so sorted keys list the samples class by class.
        self._keys = labels
        for block in blocks(self.length):
            self._keys[block] = labels[block] * self.length + np.arange(block.start, block.stop)
        self._keys.sort()
        self._bounds = np.concatenate([[0], *map(self._new_classes, blocks(self.length)), [self.length]])
        self._seed = seed
        self._per_class = per_class
        self._classes, per_batch = len(self._bounds) - 1, global_batch // per_class
        self._round = self._classes - self._classes % per_batch or self._classes

    def at(self, positions: Indices) -> Indices:
        runs, places = np.divmod(positions, self._per_class)
        rounds, turns = np.divmod(runs, self._round)
        classes = permuted(turns, self._classes, hashed(self._seed, "classes", rounds))
        starts = self._bounds[classes]
        sizes = self._bounds[classes + 1] - starts
        # A class is reshuffled when too few of its samples are left for a run.
        passes, run_in_pass = np.divmod(rounds, np.maximum(sizes // self._per_class, 1))
        places = (run_in_pass * self._per_class + places) % sizes
        places = permuted(places, sizes, hashed(self._seed, "members", classes, passes))
        return np.asarray(self._keys[starts + places] % self.length)

    def _new_classes(self, block: slice) -> Indices:
        """The places of the keys that follow one of this block's, and are of another class."""
        labels = self._keys[block.start : block.stop + 1] // self.length
        return np.asarray(block.start + 1 + np.flatnonzero(np.diff(labels)))
