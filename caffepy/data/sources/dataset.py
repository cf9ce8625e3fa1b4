"""Shards laid end to end."""

import bisect
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from caffepy import logs
from caffepy.data.images import Decoding
from caffepy.data.samples import Array, BadRecord, Damage, Indices, Label, Sample
from caffepy.data.sources.base import Choices, Shard
from caffepy.data.sources.changes import checked_after
from caffepy.data.sources.formats import open_shard
from caffepy.data.sources.image_list import ImageList
from caffepy.data.sources.listed import ListedShard, Listing
from caffepy.data.sources.paths import expand_each
from caffepy.data.sources.shard_index import is_shard_index, read_shard_index
from caffepy.data.store.kept import digest
from caffepy.data.store.shard_folder import ShardFolder
from caffepy.errors import UserError
from caffepy.urls import is_url, without_secrets

_BYTES_OF_A_SHARD = 5000  # Its Python objects, measured.
_HIGHEST_LABEL = 2**31 - 1
_PACKED = (".gz", ".bz2", ".xz")
_INDEXING_THREADS = 8  # They mostly wait: for the disk, the network, a decompressor or another rank.


class Dataset:
    """Samples by one index. Nothing but `first_samples` is cheap until the shards have been indexed."""

    def __init__(
        self,
        name: str,
        shard_names: Sequence[str],
        opener: Callable[[str], Shard],
        damage: Damage,
        rank: int = 0,
        label_offsets: Sequence[int] = (),
    ) -> None:
        """There is one of `label_offsets` for each shard, or none."""
        self.name = name
        self.damage = damage
        self.listed: dict[int, ListedShard] = {}  # Those of the shards that an index lists, by their number.
        self.disk_cap: int | None = None  # The bytes that a node may keep of them.
        self.sample_shape: tuple[int, ...] | None = None  # If the index gives it.
        self._shard_names = shard_names
        self._open = opener
        self._rank = rank
        self._label_offsets = list(label_offsets) or [0] * len(shard_names)
        self._shards: list[Shard] = []
        self._starts: list[int] = []
        self._lock = threading.Lock()

    @staticmethod
    def open(
        source: str,
        backend: str | None = None,
        choices: Choices | None = None,
        damage: Damage | None = None,
        rank: int = 0,
        label_offsets: Sequence[int] = (),
        disk_cap: int | None = None,
    ) -> "Dataset":
        """There is one of `label_offsets` for each joined source, or one for all, or none."""
        choices, damage = choices or Choices(), damage or Damage()
        name, joined = without_secrets(source), expand_each(source)
        if len(label_offsets) <= 1:
            label_offsets = list(label_offsets or [0]) * len(joined)
        if len(label_offsets) != len(joined):
            raise UserError(
                f"{name}: there are {len(label_offsets)} label_offset for {len(joined)} source(s) joined by "
                "',' or '::'; give one for each, or one for all."
            )
        indexes = {file: read_shard_index(file) for files in joined for file in files if is_shard_index(file)}
        downloads = ShardFolder(name, disk_cap) if indexes else None
        listed: dict[str, ListedShard] = {}
        shard_names, offsets = [], []
        for files, offset in zip(joined, label_offsets, strict=True):
            for file in files:
                names = [file]
                if downloads and (index := indexes.get(file)):
                    listing = Listing(index.name, backend, choices, damage, downloads)
                    listed |= {entry.address: ListedShard(entry, listing) for entry in index.entries}
                    names = [entry.address for entry in index.entries]
                elif disk_cap is not None and is_url(file):
                    raise UserError(
                        f"{file}: disk_mb needs the shards' counts; name their index as the source."
                    )
                shard_names += names
                offsets += [offset] * len(names)

        def opener(name: str) -> Shard:
            return listed[name] if name in listed else open_shard(name, backend, choices)

        dataset = Dataset(name, shard_names, opener, damage, rank, offsets)
        dataset.listed = {number: listed[name] for number, name in enumerate(shard_names) if name in listed}
        dataset.disk_cap = disk_cap
        if first_index := indexes.get(joined[0][0]):
            dataset.sample_shape = first_index.sample_shape
        return dataset

    @staticmethod
    def of_images(
        listing: str, root_folder: str = "", damage: Damage | None = None, label_offset: int = 0
    ) -> "Dataset":
        return Dataset.of(ImageList.open(listing, root_folder), damage, label_offset)

    @staticmethod
    def of(shard: Shard, damage: Damage | None = None, label_offset: int = 0) -> "Dataset":
        return Dataset(
            shard.name, [shard.name], lambda _: shard, damage or Damage(), label_offsets=[label_offset]
        )

    @property
    def shards(self) -> list[Shard]:
        if not self._shards:
            with self._lock:
                self._shards = self._shards or self._prepare()
        return self._shards

    @cached_property
    def sizes(self) -> Indices:
        return np.array([len(shard) for shard in self.shards])

    def __len__(self) -> int:
        last = self.shards[-1]
        return self._starts[-1] + len(last)

    def index_bytes(self) -> int:
        return sum(_BYTES_OF_A_SHARD + shard.index_bytes() for shard in self.shards)

    def locate(self, index: int) -> tuple[Shard, int]:
        shards = self.shards
        number = bisect.bisect_right(self._starts, index) - 1
        return shards[number], index - self._starts[number]

    def after(self, index: int) -> int:
        """The next sample. A listed shard is not left, since its neighbour is seldom at hand."""
        shard, inside = self.locate(index)
        if isinstance(shard, ListedShard):
            return index - inside + (inside + 1) % len(shard)
        return (index + 1) % len(self)

    def read(self, index: int) -> Sample:
        shard, inside = self.locate(index)
        content, label = shard.read(inside)
        return Sample(content, _shifted(label, self._label_offset_at(index)))

    def place(self, index: int) -> str:
        shard, inside = self.locate(index)
        with checked_after([shard.check_unchanged]):  # A record of a changed file is not merely a bad one.
            return shard.place(inside)

    def checked_after(self, indices: Iterable[int]) -> AbstractContextManager[None]:
        """A block that reads these samples. They are listed when it ends, so it may replace some."""

        def check() -> None:
            for after in set(map(partial(bisect.bisect_right, self._starts), indices)):
                shards[after - 1].check_unchanged()

        shards = self.shards
        return checked_after([check])

    def labels(self) -> Array:
        labels = np.empty(len(self))
        for shard, start, offset in zip(self.shards, self._starts, self._label_offsets, strict=True):
            labels[start : start + len(shard)] = _shifted(shard.labels(), offset)
        return labels

    def labels_at(self, indices: Indices) -> list[Label]:
        return list(map(self._label_at, indices.tolist()))

    def stamp(self, index: int) -> int:
        shard, inside = self.locate(index)
        return shard.stamp(inside)

    def identity(self) -> str:
        """Stays the same when the files' contents change."""
        return self._digest([(os.path.realpath(shard.name), shard.choices) for shard in self.shards])

    def version(self) -> str:
        """That of the files when they were opened."""
        return self._digest([(shard.version, shard.choices) for shard in self.shards])

    def first_samples(self, count: int) -> list[Sample]:
        """Those of the first few samples that can be read. Where it can, it leaves the shards unindexed."""
        samples = []
        for read in self._open(self._shard_names[0]).first(count):
            with suppress(BadRecord):
                content, label = read()
                samples.append(Sample(content, _shifted(label, self._label_offsets[0])))
        return samples

    def as_in_caffe(self, decoding: Decoding) -> Decoding:
        """Caffe leaves a Datum's photo as stored, whatever its EXIF tag, unless its channels are forced."""
        is_native = decoding.channels is None and self._open(self._shard_names[0]).holds_datums
        return replace(decoding, turns=False) if is_native else decoding

    def _label_at(self, index: int) -> Label:
        shard, inside = self.locate(index)
        return _shifted(shard.label(inside), self._label_offset_at(index))

    def _label_offset_at(self, index: int) -> int:
        return self._label_offsets[bisect.bisect_right(self._starts, index) - 1]

    def _digest(self, facts: list[object]) -> str:
        """A cache holds labels too, so other offsets make another data set."""
        return digest([*facts, self._label_offsets] if any(self._label_offsets) else facts)

    def _prepare(self) -> list[Shard]:
        def prepare(name: str) -> tuple[Shard, list[str]]:
            shard = self._open(name)
            return shard, shard.prepare()

        names = self._shard_names
        pool = ThreadPoolExecutor(_INDEXING_THREADS)
        try:
            # Ranks start at different shards, and then find the rest indexed by one another.
            start = self._rank * _INDEXING_THREADS % len(names)
            tasks = {
                name: pool.submit(prepare, name) for name in dict.fromkeys([*names[start:], *names[:start]])
            }
            shards = []
            for name in names:
                shard, problems = tasks[name].result()
                shards.append(shard)
                shard.check_agrees_with(shards[0])
                for problem in problems:
                    self.damage.found(problem)
        finally:
            pool.shutdown(cancel_futures=True)
        if doubts := [doubt for shard in shards for doubt in shard.doubts()]:
            logs.warning(doubts[0] + (f" ({len(doubts)} shards are in doubt)" if len(doubts) > 1 else ""))
        if twins := [
            name for name in names if Path(name).suffix in _PACKED and name.rpartition(".")[0] in tasks
        ]:
            logs.warning(
                f"{twins[0]} is read beside its unpacked copy, so its samples come twice; remove one"
            )
        self._starts = np.cumsum([0, *map(len, shards)]).tolist()
        if not self._starts.pop():
            raise UserError(f"{self.name}: it holds no samples; check the source.")
        return shards


def _shifted(label: Label, offset: int) -> Label:
    """A negative label says that a sample has no class, and so stays as it is."""
    if not offset:
        return label
    shifted: Label
    if isinstance(label, int | float):
        highest = shifted = label + offset if label >= 0 else label
    else:
        wide = label.astype(np.promote_types(label.dtype, np.int64))
        shifted = np.where(wide >= 0, wide + offset, wide)
        highest = shifted.max(initial=0)
    if highest > _HIGHEST_LABEL:
        raise UserError(f"label_offset {offset} takes a label past {_HIGHEST_LABEL:,}; lower it.")
    return shifted
