"""HDF5Data and HDF5Output."""

import sys
import weakref
from collections.abc import Sequence

import numpy as np

from caffepy import comm, log
from caffepy.data.loaders.tables import TableLoader
from caffepy.data.order.orders import Order, Shuffled, Stored
from caffepy.data.outputs.spool import RowSpool
from caffepy.data.samples import Field
from caffepy.data.sources.paths import MissingSource
from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes


@register("HDF5Data")
class HDF5Data(StreamedLayer):
    """Each top is the dataset of its name. Only the rows that a batch needs are read."""

    top_count = range(1, MANY)
    loader: TableLoader

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, real = self.spec.hdf5_data_param, self.context.job.target.precision.real
        self.require(
            not self.spec.HasField("transform_param"), "HDF5Data takes no transform_param; remove it"
        )
        self.choose_batch_size(param.batch_size)
        with self.explaining():
            try:
                self.loader = TableLoader(param.source, list(self.spec.top), real)
                fields = self.loader.fields
            except MissingSource:
                if not (stand_in := self.context.sample_shape):
                    raise
                fields = {str(top): Field(() if top else stand_in, real) for top in range(len(self.spec.top))}
        self.declare_batch(fields)
        return [self.batch[name].shape for name in fields]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.announce_records()
        tops = [self.batch[str(top)] for top in range(len(self.spec.top))]
        return [t.cast(top, t.real) if top.dtype == dtypes.UINT8 else top for top in tops]

    def order(self, seed: int, global_batch: int) -> Order:
        length = len(self.loader)
        return Shuffled(length, seed) if self.spec.hdf5_data_param.shuffle else Stored(length)


@register("HDF5Output")
class HDF5Output(Layer):
    """Writes its bottoms to one file when the net is closed: a row for each sample, in source order.

    As in Caffe, two bottoms are called `data` and `label`. Any other number keep their own names."""

    bottom_count = range(1, MANY)
    top_count = 0
    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        path = self.spec.hdf5_output_param.file_name
        self.require(path, "set file_name in hdf5_output_param")
        self.require(
            all(shape and shape[0] == bottoms[0][0] for shape in bottoms),
            f"its bottoms need one row for each sample, but their shapes are {', '.join(map(str, bottoms))}",
        )
        names = ["data", "label"] if len(bottoms) == 2 else self.spec.bottom
        self.require(len(set(names)) == len(names), "a bottom is given twice; remove one")
        self._fields = {name: shape[1:] for name, shape in zip(names, bottoms, strict=True)}
        previous = self.context.previous.get(self.name)
        self._owns_output = not isinstance(previous, HDF5Output)
        if isinstance(previous, HDF5Output):
            self.require(
                previous._fields == self._fields, "the shape of its rows cannot change between passes"
            )
            self._output: _Output | None = previous._output
        else:
            self._output = None if self.context.job.dry else _Output(self._spool(path))
        return []

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        records = self.context.records
        indexed = records is not None and records.indices.size == bottoms[0].shape[0]

        def collect(*blobs: np.ndarray) -> None:
            assert self._output is not None
            self._output.add(blobs[: len(bottoms)], blobs[-1] if indexed else None)

        t.host(collect, [*bottoms, records.indices] if records and indexed else bottoms)
        return []

    def close(self) -> None:
        # After an error the other ranks would never join in, and half a run is not worth publishing.
        if self._output and self._owns_output:
            self._output.finish(publish=sys.exception() is None)

    def _spool(self, path: str) -> RowSpool:
        real = self.context.job.target.precision.real
        return RowSpool(path, {name: Field(shape, real) for name, shape in self._fields.items()})


class _Output:
    """What the layers of one net share while it is rebuilt at other batch sizes."""

    def __init__(self, spool: RowSpool) -> None:
        self._spool = spool
        self._rows = 0
        self._finished = False
        self._at_exit: weakref.finalize[..., _Output] | None = None

    def add(self, blobs: Sequence[np.ndarray], indices: np.ndarray | None) -> None:
        world, rows = comm.world(), len(blobs[0])
        if indices is None:
            indices = self._rows + world.rank * rows + np.arange(rows)
            self._rows += world.size * rows
        self._spool.add(indices, blobs)
        # A script need not close its net. Under MPI it must, since ranks collect garbage at different times.
        if world.size == 1 and self._at_exit is None:
            self._at_exit, self._finished = weakref.finalize(self, _publish, self._spool), False

    def finish(self, publish: bool) -> None:
        if self._at_exit:
            self._at_exit.detach()
        if publish and not self._finished:
            _publish(self._spool)
        self._at_exit, self._finished = None, True


def _publish(spool: RowSpool) -> None:
    if rows := spool.publish(comm.world()):
        log.info(f"Wrote {rows} rows to {spool.path}")
