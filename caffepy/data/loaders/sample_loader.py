"""From a dataset to the rows of a batch: decode, resize, cache, crop. The device does the rest."""

import zlib
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffepy import comm, logs
from caffepy.data import images
from caffepy.data.cache.sample_cache import CacheSettings, Load, SampleCache
from caffepy.data.feed import Batch, Loader, Share
from caffepy.data.images import Decoding
from caffepy.data.loaders.cropping import Cropping
from caffepy.data.order.lookahead import Lookahead, Reach, room_of_a_rank
from caffepy.data.order.orders import Order
from caffepy.data.samples import PROBES, Array, BadRecord, Field, Indices, Label, Sample
from caffepy.data.sources.dataset import Dataset
from caffepy.errors import UserError

_MAX_BAD_IN_A_ROW = 10_000


class Form(NamedTuple):
    """What the first samples say about all of them."""

    decoding: Decoding
    image: Field  # As (height, width, channels), before the crop.
    label: Field
    encoded: bool

    def batch_fields(self, cropping: Cropping) -> dict[str, Field]:
        return {**cropping.batch_fields(self.image), "label": self.label}


def probe(dataset: Dataset, decoding: Decoding) -> Form:
    decoding = dataset.as_in_caffe(decoding)
    found: list[tuple[bytes | Array, Array, Label]] = []
    for content, label in dataset.first_samples(PROBES):
        try:
            found.append((content, decoding(content), label))
        except BadRecord:
            continue
    index = 0
    while not found:  # The slow way, which also words the problem.
        _check_run(dataset, index)
        try:
            content, label = dataset.read(index)
            found.append((content, decoding(content), label))
        except BadRecord as problem:
            dataset.damage.found(f"{dataset.place(index)}: {problem}")
        index += 1

    files = [(content, pixels) for content, pixels, _ in found if isinstance(content, bytes)]
    turned = replace(decoding, turns=True)
    if not decoding.turns and any(not np.array_equal(turned(file), pixels) for file, pixels in files):
        logs.warning(
            f"{dataset.name}: as in Caffe, its photos are not turned as their EXIF orientation says; "
            "force_color or force_gray in transform_param turns them"
        )
    content, pixels, label = found[0]
    if decoding.channels is None and any(pixels.shape[2] == 3 for _, pixels in files):
        decoding = replace(decoding, channels=4 if all(images.has_alpha(file) for file, _ in files) else 3)
        pixels = decoding(content)
    fractional = any(np.asarray(label).dtype.kind == "f" for _, _, label in found)
    return Form(
        decoding,
        Field(pixels.shape, np.dtype(np.uint8 if pixels.dtype == np.uint8 else np.float32)),
        Field(np.shape(label), np.dtype(np.float32 if fractional else np.int32)),
        encoded=bool(files),
    )


class SampleLoader(Loader):
    def __init__(
        self,
        dataset: Dataset,
        decoding: Decoding | None = None,
        cropping: Cropping | None = None,
        cache: CacheSettings | None = None,
    ) -> None:
        self.name = dataset.name
        self.dataset = dataset
        self.cropping = cropping or Cropping()
        self.form = form = probe(dataset, decoding or Decoding())
        self.fields = form.batch_fields(self.cropping)
        self.parallel = form.encoded or form.image.nbytes > 16384 or form.decoding.size is not None
        self.cache = SampleCache(cache, dataset, form.decoding, form.image, form.label) if cache else None
        self._whole_labels = form.label.dtype.kind == "i"
        self.skips_bad = dataset.damage.skips
        if self.cropping.any_size:
            self.fields["image"] = Field((), np.dtype(object))

    def __len__(self) -> int:
        return len(self.dataset)

    def lookahead(self, order: Order, share: Share) -> Lookahead | None:
        if not self.dataset.listed:
            return None
        reach = Reach.of(order, share.batch_size, share.global_batch)
        room = room_of_a_rank(self.dataset, reach, comm.world().local_size)
        return Lookahead(self.dataset, reach, room, share.batch_size)

    def describe(self, index: int) -> str:
        return self.dataset.place(index)

    def fingerprint(self) -> int:
        dataset = self.dataset
        if dataset.listed:  # The index speaks for the shards that are not at hand.
            facts = [
                (len(shard), shard.entry.nbytes, shard.entry.checksum) for shard in dataset.listed.values()
            ]
            return _checksum(dataset.first_samples(PROBES), zlib.crc32(ascii(facts).encode()))
        samples, length = [], len(dataset)
        for index in (0, length // 2, length - 1):
            with suppress(BadRecord), dataset.checked_after([index]):
                samples.append(dataset.read(index))
        return _checksum(samples)

    def contents(self, indices: Indices) -> Iterator[bytes]:
        for index in indices.tolist():
            content = self.dataset.read(index).content
            yield content if isinstance(content, bytes) else content.tobytes()

    def files(self) -> list[str]:
        return [shard.name for shard in self.dataset.shards]

    def remarks(self) -> list[str]:
        skipped = self.dataset.damage.count
        return [
            *(self.cache.remarks() if self.cache else []),
            *([f"{skipped} bad records skipped"] * (skipped > 0)),
        ]

    def close(self) -> None:
        if self.cache:
            self.cache.close()

    def fill(self, rows: Batch, luck: NDArray[np.uint64]) -> None:
        indices, destinations = rows["index"].tolist(), rows["image"]
        labels = []
        lookup = self.cache.lookup(self._load) if self.cache else nullcontext(self._load)
        with lookup as load, self.dataset.checked_after(indices):
            for row, bits in enumerate(luck.tolist()):
                try:
                    pixels, label = load(indices[row])
                except BadRecord as problem:
                    rows["index"][row], (pixels, label) = self._substitute(indices[row], problem, load)
                    indices[row] = rows["index"].item(row)
                # After the cache, which nets with other demands may have filled.
                if misfit := self.cropping.misfit(pixels.shape, self.form.image.shape):
                    raise UserError(f"{self.describe(indices[row])}: {misfit}.")
                pixels = self.cropping.cut(pixels, bits, rows, row)
                if self.cropping.any_size:
                    destinations[row] = np.array(pixels, self.form.image.dtype, order="C")
                else:
                    images.copy_pixels(pixels, destinations, row)
                labels.append(label)
        rows["label"][:] = labels

    def _load(self, index: int) -> tuple[Array, Label]:
        content, label = self.dataset.read(index)
        pixels = self.form.decoding(content)
        if (channels := pixels.shape[2]) != self.form.image.shape[2]:
            raise UserError(
                f"{self.describe(index)}: it has {channels} channels, where the first samples have "
                f"{self.form.image.shape[2]}; for encoded images, set force_color or force_gray in "
                "transform_param."
            )
        if pixels.dtype != self.form.image.dtype and self.form.image.dtype == np.uint8:
            raise BadRecord(f"it holds {pixels.dtype}, where the first samples hold bytes")
        if type(label) is not int or self.form.label.shape:
            label = self._checked_label(label)
        return pixels, label

    def _checked_label(self, label: Label) -> Label:
        if np.shape(label) != self.form.label.shape:
            raise BadRecord(f"it has {np.size(label)} labels, where the first sample has another number")
        if self._whole_labels and not np.all((np.abs(label) < 2**31) & (np.round(label) == label)):
            raise BadRecord(f"its label is {label}, where the first samples have class ids")
        return label

    def _substitute(self, index: int, problem: BadRecord, load: Load) -> tuple[int, tuple[Array, Label]]:
        """The next good sample stands in for a bad one, so that every rank keeps its place in the stream."""
        tried = 0
        while True:
            self.dataset.damage.found(f"{self.describe(index)}: {problem}", on_this_rank_alone=True)
            index, tried = self.dataset.after(index), tried + 1
            _check_run(self.dataset, tried)
            try:
                return index, load(index)
            except BadRecord as next_problem:
                problem = next_problem


def _checksum(samples: list[Sample], checksum: int = 0) -> int:
    for content, label in samples:
        checksum = zlib.crc32(np.asarray(content).tobytes() + np.asarray(label).tobytes(), checksum)
    return checksum


def _check_run(dataset: Dataset, bad_records: int) -> None:
    if bad_records >= min(len(dataset), _MAX_BAD_IN_A_ROW):
        raise UserError(f"{dataset.name}: {bad_records:,} records in a row are bad; check the source.")
