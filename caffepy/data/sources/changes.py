"""Notices that an input has changed or vanished while a run reads it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from caffepy.data.samples import BadRecord, check_record_size
from caffepy.errors import UserError
from caffepy.files import StrPath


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
