"""Runs a net over its data, with the batches divided among the ranks, and stores chosen blobs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from caffepy import comm, logs
from caffepy.data.convert import Destination, open_destination
from caffepy.data.outputs.row_file import row_file
from caffepy.data.progress import with_progress
from caffepy.data.samples import Field, Sample, channels_last
from caffepy.errors import UserError
from caffepy.files import refuse_to_replace
from caffepy.graph import build_graph
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.net import Net
from caffepy.net.loading import load_weights
from caffepy.runtime import Runtime
from caffepy.schema import pb, where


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
        self._weights = weights
        self._net = Net(build_graph(net, state, runtime.job, keep=blobs), folds=True)
        self.graph = graph = self._net.built
        self._streams = [layer for layer in graph.data_layers if isinstance(layer, StreamedLayer)]
        for layer in self._streams:
            layer.read_as_stored()
        sizes = {layer.batch_size for layer in self._streams}
        if len(sizes) != 1:
            problem = "data layers with different batch sizes" if sizes else "no data layer that reads files"
            raise UserError(
                f"{where(net)}: the net has {problem}; it needs one source of samples to go through."
            )
        self.batch_size = sizes.pop()
        self._net.compiled()  # Tracing settles the blobs' types.
        self.fields = {name: self._field(name) for name in blobs}
        self._net.start(runtime)
        if weights:
            load_weights(graph, runtime, weights)
        elif graph.parameters:
            logs.warning("No --weights were given, so the net has its initial ones")

    @property
    def length(self) -> int:
        return self._streams[0].length

    def rows(self, count: int) -> Iterator[Rows]:
        """This rank's part of the first `count` samples. All ranks take the same number of turns.

        The row of a record that `skip_bad` passed over is NaN, or -1 in labels."""
        job, runtime = self._runtime.job, self._runtime
        stride = self.batch_size * job.ranks
        starts = range(0, count, stride)
        for start in with_progress(starts, len(starts), "batches") if job.rank == 0 else starts:
            runtime.set_clock(start // self.batch_size + job.rank, 0)
            blobs = self._forward()
            runtime.check_errors()
            numbers = start + job.rank * self.batch_size + np.arange(self.batch_size)
            for layer in self._streams:
                skipped = runtime.memory.read(layer.batch["index"]) != numbers % layer.length
                for values in blobs.values():
                    values[skipped] = -1 if values.dtype.kind == "i" else np.nan
            wanted = numbers < count
            yield Rows(numbers[wanted], {name: values[wanted] for name, values in blobs.items()})

    def refuse_to_replace_input(self, path: str) -> None:
        inputs = [*self._weights, *(file for layer in self._streams for file in layer.loader.files())]
        refuse_to_replace(path, inputs)

    def close(self) -> None:
        self.graph.close()

    def _forward(self) -> dict[str, np.ndarray]:
        self._net.feed()
        self._net.run()
        blobs = {name: self._net.read(name) for name in self.fields}
        for name, blob in blobs.items():
            if blob.shape != (self.batch_size, *self.fields[name].shape):
                raise UserError(
                    f"blob '{name}' changes its shape to {blob.shape}, and the output's rows need one shape; "
                    "choose a blob after a global pooling, or set new_height and new_width."
                )
        return blobs

    def _field(self, name: str) -> Field:
        tensor = self._net.slots.tensor(self.graph.blob(name))
        if tensor.shape[:1] != (self.batch_size,):
            raise UserError(
                f"blob '{name}' has shape {tensor.shape}, not a row for each sample; choose another."
            )
        return Field(tensor.shape[1:], tensor.dtype)


def write_hdf5(extractor: Extractor, path: str) -> None:
    """A dataset for each blob, with every sample once."""
    length = extractor.length
    extractor.refuse_to_replace_input(path)
    with row_file(path, length, extractor.fields, comm.world()) as write:
        for rows in extractor.rows(length):
            for name, values in rows.blobs.items():
                write(name, rows.numbers, values)
    logs.info(f"Wrote {length} rows of {', '.join(extractor.fields)} to {path}")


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
    logs.info("Successfully extracted the features!")
