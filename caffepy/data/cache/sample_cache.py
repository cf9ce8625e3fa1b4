"""Looks a dataset's samples up in the node cache, and stores those that are missing."""

import math
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from caffepy import logs
from caffepy.data.cache import databases
from caffepy.data.cache.databases import Database, Entry
from caffepy.data.images import Decoding
from caffepy.data.samples import Array, Field, Label
from caffepy.data.sources.dataset import Dataset
from caffepy.data.store.kept import digest
from caffepy.errors import UserError

Load = Callable[[int], tuple[Array, Label]]

MAX_WAITING_BYTES = 64 << 20
MAX_WAIT_SECONDS = 5  # For the cache to open, and for the last samples to be stored.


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
        self.patient = False  # Whether loading waits for the writer. Training stores a sample later instead.
        self.failure = ""  # Why the cache stepped aside, once it has been closed.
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
            try:
                for transaction in transactions:
                    if (value := transaction.get(key)) and (found := self._unpack(value, stamp)):
                        hits += 1
                        return found
            except Exception as error:
                writer.step_aside(error)
            misses += 1
            pixels, label = load(index)
            if not writer.full:
                fresh.append((key, self._pack(pixels, label, stamp)))
            return pixels, label

        with ExitStack() as stack:
            transactions = []
            try:
                transactions = [stack.enter_context(tier.reading()) for tier in writer.tiers]
            except Exception as error:
                writer.step_aside(error)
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
            self.failure, self._writer = self._writer.failure, None

    def _open(self) -> "_Writer":
        with self._lock:
            if self._writer is None:
                self._prefix = bytes.fromhex(digest(self._dataset.version(), self._form))
                source = digest(self._dataset.identity(), self._form).encode()
                self._writer = _Writer(self._settings, source, self._prefix, self.patient)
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
    """Opens the cache and stores samples from a thread, so that loading waits for no other process's lock.

    The cache only saves time, so whatever goes wrong with it is a warning."""

    def __init__(self, settings: CacheSettings, source: bytes, prefix: bytes, patient: bool) -> None:
        self.full = False
        self.failure = ""
        self._tiers: list[Database] = []
        self._opened = threading.Event()
        self._settings = settings
        self._version = source, prefix
        self._waiting: list[Entry] = []
        self._waiting_bytes = 0
        self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="caffepy-cache", daemon=True)
        self._thread.start()
        if not self._opened.wait(None if patient else MAX_WAIT_SECONDS):
            self.step_aside(f"it did not open within {MAX_WAIT_SECONDS} s")

    @property
    def tiers(self) -> list[Database]:
        return [] if self.failure else self._tiers

    def step_aside(self, cause: object) -> None:
        name = self._settings.name
        with self._changed:
            if not self.failure:
                self.failure, self.full = f"{str(cause).rstrip('.')}; try caffepy cache drop {name}", True
                logs.warning(f"Going on without the cache '{name}': {self.failure}")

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
            self._thread.join(None if patient else MAX_WAIT_SECONDS)

    def _work(self) -> None:
        try:
            self._tiers = databases.open_tiers(self._settings.name, self._settings.spill_dir)
        except Exception as error:
            self.step_aside(error)
        self._opened.set()
        superseded = False
        while entries := self._take():
            try:
                for tier in () if superseded else self.tiers:
                    tier.supersede(*self._version)
                superseded = True
                if not self.full and self._store(entries):
                    self._stop_growing(
                        "is full; raise size_mb, free some space or set spill_dir to keep more"
                    )
            except Exception as error:
                self._stop_growing(f"stops growing: {error}")

    def _take(self) -> list[Entry]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            entries, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self._changed.notify_all()
            return entries

    def _store(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        memory, *spills = self._tiers
        entries = memory.add(entries, self._room_in_memory)
        for spill in spills if entries else ():
            entries = spill.add(entries, lambda _: databases.room_on_disk(spills[0].folder))
        return entries

    def _room_in_memory(self, used: int) -> int:
        size_mb = self._settings.size_mb
        allowed = databases.room_in_memory(used) if size_mb is None else int(size_mb * 2**20) - used
        return min(allowed, databases.room_on_disk(self._tiers[0].folder))

    def _stop_growing(self, reason: str) -> None:
        if not self.full:
            logs.warning(f"Cache '{self._settings.name}' {reason}")
        self.full = True
