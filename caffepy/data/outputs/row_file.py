"""One HDF5 file that all ranks write together, each its own rows."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from caffepy import hdf5_files
from caffepy.comm import World
from caffepy.data.samples import Array, Field, Indices, runs
from caffepy.errors import UserError
from caffepy.files import atomic_path, explain_write_errors

MAX_TRANSFER_BYTES = 1 << 30  # MPI-IO and Linux both stop short of 2 GiB in one call.

WriteRows = Callable[[str, Indices, Array], None]  # The dataset, the row numbers and the rows.
_WriteRun = Callable[[str, int, Array], None]  # The dataset, the first row's number and adjacent rows.


@contextmanager
def row_file(
    path: str,
    length: int,
    fields: Mapping[str, Field],
    world: World,
    attributes: Mapping[str, Any] | None = None,
    add_more: Callable[[Any], None] | None = None,
) -> Iterator[WriteRows]:
    """All ranks enter together. The file appears when all have left without an error.

    Where h5py is built for MPI, its mpio driver is used. Elsewhere the first rank lays out the file, and the
    others write at their rows' offsets, which also gives one plain file with no parts beside it.
    At the end the first rank alone calls `add_more` with the open file.
    """
    import h5py

    opener = _through_mpio if world.size > 1 and h5py.get_config().mpi else _through_offsets
    with ExitStack() as stack:
        draft = world.broadcast_object(str(stack.enter_context(atomic_path(path))) if world.rank == 0 else "")
        if not os.path.isfile(draft):
            raise UserError(
                f"{path}: rank {world.rank} cannot write there; choose a file that all nodes see."
            )
        with opener(draft, length, fields, world) as write_run:
            yield partial(_write_rows, path, write_run, fields)
        world.barrier()
        if (attributes or add_more) and world.rank == 0:
            with explain_write_errors(path), hdf5_files.writing(draft, "r+") as file:
                file.attrs.update(attributes or {})
                if add_more:
                    add_more(file)


def _write_rows(
    path: str, write_run: _WriteRun, fields: Mapping[str, Field], name: str, rows: Indices, values: Array
) -> None:
    field = fields[name]
    for run in runs(rows, max(1, MAX_TRANSFER_BYTES // max(1, field.nbytes))) if field.nbytes else ():
        with explain_write_errors(path):
            write_run(name, int(rows[run.start]), np.ascontiguousarray(values[run], field.dtype))


def _create_datasets(file: Any, length: int, fields: Mapping[str, Field]) -> dict[str, Any]:
    """Contiguous, placed at once and not filled, so that an unwritten row is a hole that reads as zeros."""
    import h5py

    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    try:
        return {
            name: file.create_dataset(name, (length, *shape), dtype, dcpl=layout, fill_time="never")
            for name, (shape, dtype) in fields.items()
        }
    except (ValueError, TypeError):
        raise UserError(f"{', '.join(fields)} cannot all be names in one HDF5 file; rename a blob.") from None


@contextmanager
def _through_mpio(path: str, length: int, fields: Mapping[str, Field], world: World) -> Iterator[_WriteRun]:
    import h5py
    from mpi4py import MPI

    file = h5py.File(path, "w", driver="mpio", comm=MPI.COMM_WORLD)
    datasets = _create_datasets(file, length, fields)

    def write_run(name: str, first: int, values: Array) -> None:
        datasets[name][first : first + len(values)] = values

    yield write_run
    file.close()  # Not after an error: closing waits for the other ranks.


@contextmanager
def _through_offsets(
    path: str, length: int, fields: Mapping[str, Field], world: World
) -> Iterator[_WriteRun]:
    offsets = {}
    if world.rank == 0:
        with hdf5_files.writing(path) as file:
            datasets = _create_datasets(file, length, fields)
            offsets = {name: dataset.id.get_offset() for name, dataset in datasets.items()}
    offsets = world.broadcast_object(offsets)

    def write_run(name: str, first: int, values: Array) -> None:
        data, offset = values.data.cast("B"), offsets[name] + first * fields[name].nbytes
        while data:
            written = os.pwrite(raw.fileno(), data[:MAX_TRANSFER_BYTES], offset)
            data, offset = data[written:], offset + written

    # Not for reading too: NFS would then send whole pages back, over the rows of other nodes.
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as raw:
        yield write_run
        os.fsync(raw.fileno())
