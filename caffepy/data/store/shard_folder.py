"""The downloaded shards of one source, shared by the processes that use one store.

A process pins the shards that it is reading. To stay under a cap, those that nobody pins are deleted.
"""

import fcntl
import os
import shutil
import struct
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from caffepy.data.store.kept import digest, locked, store_folder
from caffepy.files import explain_write_errors, publish

_RANGE = struct.Struct("hhqqi")  # C's `struct flock`


class ShardFolder:
    """Each shard has a folder named `<number>-<bytes>`, which claims its room before the download starts."""

    def __init__(self, source: str, cap: int | None) -> None:
        self.cap = cap
        self.path = store_folder() / "shards" / digest(source)
        self._pins: int | None = None  # A pin is a lock on one byte of this file. It ends with its process.

    def place(self, version: object, nbytes: int) -> Path:
        """Where a shard is, once it has been downloaded."""
        return self.path / f"{int(digest(version)[:15], 16)}-{nbytes}" / "shard"

    def pin(self, place: Path, download: Callable[[Path], None]) -> None:
        """Keeps the shard until `unpin`. If it is missing, one process downloads it while the others wait."""
        folder, draft = place.parent, place.with_name("draft")
        with explain_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with locked(self.path / "lock"):
                if self._pins is None:
                    self._pins = os.open(self.path / "pins", os.O_RDWR | os.O_CREAT, 0o666)
                    weakref.finalize(self, os.close, self._pins).atexit = False
                _lock(self._pins, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, folder)
                folder.mkdir(exist_ok=True)
                os.utime(folder)
                self._make_room()
            with locked(folder / "lock"):
                if not place.exists():
                    download(draft)
                    publish(draft, place)

    def unpin(self, place: Path) -> None:
        if self._pins is not None:
            _lock(self._pins, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, place.parent)

    def discard(self, place: Path) -> None:
        """Unpins a shard that is bad or did not come. The last process to do so deletes it."""
        with suppress(OSError), locked(self.path / "lock"):
            self.unpin(place)
            self._delete_unless_pinned(place.parent)

    def _make_room(self) -> None:
        if self.cap is None:
            return
        folders = sorted(self.path.glob("*-*"), key=os.path.getmtime)
        excess = sum(map(_claimed_bytes, folders)) - self.cap
        for folder in folders:
            if excess > 0 and self._delete_unless_pinned(folder):
                excess -= _claimed_bytes(folder)

    def _delete_unless_pinned(self, folder: Path) -> bool:
        with open(self.path / "pins", "rb") as pins:  # Opened anew, it shows this process's pins too.
            is_free = _lock(pins.fileno(), fcntl.F_OFD_GETLK, fcntl.F_WRLCK, folder)
        if is_free:
            shutil.rmtree(folder)
        return is_free


def _claimed_bytes(folder: Path) -> int:
    return int(folder.name.partition("-")[2])


def _lock(descriptor: int, command: int, kind: int, folder: Path) -> bool:
    """Sets, clears or looks at the lock on a shard's byte, and tells whether it found the byte free."""
    byte = int(folder.name.partition("-")[0])
    answer = fcntl.fcntl(descriptor, command, _RANGE.pack(kind, os.SEEK_SET, byte, 1, 0))
    return bool(_RANGE.unpack(answer)[0] == fcntl.F_UNLCK)
