"""Adds up one rank's memory from its traced programs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from caffepy.devices.cuda.target import NCCL_BYTES, RUNTIME_BYTES
from caffepy.devices.cuda.transfers import STAGING_BYTES
from caffepy.graph import Graph, trace_fill
from caffepy.layer_types.data.images import SampleLayer
from caffepy.program import Buffer, Program, Role
from caffepy.program.ops import Collective
from caffepy.program.packing import pack
from caffepy.program.planner import Plan, find_blocks, plan_memory
from caffepy.schema import pb
from caffepy.solver.training import Training
from caffepy.solver.updates import HISTORY_BLOBS

MIB = 2**20

# Resident memory on Linux, measured: the interpreter with our libraries, and what more each of these takes.
_INTERPRETER, _MPI, _DATA_LIBRARIES, _PER_LAYER = 57 * MIB, 16 * MIB, 24 * MIB, 30_000
_CUDA_LIBRARIES = 1024 * MIB  # an estimate of what the driver, cuBLAS and cuDNN keep on the host


@dataclass(frozen=True)
class Footprint:
    """In bytes. On a GPU it counts the card's memory, and so neither host buffers nor unified memory."""

    graph: Graph
    passes: Sequence[Program]  # the programs of one step
    tests: Sequence[tuple[Graph, Program]] = ()
    snapshot_bytes: int = 0  # of all ranks together
    host_tables: int = 0  # what grows with the data and the verification sets
    weight_copies: int = 0  # folded and prepared, where a net is run for inference; not in the peak

    @staticmethod
    def of(training: Training, host_tables: int | None = None) -> "Footprint":
        """`host_tables`, if known from another batch size, saves reading the sources again."""
        passes = [compiled.program for compiled in training.step.passes]
        passes += [training.undo.program] if training.undo.program.ops else []
        passes += [training.averages.update] if training.averages.tensors else []
        verifying = (embedder.net for embedder in training.verifications.embedders.values())
        tests = [(net.graph, net.compiled().program) for net in (*training.tests, *verifying)]
        if host_tables is None:
            graphs = [training.graph, *(net.graph for net in training.tests)]
            host_tables = sum(map(table_bytes, graphs)) + training.verifications.table_bytes()
        return Footprint(training.graph, passes, tests, _snapshot_bytes(training), host_tables)

    @property
    def on_gpu(self) -> bool:
        return self.graph.context.job.target.kind != "cpu"

    @property
    def largest_pass(self) -> Program:
        return max(self._plans, key=lambda program: self._plans[program].nbytes)

    @property
    def plan(self) -> Plan:
        return self._plans[self.largest_pass]

    @cached_property
    def lasting_buffers(self) -> list[Buffer]:
        return _lasting([*self.passes, self._fill])

    @property
    def parameters(self) -> int:
        return self._lasting_bytes[Role.PARAMETER]

    @property
    def solver_state(self) -> int:
        """History, averages, and the gradients that must wait for a reduction or for clipping."""
        return self._lasting_bytes[Role.SOLVER_STATE] + self._lasting_bytes[Role.GRADIENT]

    @property
    def activations_unplanned(self) -> int:
        context = self.graph.context
        elements = sum(prod(value.shape) for value in self.graph.blobs.values())
        return (
            elements * context.job.target.precision.storage.itemsize * (2 if context.phase == pb.TRAIN else 1)
        )

    @cached_property
    def activations(self) -> int:
        """The arena that they would need with no workspace among them."""
        packed = (
            pack([block for block in find_blocks(program) if _roles(block.buffers) != {Role.WORKSPACE}])
            for program in dict.fromkeys(self.passes)
        )
        return min(max(packed), self.plan.nbytes) + self._lasting_bytes[Role.ACTIVATION]

    @property
    def workspace(self) -> int:
        lasting = self._lasting_bytes[Role.WORKSPACE] + self._lasting_bytes[Role.ACTIVATION]
        return max(self.plan.nbytes, self._fill_arena) + lasting - self.activations

    @property
    def data(self) -> int:
        return self._lasting_bytes[Role.DATA] + self._host_bytes(self.graph)

    @property
    def tables(self) -> int:
        return 0 if self.on_gpu else self.host_tables

    @property
    def test_nets(self) -> int:
        """What they add: their own buffers, and any growth of the arena, which they share."""
        return self._test_buffers + self.arena - max(self.plan.nbytes, self._fill_arena)

    @property
    def runtime(self) -> int:
        if self.on_gpu:
            return RUNTIME_BYTES + NCCL_BYTES * (self.graph.context.job.ranks > 1)
        return self._interpreter_bytes

    @property
    def unified(self) -> int:
        return sum(buffer.nbytes for buffer in self.lasting_buffers if not self._counts(buffer))

    @property
    def arena(self) -> int:
        return max(self.plan.nbytes, self.other_arena)

    @cached_property
    def other_arena(self) -> int:
        """What filling and testing need of the arena."""
        return max([self._fill_arena, *(plan_memory(program).nbytes for _, program in self.tests)])

    @property
    def outside_arena(self) -> int:
        on_host = self._host_bytes(self.graph) + self.tables
        return self._lasting_bytes.total() + on_host + self._test_buffers + self.runtime

    @property
    def peak(self) -> int:
        return self.outside_arena + self.arena

    @property
    def host_peak(self) -> int:
        """The rank's resident memory. Beside a GPU, that has room for all of the unified memory."""
        if not self.on_gpu:
            return self.peak
        graphs = [self.graph, *(graph for graph, _ in self.tests)]
        batches = sum(layer.host_bytes for graph in graphs for layer in graph.data_layers)
        libraries = self._interpreter_bytes + _CUDA_LIBRARIES + STAGING_BYTES
        return libraries + batches + self.host_tables + self.unified

    @property
    def communicated(self) -> Counter[str]:
        """Bytes that this rank hands to each kind of collective in a step."""
        totals: Counter[str] = Counter()
        for op in (op for program in self.passes for op in program.ops if isinstance(op, Collective)):
            totals[op.name] += max(op.source.nbytes, op.target.nbytes)
        return totals

    @property
    def _interpreter_bytes(self) -> int:
        layers = len(self.graph.layers) + sum(len(graph.layers) for graph, _ in self.tests)
        return (
            _INTERPRETER
            + _MPI * (self.graph.context.job.ranks > 1)
            + _DATA_LIBRARIES * bool(self.graph.data_layers)
            + _PER_LAYER * layers
        )

    @cached_property
    def _plans(self) -> dict[Program, Plan]:
        return {program: plan_memory(program) for program in dict.fromkeys(self.passes)}

    @cached_property
    def _fill(self) -> Program:
        return trace_fill(self.graph)

    @cached_property
    def _fill_arena(self) -> int:
        return plan_memory(self._fill).nbytes

    @cached_property
    def _lasting_bytes(self) -> Counter[Role]:
        totals: Counter[Role] = Counter()
        for buffer in filter(self._counts, self.lasting_buffers):
            totals[buffer.role] += buffer.nbytes
        return totals

    @cached_property
    def _test_buffers(self) -> int:
        own = set(_lasting(program for _, program in self.tests)) - set(self.lasting_buffers)
        on_host = sum(self._host_bytes(graph) for graph, _ in self.tests)
        return on_host + sum(buffer.nbytes for buffer in own if self._counts(buffer))

    def _counts(self, buffer: Buffer) -> bool:
        return not (self.on_gpu and buffer.managed)

    def _host_bytes(self, graph: Graph) -> int:
        return 0 if self.on_gpu else sum(layer.host_bytes for layer in graph.data_layers)


def table_bytes(graph: Graph) -> int:
    return sum(layer.table_bytes() for layer in graph.data_layers if isinstance(layer, SampleLayer))


def size_text(nbytes: float) -> str:
    if nbytes >= 10 * 1024 * MIB:
        return f"{nbytes / 1024 / MIB:,.1f} GiB"
    return f"{nbytes / MIB:,.{0 if nbytes >= 100 * MIB else 1}f} MiB"


def _snapshot_bytes(training: Training) -> int:
    """A caffemodel holds a shared blob once for each layer that uses it, and a solver state just once."""
    graph, param = training.graph, training.param
    weights = sum(prod(each.shape) for layer in graph.layers for each in layer.parameters)
    diffs = weights if param.snapshot_diff else 0
    averages = weights if param.ema_decay else 0
    history = HISTORY_BLOBS[param.type] * sum(prod(each.shape) for each in graph.parameters)
    return (weights + diffs + averages + history) * graph.context.job.target.precision.real.itemsize


def _roles(buffers: Iterable[Buffer]) -> set[Role]:
    return {buffer.role for buffer in buffers}


def _lasting(programs: Iterable[Program]) -> list[Buffer]:
    roots = (
        x.buffer.root()[0] for program in dict.fromkeys(programs) for op in program.ops for x in op.tensors
    )
    return [buffer for buffer in dict.fromkeys(roots) if buffer.persistent]
