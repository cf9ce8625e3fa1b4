"""Opens HDF5 files so that neither a script's own handles nor a full disk can upset the library."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from caffepy.files import StrPath, on_disk

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNATURE_OFFSETS = (0, 512, 1024, 2048, 4096)  # MATLAB puts a block of its own in front.
START_BYTES = _SIGNATURE_OFFSETS[-1] + len(_SIGNATURE)


def is_hdf5(start: Any) -> bool:
    """Judges by the first `START_BYTES` of a file."""
    return any(start[at : at + len(_SIGNATURE)] == _SIGNATURE for at in _SIGNATURE_OFFSETS)


def reading(path: StrPath, chunk_cache_bytes: int = 1 << 20) -> Any:
    """Takes no lock. HDF5 would then refuse a script the same file, were it opened with the usual driver."""
    import h5py

    return h5py.File(
        on_disk(os.fspath(path)), "r", driver="stdio", locking=False, rdcc_nbytes=chunk_cache_bytes
    )


class Output:
    """An HDF5 file to write. The library crashes after a failed write, so it never hears of one."""

    def __init__(self, path: StrPath, mode: str = "w") -> None:
        import h5py

        self._raw = _QuietFile(path, "w+" if mode == "w" else mode)
        self.file = h5py.File(self._raw, mode)

    def check(self) -> None:
        """Raises the error of the first write that failed."""
        if self._raw.failure:
            raise self._raw.failure

    def close(self) -> None:
        try:
            with self._raw:
                self.file.close()
        finally:
            self.check()


@contextmanager
def writing(path: StrPath, mode: str = "w") -> Iterator[Any]:
    output = Output(path, mode)
    try:
        yield output.file
    finally:
        output.close()


class _QuietFile(io.FileIO):
    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data)
        with self._noting_failure():
            while left:
                left = left[super().write(left) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or OSError(error.errno, error.strerror, self.name)
