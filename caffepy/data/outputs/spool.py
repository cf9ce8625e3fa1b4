"""Rows that wait on disk until it is known how many there are."""

import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from caffepy.comm import World
from caffepy.data.outputs.row_file import row_file
from caffepy.data.samples import Array, Field, Indices
from caffepy.files import explain_write_errors

_PIECE_BYTES = 16 << 20


class RowSpool:
    """Collects this rank's rows for an HDF5 file. A sample that comes again replaces its earlier row."""

    def __init__(self, path: str, fields: Mapping[str, Field]) -> None:
        self.path = path
        self.fields = fields
        self.batches = 0
        self._record = np.dtype([(name, dtype, shape) for name, (shape, dtype) in fields.items()])
        self._slots: dict[int, int] = {}  # By the sample's index.
        self._turns: dict[int, int] = {}  # When each sample came last.
        with explain_write_errors(path):
            self._file = tempfile.TemporaryFile(dir=os.path.dirname(os.path.abspath(path)))  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False  # It may still be published at exit.

    def add(self, indices: Indices, columns: Sequence[Array]) -> None:
        records = np.empty(len(indices), self._record)
        for name, values in zip(self.fields, columns, strict=True):
            records[name] = values
        with explain_write_errors(self.path):
            for row, index in enumerate(indices.tolist()):
                self._file.seek(self._slots.setdefault(index, len(self._slots)) * self._record.itemsize)
                self._file.write(records[row].tobytes())
                self._turns[index] = self.batches
        self.batches += 1

    def publish(self, world: World) -> int:
        """Called by all ranks together. Writes the samples seen, in index order, and gives their number."""
        mine = np.array([list(self._turns), list(self._turns.values())], np.int64)
        everyone = world.allgather_object(mine)
        indices, turns = np.concatenate(everyone, axis=1)
        latest_first = np.argsort(-turns, kind="stable")
        seen, winners = np.unique(indices[latest_first], return_index=True)
        if not len(seen):
            return 0
        rows = np.full(len(indices), -1)
        rows[latest_first[winners]] = np.arange(len(seen))
        rows = rows[sum(part.shape[1] for part in everyone[: world.rank]) :][: len(self._slots)]

        step = max(1, _PIECE_BYTES // self._record.itemsize)
        self._file.seek(0)
        with row_file(self.path, len(seen), self.fields, world) as write:
            for start in range(0, len(rows), step):
                records = np.frombuffer(self._file.read(step * self._record.itemsize), self._record)
                kept = rows[start : start + step] >= 0
                for name in self.fields:
                    write(name, rows[start : start + step][kept], records[name][kept])
        return len(seen)
