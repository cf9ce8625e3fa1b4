"""Rows of several HDF5 datasets, from a list of files."""

import os
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from caffepy.data.feed import Batch, Loader
from caffepy.data.samples import Array, BadRecord, Field, Indices
from caffepy.data.sources.changes import Watch, checked_after
from caffepy.data.sources.hdf5 import Table
from caffepy.data.sources.open_files import MAX_OPEN_FILES
from caffepy.data.sources.paths import expand
from caffepy.errors import UserError
from caffepy.files import MissingFile, on_disk, open_input, read_as_written
from caffepy.hdf5_files import START_BYTES, is_hdf5
from caffepy.text import cells, lines

_CHUNK_CACHE_BYTES = 128 << 20  # For each dataset, over all files.
_MAX_LIST_BYTES = 64 << 20


class TableLoader(Loader):
    """Field str(k) holds the k-th dataset. Bytes stay bytes, other integers become int32, the rest `real`."""

    parallel = False

    def __init__(self, source: str, datasets: Sequence[str], real: np.dtype) -> None:
        self.name = source
        self._datasets = datasets
        listings = expand(source)
        self._paths = [path for listing in listings for path in _files_in(listing)]
        self._list_watches = [Watch(listing) for listing in set(listings) - set(self._paths)]
        first = self._open(self._paths[0]).columns
        self.fields = {
            str(number): Field(column.shape, _delivered(column.dtype, real))
            for number, column in enumerate(first)
        }

    def __len__(self) -> int:
        return int(self._starts[-1])

    def fill(self, rows: Batch, luck: NDArray[np.uint64]) -> None:
        files = np.searchsorted(self._starts, rows["index"], side="right") - 1
        for watch in self._list_watches:
            watch.check()
        for file in np.unique(files).tolist():
            with checked_after(watch.check for watch in self._tables[file].watches):
                self._fill_from(file, rows, np.flatnonzero(files == file))

    def column(self, number: int, indices: Indices) -> Array:
        """One dataset's rows, as they are delivered."""
        files = np.searchsorted(self._starts, indices, side="right") - 1
        parts = [
            self._tables[file].columns[number].rows(indices[files == file] - self._starts[file])
            for file in np.unique(files).tolist()
        ]
        return np.concatenate(parts).astype(self.fields[str(number)].dtype)

    def contents(self, indices: Indices) -> Iterator[bytes]:
        return (self.column(0, index).tobytes() for index in indices[:, None])

    def describe(self, index: int) -> str:
        file = int(np.searchsorted(self._starts, index, side="right")) - 1
        return f"{self._paths[file]}, row {index - self._starts[file]}"

    def files(self) -> list[str]:
        return [self.name, *self._paths]

    def fingerprint(self) -> int:
        rows = {name: np.zeros((3, *shape), dtype) for name, (shape, dtype) in self.fields.items()}
        self.fill({**rows, "index": np.array([0, len(self) // 2, len(self) - 1])}, np.zeros(3, np.uint64))
        return zlib.crc32(b"".join(values.tobytes() for values in rows.values()))

    def _fill_from(self, file: int, rows: Batch, chosen: Indices) -> None:
        for number, column in enumerate(self._tables[file].columns):
            destination = rows[str(number)]
            try:
                values = column.rows(rows["index"][chosen] - self._starts[file])
                destination[chosen] = _fitting(values, destination.dtype)
            except BadRecord as problem:
                raise UserError(
                    f"{self._paths[file]}, '{self._datasets[number]}': {problem}; repair it."
                ) from None

    @cached_property
    def _tables(self) -> list[Table]:
        tables = [self._open(path) for path in self._paths]
        for path, table in zip(self._paths, tables, strict=True):
            for name, column, field in zip(self._datasets, table.columns, self.fields.values(), strict=True):
                if column.shape != field.shape:
                    raise UserError(
                        f"{path}: a row of '{name}' has shape {column.shape}, but {field.shape} in "
                        f"{self._paths[0]}; make them equal."
                    )
        return tables

    @cached_property
    def _starts(self) -> Indices:
        starts = np.cumsum([0, *(table.length for table in self._tables)])
        if not starts[-1]:
            raise UserError(f"{self.name}: its files hold no rows; check them.")
        return starts

    def _open(self, path: str) -> Table:
        return Table(path, self._datasets, _CHUNK_CACHE_BYTES // min(len(self._paths), MAX_OPEN_FILES))


def _delivered(stored: np.dtype, real: np.dtype) -> np.dtype:
    return real if stored.kind == "f" else np.dtype(np.uint8 if stored == np.uint8 else np.int32)


def _fitting(values: Array, dtype: np.dtype) -> Array:
    if dtype.kind != "f" and not np.can_cast(values.dtype, dtype):
        limits = np.iinfo(dtype)
        if not ((limits.min <= values) & (values <= limits.max) & (values == np.round(values))).all():
            raise BadRecord(f"it has values that do not fit {dtype}, in which the first file's are delivered")
    return values


def _files_in(listing: str) -> list[str]:
    """The files that a list names, apart by white space. An HDF5 file stands for itself."""
    with open_input(listing) as file:
        if is_hdf5(file.read(START_BYTES)):
            return [listing]
    paths = []
    for number, line in lines(read_as_written(listing, _MAX_LIST_BYTES)):
        if line.startswith("#"):
            continue
        for name in [line] if _find(line, listing) else cells(line, None):
            if not (path := _find(name, listing)):
                raise MissingFile(f"{listing}:{number}: no such file {name[:200]!r}; check the path.")
            paths.append(path)
    if not paths:
        raise UserError(f"{listing}: it lists no files; write the path of an HDF5 file on each line.")
    return paths


def _find(name: str, listing: str) -> str | None:
    """A path starts from the working folder, as in Caffe, or else from the list's."""
    folders = "", os.path.join(os.path.dirname(listing), "")
    return next(filter(os.path.isfile, (os.path.join(each, on_disk(name, each)) for each in folders)), None)
