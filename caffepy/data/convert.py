"""Writes a dataset in another format, whole or not at all."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from caffepy import logs
from caffepy.comm.cores import usable_cores
from caffepy.data import images
from caffepy.data.alignment import aligned
from caffepy.data.images import Decoding
from caffepy.data.landmarks import Landmarks
from caffepy.data.progress import with_progress
from caffepy.data.samples import PROBES, Array, BadRecord, Indices, Sample
from caffepy.data.sources.base import Writer
from caffepy.data.sources.changes import checked_after
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.formats import WRITERS
from caffepy.data.sources.shard_index import write_shard_index
from caffepy.errors import UserError
from caffepy.files import StrPath, atomic_folder, draft_folder, drafts_beside, publish

T = TypeVar("T")

_TASK_SAMPLES = 16


@dataclass(frozen=True)
class Destination:
    """With a `shard_size`, `path` becomes a folder of shards."""

    path: str
    backend: str = "lmdb"
    shard_size: int | None = None


@dataclass(frozen=True)
class Recoding:
    """What becomes of each image on the way."""

    decoding: Decoding
    encoded: bool = False  # Store image files, not pixels.
    encode_type: str = ""  # Unset, a file that must be encoded anew keeps its type.

    def __post_init__(self) -> None:
        if self.encode_type and not images.can_encode(self.encode_type):
            raise UserError(f"images cannot be encoded as '{self.encode_type}'; choose jpg or png.")

    def __call__(self, content: bytes | Array, lossless: bool) -> tuple[bytes | Array, tuple[int, ...]]:
        """The content to store, and its shape when decoded. A file that needs no change keeps its bytes."""
        if not isinstance(content, bytes):
            pixels = self.decoding(content)
            return images.encode(pixels, self.encode_type or "png") if self.encoded else pixels, pixels.shape
        if not (self.encoded or lossless):
            pixels = self.decoding(content)
            return pixels, pixels.shape
        pixels, suffix = images.decode(content, turns=self.decoding.turns), images.suffix_of(content) or "png"
        wanted = self.encode_type.replace("jpeg", "jpg") or suffix
        channels, size = self.decoding.channels, self.decoding.size
        unchanged = (
            wanted == suffix and channels in (None, pixels.shape[2]) and size in (None, pixels.shape[:2])
        )
        if unchanged and not (channels and suffix != "jpg" and images.has_alpha(content)):
            return content, pixels.shape
        pixels = self.decoding(content)
        return images.encode(pixels, wanted if self.encoded else "png"), pixels.shape


def convert(
    dataset: Dataset,
    destination: Destination,
    recoding: Recoding | None = None,
    order: Indices | None = None,
    same_size: bool = False,
    keep_files: bool = False,
    landmarks: Landmarks | None = None,
) -> int:
    """Gives the number of samples written. With `keep_files`, encoded images stay so in every format."""
    writer_type = WRITERS[destination.backend]
    recode = recoding or Recoding(Decoding())
    recode = replace(recode, decoding=dataset.as_in_caffe(recode.decoding))
    lossless = writer_type.holds_files and (keep_files or writer_type.prefers_files)
    indices = np.arange(len(dataset)) if order is None else order
    shapes: set[tuple[int, ...]] = set()
    _warn_of_lost_values(dataset, recode, lossless)

    def prepare(number: int) -> tuple[Sample, tuple[int, ...]] | BadRecord:
        try:
            content, label = dataset.read(indices.item(number))
            if landmarks:
                shard, index = dataset.locate(indices.item(number))
                content = aligned(content, landmarks.of(shard.key(index)), recode.decoding)
            content, shape = recode(content, lossless)
            return writer_type.storable(Sample(content, label)), shape
        except BadRecord as problem:
            return problem

    with (
        open_destination(destination) as add,
        checked_after(shard.check_unchanged for shard in dataset.shards),
        closing(_in_parallel(prepare, len(indices))) as results,
    ):
        written = 0
        for number, result in enumerate(with_progress(results, len(indices))):
            shard, index = dataset.locate(indices.item(number))
            if isinstance(result, BadRecord):
                dataset.damage.found(f"{dataset.place(indices.item(number))}: {result}")
                continue
            sample, shape = result
            try:
                if same_size and shape not in shapes and shapes:
                    raise BadRecord(
                        f"its shape is {shape}, where the first is {shapes.pop()}; resize the images"
                    )
                shapes = {shape}
                add(_key(number, len(indices), shard.key(index)), sample)
            except BadRecord as problem:
                raise UserError(f"{dataset.place(indices.item(number))}: {problem}.") from None
            written += 1
        if not written:
            raise UserError(f"{dataset.name}: none of its samples could be read; nothing was written.")
    skipped = f"; {dataset.damage.count} bad records skipped" if dataset.damage.count else ""
    logs.info(f"Wrote {written} samples to {destination.path}{skipped}")
    return written


def _warn_of_lost_values(dataset: Dataset, recode: Recoding, lossless: bool) -> None:
    """Judges by the first image. Whoever reads the result can no longer tell."""
    with suppress(BadRecord):
        file = dataset.read(0).content
        if not isinstance(file, bytes) or recode(file, lossless)[0] is file:
            return
        if images.is_deep(file):
            remedy = "to keep them all, store the values in HDF5 yourself"
            logs.warning(f"{dataset.place(0)}: it has over 8 bits a channel, which are cut to 8; {remedy}")
        if images.has_palette(file) and recode.decoding.channels == 1:
            remedy = "if its numbers are classes, save the masks as grey images"
            logs.warning(f"{dataset.place(0)}: the brightness of its palette's colours is stored; {remedy}")


@contextmanager
def open_destination(destination: Destination) -> Iterator[Callable[[str, Sample], None]]:
    """Gives a function that adds a sample. The result appears only if the block ends without an error."""
    writer_type, target = WRITERS[destination.backend], Path(destination.path)
    for left in drafts_beside(target):
        logs.warning(
            f"{left} is from a conversion that was killed or is still running; remove it when it is over"
        )
    if destination.shard_size:
        with atomic_folder(target) as draft:
            stem = target.resolve().name.removesuffix(writer_type.suffix)
            with closing(_Shards(writer_type, draft / stem, destination.shard_size)) as shards:
                yield shards.add
            if writer_type.suffix:
                write_shard_index(draft, shards.counts.items(), shards.sample_shape())
    elif not writer_type.suffix:
        with atomic_folder(target) as draft, closing(writer_type(draft)) as writer:
            yield writer.add
    else:
        refuse_existing([target, *writer_type.companions(target)])
        with draft_folder(target) as draft:
            with closing(writer_type(draft / target.name)) as writer:
                yield writer.add
            for path in [*writer_type.companions(target), target]:
                publish(draft / path.name, path)


class _Shards:
    def __init__(self, writer_type: type[Writer], stem: Path, size: int) -> None:
        self._writer_type, self._stem, self._size = writer_type, stem, size
        self._writer: Writer | None = None
        self._count = 0
        self._first: list[Sample] = []
        self.counts: Counter[Path] = Counter()

    def add(self, key: str, sample: Sample) -> None:
        number, inside = divmod(self._count, self._size)
        if inside == 0 or self._writer is None:
            self.close()
            self._writer = self._writer_type(Path(f"{self._stem}-{number:06d}{self._writer_type.suffix}"))
        self._writer.add(key, sample)
        self._count += 1
        self.counts[self._writer.path] += 1
        if len(self._first) < PROBES:
            self._first.append(sample)

    def sample_shape(self) -> tuple[int, ...] | None:
        """What a dry run may take for the samples, if they are bytes with one label."""
        try:
            first = [Decoding()(sample.content) for sample in self._first]
        except BadRecord:
            return None
        if not first or first[0].dtype != np.uint8 or np.ndim(self._first[0].label):
            return None
        return max(pixels.shape[2] for pixels in first), *first[0].shape[:2]

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()


def refuse_existing(paths: Iterable[StrPath]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise UserError(f"{path}: already exists; remove it or choose another name.")


def _key(number: int, total: int, name: str) -> str:
    """Caffe's keys. The number in front keeps a database in the order in which it was written."""
    name = re.sub(r"^\d{8,}(_|$)", "", name)
    return f"{number:0{max(8, len(str(total)))}d}{'_' if name else ''}{name}"


def _in_parallel(function: Callable[[int], T], count: int) -> Generator[T, None, None]:
    """`map(function, range(count))` on every core, only a little ahead of whoever takes the results."""
    threads = min(32, len(usable_cores()))
    tasks: deque[Future[list[T]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, count, _TASK_SAMPLES):
            tasks.append(pool.submit(list, map(function, range(start, min(count, start + _TASK_SAMPLES)))))
            if len(tasks) > 2 * threads:
                yield from tasks.popleft().result()
        for task in tasks:
            yield from task.result()
