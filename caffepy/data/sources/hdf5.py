"""HDF5 files whose datasets have one row for each sample."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from caffepy import hdf5_files
from caffepy.data import images
from caffepy.data.samples import (
    Array,
    BadRecord,
    Indices,
    Label,
    Sample,
    blocks,
    channels_last,
    check_record_size,
    class_id,
    runs,
)
from caffepy.data.sources.base import Choices, Shard, Writer, stored_label
from caffepy.data.sources.changes import Watch
from caffepy.data.sources.open_files import File, Reopened
from caffepy.errors import UserError, suggest
from caffepy.files import MissingFile, on_disk, open_input

_PIECE_BYTES = 16 << 20


def open_hdf5(name: str, chunk_cache_bytes: int = 1 << 20) -> Any:
    open_input(name).close()
    try:
        return hdf5_files.reading(name, chunk_cache_bytes)
    except OSError as error:
        raise UserError(f"{name}: not an HDF5 file, or a damaged one ({error}); check it.") from None


class Column:
    """One dataset, of which only the rows asked for are read."""

    def __init__(self, path: str, name: str, chunk_cache_bytes: int = 1 << 20) -> None:
        import h5py

        file, absolute = open_hdf5(path), os.path.abspath(on_disk(path))
        dataset = file.get(name)
        if not isinstance(dataset, h5py.Dataset):
            known = ", ".join(file) or "nothing"
            raise UserError(f"{path}: it has no dataset '{name}', but {known}.{suggest(name, file)}")
        if dataset.dtype.kind not in "biuf" or not dataset.shape or 0 in dataset.shape[1:]:
            raise UserError(f"{path}: '{name}' is not rows of numbers; store one row for each sample.")
        self._dataset = Reopened(lambda: open_hdf5(absolute, chunk_cache_bytes)[name])
        self.files = {file.filename, dataset.file.filename, *_virtual_sources(dataset)}
        self.length: int = dataset.shape[0]
        self.shape: tuple[int, ...] = dataset.shape[1:]
        self.dtype: np.dtype[Any] = dataset.dtype
        self._row_bytes = math.prod(self.shape) * self.dtype.itemsize
        try:
            check_record_size(self._row_bytes)
        except BadRecord as problem:
            raise UserError(f"{path}: a row of '{name}' is too large: {problem}.") from None
        # h5py lets one thread in at a time and takes long over each call, so plain storage is read directly.
        plain = (
            dataset.id.get_type().equal(h5py.h5t.py_create(self.dtype)) and not dataset.file.userblock_size
        )
        self._offset = dataset.id.get_offset() if plain else None
        self._file = None if self._offset is None else File(Path(dataset.file.filename))

    def row(self, index: int) -> Array:
        return np.asarray(self._run(index, 1)[0])

    def rows(self, indices: Indices) -> Array:
        values = np.empty((len(indices), *self.shape), self.dtype)
        for run in runs(indices, max(1, _PIECE_BYTES // self._row_bytes)):
            values[run] = self._run(int(indices[run.start]), run.stop - run.start)
        return values

    def _run(self, start: int, count: int) -> Array:
        if self._file:
            data = self._file.read(self._offset + start * self._row_bytes, count * self._row_bytes)
            return np.frombuffer(data, self.dtype).reshape(count, *self.shape)
        try:
            return np.asarray(self._dataset()[start : start + count])
        except OSError as error:
            raise BadRecord(f"it cannot be read: {error}") from None


def _virtual_sources(dataset: Any) -> Iterator[str]:
    """The library would fill the rows of a missing one with zeros."""
    path = dataset.file.filename
    for name in {each.file_name for each in dataset.virtual_sources()} - {"."} if dataset.is_virtual else ():
        beside = (os.path.join(os.path.dirname(path), each) for each in (name, os.path.basename(name)))
        if found := next(filter(os.path.isfile, [*beside, name]), None):
            yield found
        elif "%" not in name and "HDF5_VDS_PREFIX" not in os.environ:
            raise MissingFile(f"{path}: its virtual dataset {dataset.name} needs {name}; put that beside it.")


class Table:
    """Datasets of one file, with as many rows in each."""

    def __init__(self, path: str, names: Sequence[str], chunk_cache_bytes: int = 1 << 20) -> None:
        self.columns = [Column(path, name, chunk_cache_bytes) for name in names]
        self.watches = [Watch(file) for file in {file for column in self.columns for file in column.files}]
        self.length = self.columns[0].length
        if any(column.length != self.length for column in self.columns):
            counts = ", ".join(
                f"'{name}' has {each.length}" for name, each in zip(names, self.columns, strict=True)
            )
            raise UserError(
                f"{path}: the datasets differ in their number of rows: {counts}; make them equal."
            )


class Hdf5Shard(Shard):
    leaves_open = ("image_field", "label_field")

    def __init__(self, name: str, path: Path, choices: Choices) -> None:
        super().__init__(name, path, choices)
        labels = [choices.label_field or "label"] if choices.labelled else []
        table = Table(str(path), [choices.image_field or "data", *labels])
        self.watches, self._length = table.watches, table.length
        self._data = table.columns[0]
        self._labels = table.columns[1] if labels else None

    def __len__(self) -> int:
        return self._length

    def read(self, index: int) -> Sample:
        return Sample(channels_last(self._data.row(index)), self.label(index))

    def label(self, index: int) -> Label:
        if self._labels is None:
            return 0
        values = self._labels.row(index)
        if values.size > 1:
            return values
        return float(values.item()) if values.dtype.kind == "f" else class_id(int(values.item()))

    def read_labels(self) -> Array:
        column = self._labels
        if column and math.prod(column.shape) == 1:
            with suppress(BadRecord):  # Then the bad rows are found one by one.
                labels = np.empty(len(self))
                for block in blocks(len(self)):
                    values = labels[block] = column.rows(np.arange(block.start, block.stop)).ravel()
                    if values.dtype.kind != "f":
                        class_id(max(int(values.min()), int(values.max()), key=abs))
                return labels
        return super().read_labels()

    def place(self, index: int) -> str:
        return f"{self.name}, row {index}"


class Hdf5Writer(Writer):
    """Writes `data` as (N, C, H, W) and `label`, which Caffe's HDF5Data reads too."""

    suffix = ".h5"
    holds_files = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._output = hdf5_files.Output(path)
        self._file = self._output.file
        self._waiting: dict[str, list[Array]] = {"data": [], "label": []}
        self._shapes: tuple[tuple[int, ...], ...] = ()

    @staticmethod
    def storable(sample: Sample) -> Sample:
        return Sample(images.Decoding()(sample.content), sample.label)

    def add(self, key: str, sample: Sample) -> None:
        values, label = np.asarray(sample.content).transpose(2, 0, 1), np.asarray(sample.label)
        self._shapes = self._shapes or (values.shape, label.shape)
        if (values.shape, label.shape) != self._shapes:
            raise BadRecord(
                f"its shape is {values.shape}, not {self._shapes[0]}; HDF5 needs one size, so resize"
            )
        self._waiting["data"].append(values)
        self._waiting["label"].append(stored_label(label))
        if len(self._waiting["data"]) * values.nbytes > _PIECE_BYTES:
            self._flush()

    def close(self) -> None:
        with closing(self._output):
            if self._waiting["data"]:
                self._flush()

    def _flush(self) -> None:
        for name, waiting in self._waiting.items():
            rows = np.stack(waiting)
            waiting.clear()
            if name not in self._file:
                shape, chunk = rows.shape[1:], max(1, 4096 // rows[0].nbytes)
                self._file.create_dataset(
                    name, (0, *shape), rows.dtype, maxshape=(None, *shape), chunks=(chunk, *shape)
                )
            dataset = self._file[name]
            if not np.array_equal(rows.astype(dataset.dtype), rows, equal_nan=True):
                raise BadRecord(f"'{name}' began as {dataset.dtype} and goes on as {rows.dtype}")
            dataset.resize(len(dataset) + len(rows), axis=0)
            dataset[-len(rows) :] = rows
        self._output.check()
