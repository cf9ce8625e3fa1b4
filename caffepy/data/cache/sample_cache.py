"""Looks a dataset's samples up in the node cache, and stores those that are missing."""

import math
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from caffepy import log
from caffepy.data.cache import databases
from caffepy.data.cache.databases import Database, Entry
from caffepy.data.images import Decoding
from caffepy.data.samples import Array, Field, Label
from caffepy.data.sources.dataset import Dataset
from caffepy.data.store.kept import digest
from caffepy.errors import UserError

Load = Callable[[int], tuple[Array, Label]]

MAX_WAITING_BYTES = 64 << 20


@dataclass(frozen=True)
class CacheSettings:
    name: str
    size_mb: float | None = None
    spill_dir: str = ""

    def __post_init__(self) -> None:
        databases.check_name(self.name)
        if self.size_mb is not None and not 0 <= self.size_mb < math.inf:
            raise UserError(f"the cache's size_mb is {self.size_mb}; make it 0 or more, or leave it out.")


class SampleCache:
    """One dataset's samples in a cache.

    A key starts with a digest of the files' versions and of the decoding, so a stale sample is never found.
    """

    def __init__(
        self, settings: CacheSettings, dataset: Dataset, decoding: Decoding, image: Field, label: Field
    ):
        self.hits = self.misses = 0
        self.patient = (
            False  # Whether loading waits for the writer. Training would rather store a sample later.
        )
        self._settings = settings
        self._dataset = dataset
        self._form = decoding, image.shape[2], image.dtype, label
        self._image, self._label = image, label
        self._header = struct.Struct(f"<qII{math.prod(label.shape)}d")  # The stamp, height, width and labels.
        self._lock = threading.Lock()
        self._prefix = b""
        self._writer: _Writer | None = None

    @contextmanager
    def lookup(self, load: Load) -> Iterator[Load]:
        """Gives a function that calls `load` only on a miss. Its arrays are valid inside the block."""
        writer = self._open()
        fresh: list[Entry] = []
        hits = misses = 0

        def cached_load(index: int) -> tuple[Array, Label]:
            nonlocal hits, misses
            key, stamp = self._prefix + index.to_bytes(8), self._dataset.stamp(index)
            for transaction in transactions:
                if (value := transaction.get(key)) and (found := self._unpack(value, stamp)):
                    hits += 1
                    return found
            misses += 1
            pixels, label = load(index)
            if not writer.full:
                fresh.append((key, self._pack(pixels, label, stamp)))
            return pixels, label

        with ExitStack() as stack:
            transactions = [stack.enter_context(tier.reading()) for tier in writer.tiers]
            yield cached_load
        writer.offer(fresh, self.patient)
        with self._lock:
            self.hits += hits
            self.misses += misses

    @property
    def is_full(self) -> bool:
        return self._writer is not None and self._writer.full

    def remarks(self) -> list[str]:
        lookups = self.hits + self.misses
        return (
            [f"cache '{self._settings.name}' hit rate {self.hits / lookups:.1%} of {lookups:,}"]
            if lookups
            else []
        )

    def close(self) -> None:
        if self._writer:
            self._writer.close(self.patient)
            self._writer = None

    def _open(self) -> "_Writer":
        import lmdb

        with self._lock:
            if self._writer is None:
                self._prefix = bytes.fromhex(digest(self._dataset.version(), self._form))
                source = digest(self._dataset.identity(), self._form).encode()
                name = self._settings.name
                try:
                    tiers = databases.open_tiers(name, self._settings.spill_dir)
                except lmdb.Error as error:
                    log.warning(f"Going on without the cache ({error}); try caffepy cache drop {name}")
                    tiers = []
                self._writer = _Writer(self._settings, tiers, source, self._prefix)
                weakref.finalize(self, self._writer.close, False)  # For scripts that never close their nets.
            return self._writer

    def _pack(self, pixels: Array, label: Label, stamp: int) -> bytes:
        labels = np.ravel(label) if self._label.shape else (label,)
        header = self._header.pack(stamp, *pixels.shape[:2], *labels)
        return b"".join([header, np.ascontiguousarray(pixels, self._image.dtype).data])

    def _unpack(self, value: memoryview, stamp: int) -> tuple[Array, Label] | None:
        stored_stamp, height, width, *labels = self._header.unpack_from(value)
        if stored_stamp != stamp:
            return None
        pixels = np.ndarray(
            (height, width, self._image.shape[2]), self._image.dtype, value, self._header.size
        )
        return pixels, np.reshape(labels, self._label.shape) if self._label.shape else labels[0]


class _Writer:
    """Stores samples from a thread of its own, so that loading never waits for another process's lock."""

    def __init__(
        self, settings: CacheSettings, tiers: Sequence[Database], source: bytes, prefix: bytes
    ) -> None:
        self.tiers = tiers
        self.full = not tiers
        self._settings = settings
        self._version = source, prefix
        self._waiting: list[Entry] = []
        self._waiting_bytes = 0
        self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="caffepy-cache", daemon=True)
        self._thread.start()

    def offer(self, entries: list[Entry], patient: bool) -> None:
        if not entries:
            return
        with self._changed:
            if patient:
                self._changed.wait_for(lambda: self._waiting_bytes < MAX_WAITING_BYTES)
            if self._waiting_bytes < MAX_WAITING_BYTES:
                self._waiting += entries
                self._waiting_bytes += sum(len(value) for _, value in entries)
                self._changed.notify_all()

    def close(self, patient: bool) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        if threading.current_thread() is not self._thread:
            self._thread.join(None if patient else 10)

    def _work(self) -> None:
        import lmdb

        superseded = False
        while entries := self._take():
            try:
                for tier in () if superseded else self.tiers:
                    tier.supersede(*self._version)
                superseded = True
                if not self.full and self._store(entries):
                    self._stop("is full; raise size_mb or set spill_dir to keep more")
            except (lmdb.Error, OSError) as error:
                self._stop(f"stops growing: {error}")

    def _take(self) -> list[Entry]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            entries, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self._changed.notify_all()
            return entries

    def _store(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        memory, *spills = self.tiers
        entries = memory.add(entries, self._room_in_memory)
        for spill in spills if entries else ():
            entries = spill.add(entries, lambda _: databases.room_on_disk(spills[0].folder))
        return entries

    def _room_in_memory(self, used: int) -> int:
        size_mb = self._settings.size_mb
        allowed = databases.room_in_memory(used) if size_mb is None else int(size_mb * 2**20) - used
        return min(allowed, databases.room_on_disk(self.tiers[0].folder))

    def _stop(self, reason: str) -> None:
        if not self.full:
            log.info(f"Cache '{self._settings.name}' {reason}")
        self.full = True
