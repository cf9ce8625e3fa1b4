"""Files that a run reads: few are open at once, and a change to any of them is noticed."""

import os
import resource
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from caffepy.data.samples import BadRecord, check_record_size
from caffepy.errors import UserError
from caffepy.files import StrPath, open_input

T = TypeVar("T")

MAX_OPEN_FILES = 256

_STRETCH_BYTES = 2 << 20

_opened: deque[weakref.ref["Reopened[Any]"]] = deque()
_opening = threading.Lock()


class InputChanged(UserError):
    def __init__(self, name: StrPath, error: OSError | None = None) -> None:
        event = f"vanished while in use ({error.strerror})" if error else "changed while in use"
        super().__init__(f"{name}: it {event}; put it back, or use a copy that nothing writes to.")


class Watch:
    """Compares a file with how it was at first."""

    def __init__(self, path: StrPath, name: str = "") -> None:
        self._name, self._path = name or path, os.path.abspath(path)
        self._first = self._stamp()

    def check(self) -> None:
        if self._stamp() != self._first:
            raise InputChanged(self._name) from None

    def _stamp(self) -> int:
        try:
            return _stamp(os.stat(self._path))
        except OSError as error:
            raise InputChanged(self._name, error) from None


def _stamp(status: os.stat_result) -> int:
    """Never 0. It leaves out the inode and its time, which move with a backup, a chmod or a remount."""
    return hash((status.st_size, status.st_mtime_ns)) % (2**32 - 1) + 1


@contextmanager
def checked_after(checks: Iterable[Callable[[], None]]) -> Iterator[None]:
    """A change spoils what the block has read, and is the cause to report of whatever the block raised."""
    try:
        yield
    finally:
        for check in checks:
            check()


class Reopened(Generic[T]):
    """Gives something that closes its file when it is dropped. The oldest are dropped, and opened again."""

    def __init__(self, opener: Callable[[], T]) -> None:
        self._open = opener
        self._held: T | None = None

    def __call__(self) -> T:
        if (held := self._held) is None:
            held = self._held = self._open()
            most = min(MAX_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
            with _opening:
                _opened.append(weakref.ref(self))
                while len(_opened) > most:
                    if oldest := _opened.popleft()():
                        oldest._held = None
        return held


class _Descriptor:
    def __init__(self, path: str) -> None:
        with open_input(path) as file:
            self.number = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.number).atexit = False


class File:
    """Reads at any offset from any thread. Unlike a mapping, it cannot crash if the file is cut."""

    reads_ahead = False

    def __init__(self, path: Path) -> None:
        absolute = os.path.abspath(path)
        self.size = os.stat(absolute).st_size
        self._descriptor = Reopened(lambda: _Descriptor(absolute))
        self._stretches_asked: list[int] = []

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise BadRecord(f"the file is cut short: it ends at byte {self.size:,}")
        check_record_size(size)
        descriptor = self._descriptor()
        try:
            if self.reads_ahead and (stretch := offset // _STRETCH_BYTES) not in self._stretches_asked:
                # The kernel would take reads within a shuffle window for random ones, and fetch each alone.
                self._stretches_asked = [stretch, *self._stretches_asked[:255]]
                os.posix_fadvise(
                    descriptor.number, stretch * _STRETCH_BYTES, _STRETCH_BYTES, os.POSIX_FADV_WILLNEED
                )
            data = os.pread(descriptor.number, size, offset)
        except OSError as error:
            raise BadRecord(f"it cannot be read: {error.strerror}") from None
        if len(data) < size:
            raise BadRecord("the file is cut short")
        return data


class ImageFiles:
    """Numbered files that are read whole. Each must stay as it was when it was first looked at."""

    def __init__(self, count: int) -> None:
        self._stamps = np.zeros(count, np.uint32).data

    def read(self, number: int, path: str) -> bytes:
        try:
            with open(path, "rb", buffering=0) as file:
                size = self._compared(number, path, os.fstat(file.fileno())).st_size
                check_record_size(size)
                return file.read(size)
        except OSError as error:
            raise self._unreadable(number, path, error) from None

    def status(self, number: int, path: str) -> os.stat_result:
        try:
            return self._compared(number, path, os.stat(path))
        except OSError as error:
            raise self._unreadable(number, path, error) from None

    def _compared(self, number: int, path: str, status: os.stat_result) -> os.stat_result:
        stamp = _stamp(status)
        if self._stamps[number] not in (0, stamp):
            raise InputChanged(path)
        self._stamps[number] = stamp
        return status

    def _unreadable(self, number: int, path: str, error: OSError) -> Exception:
        was_there = self._stamps[number] != 0
        return InputChanged(path, error) if was_there else BadRecord(f"it cannot be read: {error.strerror}")
