"""Rows that wait on disk until it is known how many there are."""

import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from caffepy import comm, logs
from caffepy.data.outputs.row_file import row_file
from caffepy.data.samples import Array, Field, Indices
from caffepy.files import explain_write_errors

_PIECE_BYTES = 16 << 20


class _Spool:
    """This rank's rows for an HDF5 file. A sample that comes again replaces its earlier row."""

    def __init__(self, path: str, fields: Mapping[str, Field]) -> None:
        import h5py  # noqa: F401  Loading it at exit, when the rows may be published, would crash.

        self._path, self._fields = path, fields
        self._record = np.dtype([(name, dtype, shape) for name, (shape, dtype) in fields.items()])
        self._slots: dict[int, int] = {}  # By the sample's index.
        self._turns: dict[int, int] = {}  # When each sample came last.
        self._batches = self._unindexed_rows = 0
        with explain_write_errors(path):
            self._file = tempfile.TemporaryFile(dir=os.path.dirname(os.path.abspath(path)))  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False  # It may still be published at exit.

    def add(self, columns: Sequence[Array], indices: Indices | None) -> None:
        world, count = comm.world(), len(columns[0])
        if indices is None:
            indices = self._unindexed_rows + world.rank * count + np.arange(count)
            self._unindexed_rows += world.size * count
        records = np.empty(count, self._record)
        for name, values in zip(self._fields, columns, strict=True):
            records[name] = values
        with explain_write_errors(self._path):
            for row, index in enumerate(indices.tolist()):
                self._file.seek(self._slots.setdefault(index, len(self._slots)) * self._record.itemsize)
                self._file.write(records[row].tobytes())
                self._turns[index] = self._batches
        self._batches += 1

    def publish(self) -> None:
        """Called by all ranks together. Writes the samples seen, in index order."""
        world = comm.world()
        mine = np.array([list(self._turns), list(self._turns.values())], np.int64)
        everyone = world.allgather_object(mine)
        indices, turns = np.concatenate(everyone, axis=1)
        latest_first = np.argsort(-turns, kind="stable")
        seen, winners = np.unique(indices[latest_first], return_index=True)
        if not len(seen):
            return
        rows = np.full(len(indices), -1)
        rows[latest_first[winners]] = np.arange(len(seen))
        rows = rows[sum(part.shape[1] for part in everyone[: world.rank]) :][: len(self._slots)]

        step = max(1, _PIECE_BYTES // self._record.itemsize)
        self._file.seek(0)
        with row_file(self._path, len(seen), self._fields, world) as write:
            for start in range(0, len(rows), step):
                records = np.frombuffer(self._file.read(step * self._record.itemsize), self._record)
                kept = rows[start : start + step] >= 0
                for name in self._fields:
                    write(name, rows[start : start + step][kept], records[name][kept])
        logs.info(f"Wrote {len(seen)} rows to {self._path}")


class RowSink:
    """Takes batches, and writes their file when it is closed or, in a process by itself, forgotten."""

    def __init__(self, path: str, fields: Mapping[str, Field]) -> None:
        self._rows = _Spool(path, fields)
        self._is_published = False
        self._at_exit: weakref.finalize[..., RowSink] | None = None

    def add(self, columns: Sequence[Array], indices: Indices | None) -> None:
        """Without `indices`, rows are numbered as they come."""
        self._rows.add(columns, indices)
        # A script need not close its net. Under MPI it must, since ranks collect garbage at different times.
        if comm.world().size == 1 and self._at_exit is None:
            self._at_exit, self._is_published = weakref.finalize(self, self._rows.publish), False

    def close(self, publish: bool) -> None:
        if self._at_exit:
            self._at_exit.detach()
        if publish and not self._is_published:
            self._rows.publish()
        self._at_exit, self._is_published = None, True
