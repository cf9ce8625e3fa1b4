"""A shard that a shard index lists. Its count is known beforehand, so it is opened only when it is wanted."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from caffepy import logs
from caffepy.data.samples import Array, BadRecord, Damage, Label, Sample
from caffepy.data.sources import tar
from caffepy.data.sources.base import Choices, Shard
from caffepy.data.sources.formats import looks_whole, open_download, open_shard
from caffepy.data.sources.shard_index import Entry
from caffepy.data.sources.webdataset import WebDatasetShard, decompressor
from caffepy.data.store.download import download, download_start
from caffepy.data.store.kept import version_of
from caffepy.data.store.shard_folder import ShardFolder
from caffepy.errors import UserError
from caffepy.files import open_input
from caffepy.urls import is_url, without_secrets

_USUAL_SAMPLE_BYTES = 16 << 10  # A first guess, where the index gives no sizes.
_ROW_BYTES = WebDatasetShard.row_type.itemsize


@dataclass
class Listing:
    """What the shards of one index have in common."""

    name: str
    backend: str | None
    choices: Choices
    damage: Damage
    downloads: ShardFolder
    has_warned: bool = False


class ListedShard(Shard):
    """Open while someone holds it. Under a cap, a remote one may be deleted as soon as nobody does."""

    def __init__(self, entry: Entry, listing: Listing) -> None:
        self.entry, self._listing, self._downloads = entry, listing, listing.downloads
        self.name, self.choices, self.watches = without_secrets(entry.address), listing.choices, []
        self.is_remote = is_url(entry.address)
        self.disk_bytes = (entry.nbytes or 0) if self.is_remote else 0
        self.path = self._downloads.place(entry, self.disk_bytes) if self.is_remote else Path(entry.address)
        self._is_capped = self.is_remote and self._downloads.cap is not None
        self._opened: Shard | None = None
        self._holders = 0
        self._lock = threading.Lock()
        self._reads_ahead = False
        self._first: dict[int, list[Sample]] = {}
        if self._is_capped and entry.nbytes is None:
            raise UserError(
                f"{listing.name}: it gives no filesize for {self.name}, and disk_mb needs that; add it."
            )

    def __len__(self) -> int:
        return self.entry.samples

    def hold(self, is_abandoned: Callable[[], bool] = lambda: False) -> None:
        """Downloads and opens it, unless that has been done."""
        with self._lock:
            if self._opened is None:
                self._opened = self._fetch(is_abandoned) if self.is_remote else self._open_local()
                if self._reads_ahead:
                    self._opened.read_ahead()
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._is_capped and not self._holders:
                self._opened = None
                self._downloads.unpin(self.path)

    def read(self, index: int) -> Sample:
        return self._shard().read(index)

    def label(self, index: int) -> Label:
        return self._shard().label(index)

    def labels(self) -> Array:
        with self._held() as shard:
            return shard.labels()

    def key(self, index: int) -> str:
        return self._shard().key(index)

    def place(self, index: int) -> str:
        opened = self._opened
        return f"{self.name}, sample {index}" if opened is None else opened.place(index)

    def check_unchanged(self) -> None:
        if (opened := self._opened) is not None:
            opened.check_unchanged()

    def read_ahead(self) -> None:
        self._reads_ahead = True

    def index_bytes(self) -> int:
        return 0 if self._is_capped else _ROW_BYTES * len(self)

    @cached_property
    def version(self) -> object:
        if self.is_remote:
            return self.entry
        open_input(self.path).close()
        return os.path.realpath(self.path), version_of(self.path)

    def first(self, count: int) -> Iterable[Callable[[], Sample]]:
        """Every node asks, whichever shards it goes on to read. So of a tar, only the start is downloaded."""
        enough = next((asked for asked in self._first if asked >= count), count)
        if enough not in self._first:
            is_remote_tar = self.is_remote and self.name.endswith(".tar")
            with self._start(count) if is_remote_tar else self._held() as shard:
                self._first[count] = list(_readable(shard.first(count)))
        return (partial(Sample, *sample) for sample in self._first[enough][:count])

    def _shard(self) -> Shard:
        if self._opened is None:  # A reader that plans nothing ahead keeps what it has asked for.
            self.hold()
        assert self._opened is not None
        return self._opened

    @contextmanager
    def _held(self) -> Iterator[Shard]:
        self.hold()
        try:
            yield self._shard()
        finally:
            self.release()

    @contextmanager
    def _start(self, count: int) -> Iterator[Shard]:
        """A tar that ends after the first `count` samples, or later."""
        sample_bytes = self.disk_bytes // max(1, len(self)) or _USUAL_SAMPLE_BYTES
        nbytes = tar.BLOCK + 3 * sample_bytes * (count + 1) // 2
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "shard")
            while True:
                download_start(self.entry.address, path, nbytes)
                shard = self._open_download(path)
                # The last sample may lack some of its files.
                if path.stat().st_size < nbytes or len(list(shard.first(count + 1))) > count:
                    break
                nbytes *= 4
            yield shard

    def _open_local(self) -> Shard:
        return self._checked(open_shard(self.entry.address, self._listing.backend, self.choices))

    def _fetch(self, is_abandoned: Callable[[], bool]) -> Shard:
        def fill(path: Path) -> None:
            def is_too_large(nbytes: int) -> bool:
                return self._is_capped and nbytes > self.disk_bytes

            url = self.entry.address
            download(url, path, partial(looks_whole, url), lambda n: is_too_large(n) or is_abandoned())
            if is_abandoned():
                raise UserError(f"{self.name}: its download was stopped.")
            if is_too_large(path.stat().st_size):
                raise self._mismatch(f"it is larger than the filesize of {self.disk_bytes:,}")

        try:
            self._downloads.pin(self.path, fill)
            shard = self._open_download(self.path)
            shard.keeps_index = False  # It would outlast the shard, outside the cap.
            return self._checked(shard)
        except Exception:
            self._downloads.discard(self.path)  # The server may do better next time.
            raise

    def _open_download(self, path: Path) -> Shard:
        if decompressor(path):
            raise UserError(f"{self.name}: a remote shard in an index cannot be compressed; unpack it.")
        return open_download(self.entry.address, path, self._listing.backend, self.choices)

    def _checked(self, shard: Shard) -> Shard:
        listing, problems = self._listing, shard.prepare()
        if len(shard) != len(self):
            damage = f" Bad records are not counted, such as {problems[0]}." if problems else ""
            raise self._mismatch(f"it holds {len(shard):,} samples, not the {len(self):,}", damage)
        for problem in problems:
            listing.damage.found(problem, on_this_rank_alone=True)
        if (doubts := shard.doubts()) and not listing.has_warned:
            listing.has_warned = True
            logs.warning(doubts[0])
        return shard

    def _mismatch(self, problem: str, detail: str = "") -> UserError:
        remedy = "put the right shard there, or correct the index"
        return UserError(f"{self.name}: {problem} that {self._listing.name} gives; {remedy}.{detail}")


def _readable(readers: Iterable[Callable[[], Sample]]) -> Iterator[Sample]:
    for read in readers:
        with suppress(BadRecord):
            yield read()
