"""Lists the plans by which cuDNN could run a convolution."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from caffepy.devices.cuda.context import Launch, Stream
from caffepy.devices.cuda.cudnn import Attribute, Constant, Cudnn, CudnnError, Descriptor, Kind, Type
from caffepy.devices.cuda.problems import Problem, operation_graph
from caffepy.program import dtypes


@dataclass(frozen=True)
class Plan:
    cudnn: Cudnn
    descriptor: Descriptor
    position: int  # among the candidates
    workspace_bytes: int
    uses_tensor_cores: bool

    def bind(self, addresses: Sequence[int], workspace: int) -> Launch:
        operands = (
            Descriptor(self.cudnn, Kind.VARIANT_PACK)
            .set(Attribute.VARIANT_PACK_DATA_POINTERS, Type.VOID_PTR, *addresses)
            .set(Attribute.VARIANT_PACK_UNIQUE_IDS, Type.INT64, *range(1, len(addresses) + 1))
            .set(Attribute.VARIANT_PACK_WORKSPACE, Type.VOID_PTR, workspace)
            .finalize()
        )

        def launch(stream: Stream) -> None:
            handle = self.cudnn.handle(stream.handle)
            self.cudnn.call("cudnnBackendExecute", handle, self.descriptor.pointer, operands.pointer)

        return launch


def candidate_plans(
    cudnn: Cudnn, handle: int, problem: Problem, positions: slice = slice(None)
) -> Iterator[Plan]:
    """Those that keep the promised precision and fit the workspace, in the order cuDNN expects to be best."""
    allowed = enumerate(_allowed_configs(cudnn, handle, problem))
    for position, (config, notes) in islice(allowed, positions.start, positions.stop):
        try:
            plan = (
                Descriptor(cudnn, Kind.EXECUTION_PLAN)
                .set(Attribute.EXECUTION_PLAN_HANDLE, Type.HANDLE, handle)
                .link(Attribute.EXECUTION_PLAN_ENGINE_CONFIG, config)
                .finalize()
            )
        except CudnnError:
            continue  # the heuristics also name engines that turn the problem down
        [nbytes] = plan.get(Attribute.EXECUTION_PLAN_WORKSPACE_SIZE, Type.INT64, 1)
        if nbytes <= problem.workspace_bytes:
            yield Plan(cudnn, plan, position, nbytes, Constant.NUMERICAL_NOTE_TENSOR_CORE in notes)


def _allowed_configs(cudnn: Cudnn, handle: int, problem: Problem) -> Iterator[tuple[Descriptor, list[int]]]:
    """Each with its engine's numerical notes."""
    barred = {
        Constant.NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        Constant.NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    }
    if problem.dtype == dtypes.FLOAT32 and not problem.tf32:
        barred.add(Constant.NUMERICAL_NOTE_TENSOR_CORE)
    if problem.deterministic:
        barred.add(Constant.NUMERICAL_NOTE_NONDETERMINISTIC)
    for config in _engine_configs(cudnn, handle, problem):
        with suppress(CudnnError):
            [engine] = config.get_parts(Attribute.ENGINECFG_ENGINE, Kind.ENGINE, 1)
            notes = engine.get(Attribute.ENGINE_NUMERICAL_NOTE, Type.NUMERICAL_NOTE, 32)
            if barred.isdisjoint(notes):
                yield config, notes


def _engine_configs(cudnn: Cudnn, handle: int, problem: Problem) -> Iterator[Descriptor]:
    for mode in (Constant.HEUR_MODE_A, Constant.HEUR_MODE_FALLBACK):
        configs = []
        with suppress(CudnnError):
            heuristics = (
                Descriptor(cudnn, Kind.ENGINEHEUR)
                .link(Attribute.ENGINEHEUR_OPERATION_GRAPH, operation_graph(cudnn, handle, problem))
                .set(Attribute.ENGINEHEUR_MODE, Type.HEUR_MODE, mode)
                .finalize()
            )
            if count := heuristics.count(Attribute.ENGINEHEUR_RESULTS):
                configs = heuristics.get_parts(Attribute.ENGINEHEUR_RESULTS, Kind.ENGINECFG, count)
        yield from configs
