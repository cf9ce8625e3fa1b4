"""Runs a net over its data, with the batches divided among the ranks, and stores chosen blobs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from caffepy import comm, log
from caffepy.data.convert import Destination, open_destination, with_progress
from caffepy.data.feed import Field
from caffepy.data.row_file import row_file
from caffepy.data.samples import Sample, channels_last
from caffepy.errors import UserError
from caffepy.graph import build_graph, optimize, trace_fill, trace_forward
from caffepy.graph.loading import load_weights
from caffepy.program import dtypes
from caffepy.runtime import Runtime
from caffepy.schema import pb, where

_REORDERING_FIELDS = ("shuffle", "shuffle_window", "epoch_size", "images_per_class", "rand_skip")


class Rows(NamedTuple):
    numbers: np.ndarray  # in the stream, which are those in the source on its first pass
    blobs: dict[str, np.ndarray]


class Extractor:
    """A net in the TEST phase that reads its data in stored order."""

    def __init__(
        self,
        net: pb.NetParameter,
        state: pb.NetState,
        weights: Sequence[str],
        blobs: Sequence[str],
        runtime: Runtime,
    ) -> None:
        self._runtime = runtime
        self.graph = graph = optimize(build_graph(_in_stored_order(net), state, runtime.job, keep=blobs))
        sizes = {layer.batch_size for layer in graph.data_layers}
        if len(sizes) != 1:
            problem = "data layers with different batch sizes" if sizes else "no data layer"
            raise UserError(
                f"{where(net)}: the net has {problem}; it needs one source of samples to go through."
            )
        self.batch_size = sizes.pop()
        self._traced = trace_forward(graph)
        self.fields = {name: self._field(name) for name in blobs}
        self._executable = runtime.load(self._traced.program)
        runtime.load(trace_fill(graph)).run()
        if weights:
            load_weights(graph, runtime, weights)
        elif graph.parameters:
            log.warning("No --weights were given, so the net has its initial ones")

    @property
    def length(self) -> int:
        return self.graph.data_layers[0].length

    def rows(self, count: int) -> Iterator[Rows]:
        """This rank's part of the first `count` samples. All ranks take the same number of turns."""
        job, runtime = self._runtime.job, self._runtime
        stride = self.batch_size * job.ranks
        starts = range(0, count, stride)
        for start in with_progress(starts, len(starts), "batches") if job.rank == 0 else starts:
            runtime.set_clock(start // self.batch_size + job.rank, 0)
            for layer in self.graph.data_layers:
                layer.feed(runtime)
            self._executable.run()
            numbers = start + job.rank * self.batch_size + np.arange(self.batch_size)
            wanted = numbers < count
            blobs = {name: self._executable.read(self._traced.blobs[name])[wanted] for name in self.fields}
            runtime.check_errors()
            yield Rows(numbers[wanted], blobs)

    def stand_ins(self, rows: Rows) -> np.ndarray:
        """Which of the latest rows come from another sample, because `skip_bad` passed over theirs."""
        records = self.graph.context.records
        indices = self._runtime.memory.read(records.indices)[: len(rows.numbers)] if records else rows.numbers
        return np.asarray(indices != rows.numbers)

    def close(self) -> None:
        self.graph.close()

    def _field(self, name: str) -> Field:
        tensor = self._traced.blobs[name]
        if tensor.shape[:1] != (self.batch_size,):
            raise UserError(
                f"blob '{name}' has shape {tensor.shape}, not a row for each sample; choose another."
            )
        return Field(tensor.shape[1:], dtypes.FLOAT32 if tensor.dtype == dtypes.BFLOAT16 else tensor.dtype)


def write_hdf5(extractor: Extractor, path: str) -> None:
    """A dataset for each blob, with every sample once. The row of a skipped record is NaN, or -1 in labels."""
    length = extractor.length
    with row_file(path, length, extractor.fields, comm.world()) as write:
        for rows in extractor.rows(length):
            skipped = extractor.stand_ins(rows)
            for name, values in rows.blobs.items():
                values[skipped] = -1 if values.dtype.kind == "i" else np.nan
                write(name, rows.numbers, values)
    log.info(f"Wrote {length} rows of {', '.join(extractor.fields)} to {path}")


def write_databases(extractor: Extractor, paths: Sequence[str], backend: str, batches: int) -> None:
    """As Caffe's tool does: a database of float Datums for each blob. The first rank writes them."""
    world = comm.world()
    with ExitStack() as stack:
        writers = [
            stack.enter_context(open_destination(Destination(path, backend)))
            for path in paths
            if world.rank == 0
        ]
        for mine in extractor.rows(batches * extractor.batch_size):
            for rows in world.allgather_object(mine):
                for add, values in zip(writers, rows.blobs.values(), strict=False):
                    for number, row in zip(rows.numbers, values.astype(np.float32), strict=True):
                        add(
                            f"{number:010d}",
                            Sample(channels_last(row.reshape(*(*row.shape, 1, 1)[:2], -1)), 0),
                        )
    log.info("Successfully extracted the features!")


def _in_stored_order(net: pb.NetParameter) -> pb.NetParameter:
    ordered = pb.NetParameter()
    ordered.CopyFrom(net)
    for layer in ordered.layer:
        for param in (layer.data_param, layer.image_data_param, layer.hdf5_data_param):
            for field, _ in param.ListFields():
                if field.name in _REORDERING_FIELDS:
                    param.ClearField(field.name)
    return ordered
