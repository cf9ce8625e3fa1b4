"""Takes back what the passes of a failed step have moved, such as BatchNorm's statistics.

The learned weights need no copy, since a failure stops their updates."""

from collections.abc import Iterable, Mapping

from caffepy.graph import Graph
from caffepy.layer_types import DataLayer, Layer
from caffepy.program import Program, Role, Tensor, Trace, dtypes
from caffepy.program.merging import merge_calls
from caffepy.program.ops import Stage
from caffepy.runtime import Runtime

_LARGEST_COPY = 4 << 20  # bytes of one tensor; copying more in every step would slow training


def moved_tensors(graph: Graph, program: Program) -> dict[Tensor, Layer]:
    """The layers' state, and the blobs that change other than by the solver's update."""
    written = {x.buffer for op in program.ops if op.stage is not Stage.UPDATE for x in op.writes}
    moved = {}
    for layer in graph.layers:
        for each in layer.parameters:
            # `after_step` may set a statistic from the layer's state.
            if each.data.buffer in written or (each.is_statistic and layer.state):
                moved[each.data] = layer
        moved |= dict.fromkeys(layer.state.values(), layer)
    return moved


class Undo:
    """`program` runs before each step. It copies on the device, as the host hears of a failure late."""

    def __init__(self, graph: Graph, moved: Mapping[Tensor, Layer]) -> None:
        job = graph.context.job
        self.layers_left_out = sorted({layer.name for x, layer in moved.items() if x.nbytes > _LARGEST_COPY})
        self._copies: dict[Tensor, Tensor] = {}
        t = Trace(job)
        for words in (as_words(x) for x in moved if x.nbytes <= _LARGEST_COPY):
            copy = Tensor.allocate(f"{words.buffer.name} before", words.shape, words.dtype, Role.SOLVER_STATE)
            t.kernel("keep", words.size, words=words, copy=copy, errors=job.errors)
            self._copies[words] = copy
        self.program = Program(merge_calls(t.ops, "keep", job.target))

    def apply(self, runtime: Runtime) -> None:
        for words, copy in self._copies.items():
            runtime.memory.write(words, runtime.memory.read(copy))


class Checkpoint:
    """The same on the host, for passes that update nothing. It is restored if its `with` block raises."""

    def __init__(self, runtime: Runtime, moved: Iterable[Tensor], sources: Iterable[DataLayer]) -> None:
        self._runtime = runtime
        self._values = {x: runtime.memory.read(x) for x in moved}
        self._positions = {source: source.position for source in sources}

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind:
            self.restore()

    def restore(self) -> None:
        self._runtime.clear_errors()
        for x, values in self._values.items():
            self._runtime.memory.write(x, values)
        for source, position in self._positions.items():
            source.position = position


def as_words(x: Tensor) -> Tensor:
    size = dtypes.INT32.itemsize
    return Tensor(x.buffer, dtypes.INT32, (x.nbytes // size,), (1,), x.byte_offset // size)
