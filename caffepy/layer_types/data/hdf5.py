"""HDF5Data and HDF5Output."""

import math
import os
import sys

import numpy as np

from caffepy.data.loaders.tables import TableLoader
from caffepy.data.order.orders import Order, Shuffled, Stored
from caffepy.data.order.sampling import is_sorted, warn_of_sorted
from caffepy.data.outputs.spool import RowSink
from caffepy.data.samples import FEW_SAMPLES, BadRecord, Field, spread_over
from caffepy.files import refuse_to_replace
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
        loader = self.unless_missing(lambda: TableLoader(param.source, list(self.spec.top), real))
        if loader is None:
            shapes = [self.context.sample_shape or (), *[()] * (len(self.spec.top) - 1)]
            fields = {str(top): Field(shape, real) for top, shape in enumerate(shapes)}
        else:
            self.loader, fields = loader, dict(loader.fields)
        self._shuffles = param.shuffle
        self.declare_batch(fields)
        return [self.batch[name].shape for name in fields]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        tops = [self.batch[str(top)] for top in range(len(self.spec.top))]
        return [t.cast(top, t.real) if top.dtype == dtypes.UINT8 else top for top in tops]

    def preview(self, top: int, most: int = FEW_SAMPLES) -> np.ndarray:
        return self.loader.column(top, spread_over(len(self.loader), most))

    def order(self, seed: int, global_batch: int) -> Order:
        length = len(self.loader)
        if self._shuffles:
            return Shuffled(length, seed)
        if self.training and length > global_batch and self._is_sorted_by_class():
            warn_of_sorted(self.loader.name)
        return Stored(length)

    def _is_sorted_by_class(self) -> bool:
        if len(self.spec.top) < 2 or math.prod(self.loader.fields["1"].shape) > 1:
            return False
        try:
            labels = self.preview(1).ravel()
        except BadRecord:
            return False
        # The second top may as well be an id or a time, which does not repeat.
        return 2 * len(np.unique(labels)) <= len(labels) and is_sorted(labels)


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
        if os.path.exists(path):
            self._check_replaceable(path)
        elif self.context.sample_shape is None:  # Otherwise it is a plan for another machine.
            folder = os.path.dirname(os.path.abspath(path))
            self.require(
                os.path.isdir(folder), f"cannot write {path}: there is no folder {folder}; create it"
            )
        self.require(
            all(shape and shape[0] == bottoms[0][0] for shape in bottoms),
            f"its bottoms need one row for each sample, but their shapes are {', '.join(map(str, bottoms))}",
        )
        names = ["data", "label"] if len(bottoms) == 2 else self.spec.bottom
        self.require(len(set(names)) == len(names), "a bottom is given twice; remove one")
        real = self.context.job.target.precision.real
        self._fields = {name: Field(shape[1:], real) for name, shape in zip(names, bottoms, strict=True)}
        previous = self.context.previous.get(self.name)
        self._owns_sink = not isinstance(previous, HDF5Output)
        if isinstance(previous, HDF5Output):
            self.require(
                previous._fields == self._fields, "the shape of its rows cannot change between passes"
            )
            self._sink: RowSink | None = previous._sink
        else:
            self._sink = None if self.context.job.dry else RowSink(path, self._fields)
        return []

    def _check_replaceable(self, path: str) -> None:
        self.require(not os.path.isdir(path), f"{path} is a folder; set file_name to a file")
        streams = [each for each in self.context.earlier if isinstance(each, StreamedLayer)]
        with self.explaining():
            refuse_to_replace(
                path, (file for each in streams if each.has_source for file in each.loader.files())
            )

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        records = self.records_before()
        indexed = records is not None and records.indices.size == bottoms[0].shape[0]

        def collect(*blobs: np.ndarray) -> None:
            assert self._sink is not None
            self._sink.add(blobs[: len(bottoms)], blobs[-1] if indexed else None)

        t.host(collect, [*bottoms, records.indices] if records and indexed else bottoms)
        return []

    def close(self) -> None:
        # After an error the other ranks would never join in, and half a run is not worth publishing.
        if self._sink and self._owns_sink:
            self._sink.close(publish=self.context.writes_files and sys.exception() is None)
