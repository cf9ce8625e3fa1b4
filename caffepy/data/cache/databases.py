"""Where the node cache lives: an LMDB in shared memory for each name, and one on disk for what spills."""

import mmap
import os
import re
import shutil
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from caffepy.data.store.kept import private_folder
from caffepy.errors import UserError, suggest
from caffepy.host_memory import host_memory

Entry = tuple[bytes, bytes]

_OVERHEAD = 32  # What LMDB adds to an entry, at most.
_LOCK_BYTES = 256 << 10  # More than its table of readers takes.
_SPILLS = "spills"
# Keys that say which version of a source is stored sort after all samples. They are not in a database of
# their own, because opening one would wait for the write lock.
_SOURCE = b"\xff" * 11

_opened: "weakref.WeakValueDictionary[Path, Database]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


class Database:
    """One LMDB. A process may open a path only once, so get it from `Database.at`."""

    def __init__(self, folder: Path, durable: bool) -> None:
        import lmdb

        self.folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)
        # LMDB maps its files, so a page that a full disk cannot supply would be a SIGBUS.
        with open(folder / "lock.mdb", "ab", opener=partial(os.open, mode=0o600)) as lock:
            os.posix_fallocate(lock.fileno(), 0, _LOCK_BYTES)
        self._environment = lmdb.open(
            bytes(folder),
            map_size=min(shutil.disk_usage(folder.parent).total or 1 << 40, 1 << 42),  # Only address space.
            mode=0o700,
            max_readers=2048,
            sync=durable,
            metasync=False,
            readahead=False,
            meminit=False,
        )
        self._environment.reader_check()  # Frees what killed processes held.
        self._data = os.open(folder / "data.mdb", os.O_RDONLY)
        weakref.finalize(self, os.close, self._data).atexit = False
        self._least_bytes = 2 * mmap.PAGESIZE
        with self.reading() as transaction:
            self._least_bytes = _bytes_in_use(transaction)

    @staticmethod
    def at(folder: Path, durable: bool = False) -> "Database":
        with _opening:
            database = _opened.get(folder) or Database(folder, durable)
            _opened[folder] = database
            return database

    def reading(self) -> Any:
        """A transaction whose values are views of the shared pages. It never waits for a writer."""
        return self._begin(buffers=True)

    def count(self) -> int:
        with self.reading() as transaction:
            cursor = transaction.cursor()
            sources = sum(1 for _ in cursor) if cursor.set_range(_SOURCE) else 0
            return int(transaction.stat()["entries"]) - sources

    def add(self, entries: Sequence[Entry], room: Callable[[int], int]) -> Sequence[Entry]:
        """Stores the entries for which there is `room(bytes in use)`, and gives back the others."""
        with self._begin(write=True) as transaction:
            size, left = transaction.stat()["psize"], room(_bytes_in_use(transaction))
            for stored, (key, value) in enumerate(entries):
                if transaction.get(key) == value:  # Another rank was first.
                    continue
                needed = len(key) + len(value) + _OVERHEAD
                left -= 2 * needed if 2 * needed < size else needed + -needed % size
                if left < 0:
                    return entries[stored:]
                transaction.put(key, value)
        return []

    def supersede(self, source: bytes, prefix: bytes) -> None:
        """Deletes the samples of the version of a source that came before the one with this key prefix."""
        with self._begin(write=True) as transaction:
            old = transaction.replace(_SOURCE + source, prefix)
            cursor = transaction.cursor()
            if old not in (None, prefix) and cursor.set_range(old):
                while cursor.key().startswith(old):
                    cursor.delete()

    def _begin(self, **options: Any) -> Any:
        least, size = self._least_bytes, os.fstat(self._data).st_size
        if size < least:  # An LMDB never shrinks, and reading past its end is a SIGBUS too.
            raise OSError(f"{self.folder} was cut short")
        self._least_bytes = size
        return self._environment.begin(**options)


def _bytes_in_use(transaction: Any) -> int:
    pages = transaction.stat()
    return int(pages["psize"] * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"]))


class Summary(NamedTuple):
    name: str
    samples: int
    memory_bytes: int
    spilled_samples: int
    spill_bytes: int
    path: str


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
        raise UserError(f"{name!r} cannot name a cache; use up to 64 letters, digits, '_', '-' and '.'.")


def root() -> Path:
    usual = "/dev/shm" if os.path.isdir("/dev/shm") else "/tmp"
    return private_folder(Path(os.environ.get("CAFFEPY_CACHE_DIR") or usual).resolve(), "caffepy")


def open_tiers(name: str, spill_dir: str) -> list[Database]:
    tiers = [Database.at(root() / name)]
    if spill_dir:
        folder = private_folder(Path(os.path.expanduser(spill_dir)).resolve(), "caffepy-spill") / name
        tiers.append(Database.at(folder, durable=True))
        if folder not in _spills(name):
            with open(root() / name / _SPILLS, "ab") as listing:
                listing.write(bytes(folder) + b"\0")
    return tiers


def summaries() -> list[Summary]:
    return [
        Summary(
            name,
            sum(map(_count, [root() / name, *_spills(name)])),
            _bytes(root() / name),
            sum(map(_count, _spills(name))),
            sum(map(_bytes, _spills(name))),
            str(root() / name),
        )
        for name in names()
    ]


def names() -> list[str]:
    return sorted(folder.name for folder in root().iterdir())


def drop(name: str) -> None:
    """A job that is using the cache keeps its copy until it ends."""
    if name not in names():
        raise UserError(
            f"there is no cache '{name}' on this node; see caffepy cache list.{suggest(name, names())}"
        )
    for folder in [*_spills(name), root() / name]:
        shutil.rmtree(folder)


def room_on_disk(folder: Path) -> int:
    """A twentieth is left free, since MPI needs shared memory too, and snapshots need the disk."""
    usage = shutil.disk_usage(folder.parent)
    return usage.free - max(16 << 20, min(usage.total // 20, 8 << 30))


def room_in_memory(used: int) -> int:
    """Without `size_mb`, a cache takes up to half of the job's memory, and leaves an eighth free."""
    total, available = host_memory()
    return min(total // 2 - used, available - total // 8)


def _spills(name: str) -> list[Path]:
    listing = root() / name / _SPILLS
    paths = listing.read_bytes().split(b"\0")[:-1] if listing.exists() else []
    return [folder for path in dict.fromkeys(paths) if (folder := Path(os.fsdecode(path))).exists()]


def _count(folder: Path) -> int:
    import lmdb

    try:
        return Database.at(folder).count()
    except (lmdb.Error, OSError):
        return 0


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_blocks * 512 for file in folder.glob("data.mdb"))
