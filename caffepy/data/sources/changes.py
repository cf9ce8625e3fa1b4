"""Notices that an input has changed or vanished while a run reads it."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from caffepy import logs
from caffepy.data.samples import BadRecord, check_record_size, spread_over
from caffepy.errors import UserError
from caffepy.files import StrPath

# Of a larger file only some blocks are compared: every run would otherwise start by reading all its data.
_WHOLE_BYTES = 4 << 20
_BLOCKS, _BLOCK_BYTES = 16, 4096


class InputChanged(UserError):
    def __init__(self, name: StrPath, error: OSError | None = None) -> None:
        event = f"vanished while in use ({error.strerror})" if error else "changed while in use"
        super().__init__(f"{name}: it {event}; put it back, or use a copy that nothing writes to.")


class Watch:
    """Compares a file with how it was at first. A new time alone, as from `touch` or a copy, is no change."""

    def __init__(self, path: StrPath, name: str = "") -> None:
        self._name, self._path = name or path, os.path.abspath(path)
        with self._present():
            status = os.stat(self._path)
            self._stamp, self._size = _stamp(status), status.st_size
            self._checksum = self._read_checksum()

    def check(self) -> None:
        with self._present():
            status = os.stat(self._path)
            if _stamp(status) == self._stamp:
                return
            if status.st_size != self._size or self._read_checksum() != self._checksum:
                raise InputChanged(self._name) from None
        self._stamp = _stamp(status)
        if self._size > _WHOLE_BYTES:
            logs.warning(
                f"{self._name}: it has a new time, but the same size and the same bytes in {_BLOCKS} places, "
                "so the run goes on; if it was edited, put it back and resume from an earlier snapshot",
                every_rank=True,
            )

    def _read_checksum(self) -> int:
        if not self._size:  # It may be a pipe, which can be read only once.
            return 0
        with open(self._path, "rb", buffering=0) as file:
            if self._size <= _WHOLE_BYTES:
                return zlib.crc32(file.read())
            starts = spread_over(self._size - _BLOCK_BYTES + 1, _BLOCKS).tolist()
            return zlib.crc32(b"".join(os.pread(file.fileno(), _BLOCK_BYTES, start) for start in starts))

    @contextmanager
    def _present(self) -> Iterator[None]:
        try:
            yield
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
        self._checksums = np.zeros(count, np.uint32).data  # 0 until the file is read.

    def read(self, number: int, path: str) -> bytes:
        try:
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                check_record_size(status.st_size)
                content = file.read(status.st_size)
        except OSError as error:
            raise self._unreadable(number, path, error) from None
        stamp, checksum = _stamp(status), zlib.crc32(content) or 1
        # The stamp alone would miss a change that comes between taking it and reading.
        known = self._checksums[number]
        is_same = checksum == known if known else self._stamps[number] in (0, stamp)
        if not is_same or len(content) != status.st_size:
            raise InputChanged(path)
        self._stamps[number], self._checksums[number] = stamp, checksum
        return content

    def status(self, number: int, path: str) -> os.stat_result:
        try:
            status = os.stat(path)
        except OSError as error:
            raise self._unreadable(number, path, error) from None
        if not self._stamps[number]:
            self._stamps[number] = _stamp(status)
        elif self._stamps[number] != _stamp(status):
            self.read(number, path)  # It compares the bytes.
        return status

    def _unreadable(self, number: int, path: str, error: OSError) -> Exception:
        was_there = self._stamps[number] != 0
        return InputChanged(path, error) if was_there else BadRecord(f"it cannot be read: {error.strerror}")
