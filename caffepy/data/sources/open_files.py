"""Reads from any number of files while only a few are open."""

import os
import resource
import threading
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from caffepy.data.samples import BadRecord, check_record_size
from caffepy.files import open_input

T = TypeVar("T")

MAX_OPEN_FILES = 256

_STRETCH_BYTES = 2 << 20

_opened: deque[weakref.ref["Reopened[Any]"]] = deque()
_opening = threading.Lock()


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
