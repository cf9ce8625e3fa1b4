"""Describes a convolution to cuDNN, and lists the plans that could run it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from caffepy.devices.cuda.context import Launch, Stream
from caffepy.devices.cuda.cudnn import Attribute, Constant, Cudnn, CudnnError, Descriptor, Kind, Type
from caffepy.program import Shape, dtypes
from caffepy.program.ops import Conv, ConvGeometry, Direction
from caffepy.program.tensor import standard_strides

DATA_TYPES = {dtypes.FLOAT32: Constant.DATA_FLOAT, dtypes.BFLOAT16: Constant.DATA_BFLOAT16}
_IDS = (1, 2, 3)  # of x, w and y
# For each direction: its descriptor, the stem of its attributes, and what they call x, w and y.
_OPERATIONS = (
    (Kind.OPERATION_CONVOLUTION_FORWARD, "FORWARD", ("X", "W", "Y")),
    (Kind.OPERATION_CONVOLUTION_BACKWARD_DATA, "BWD_DATA", ("DX", "W", "DY")),
    (Kind.OPERATION_CONVOLUTION_BACKWARD_FILTER, "BWD_FILTER", ("X", "DW", "DY")),
)


@dataclass(frozen=True)
class Problem:
    """All that the choice of an engine depends on. Triples are for x, w and y."""

    direction: Direction
    geometry: ConvGeometry
    dtype: np.dtype
    shapes: tuple[Shape, ...]
    alignments: tuple[int, ...]
    accumulate: bool
    workspace_bytes: int
    tf32: bool
    deterministic: bool

    @staticmethod
    def of(
        op: Conv, addresses: Sequence[int], accumulate: bool, tf32: bool, deterministic: bool
    ) -> "Problem":
        shapes = (op.x.shape, op.w.shape, op.y.shape)
        alignments = tuple(math.gcd(address, 16) for address in addresses)
        workspace = op.workspace.nbytes if op.workspace else 0
        return Problem(
            op.direction,
            op.geometry,
            op.x.dtype,
            shapes,
            alignments,
            accumulate,
            workspace,
            tf32,
            deterministic,
        )


@dataclass(frozen=True)
class Plan:
    cudnn: Cudnn
    descriptor: Descriptor
    workspace_bytes: int
    uses_tensor_cores: bool

    def bind(self, addresses: Sequence[int], workspace: int) -> Launch:
        operands = (
            Descriptor(self.cudnn, Kind.VARIANT_PACK)
            .set(Attribute.VARIANT_PACK_DATA_POINTERS, Type.VOID_PTR, *addresses)
            .set(Attribute.VARIANT_PACK_UNIQUE_IDS, Type.INT64, *_IDS)
            .set(Attribute.VARIANT_PACK_WORKSPACE, Type.VOID_PTR, workspace)
            .finalize()
        )

        def launch(stream: Stream) -> None:
            handle = self.cudnn.handle(stream.handle)
            self.cudnn.call("cudnnBackendExecute", handle, self.descriptor.pointer, operands.pointer)

        return launch


def candidate_plans(cudnn: Cudnn, handle: int, problem: Problem) -> Iterator[Plan]:
    """Those that keep the promised precision and fit the workspace, in the order cuDNN expects to be best."""
    barred = {
        Constant.NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        Constant.NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    }
    if problem.dtype == dtypes.FLOAT32 and not problem.tf32:
        barred.add(Constant.NUMERICAL_NOTE_TENSOR_CORE)
    if problem.deterministic:
        barred.add(Constant.NUMERICAL_NOTE_NONDETERMINISTIC)
    for config in _engine_configs(cudnn, handle, problem):
        try:
            [engine] = config.get_parts(Attribute.ENGINECFG_ENGINE, Kind.ENGINE, 1)
            notes = engine.get(Attribute.ENGINE_NUMERICAL_NOTE, Type.NUMERICAL_NOTE, 32)
            if barred.intersection(notes):
                continue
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
            yield Plan(cudnn, plan, nbytes, Constant.NUMERICAL_NOTE_TENSOR_CORE in notes)


def _engine_configs(cudnn: Cudnn, handle: int, problem: Problem) -> Iterator[Descriptor]:
    for mode in (Constant.HEUR_MODE_A, Constant.HEUR_MODE_FALLBACK):
        configs = []
        with suppress(CudnnError):
            heuristics = (
                Descriptor(cudnn, Kind.ENGINEHEUR)
                .link(Attribute.ENGINEHEUR_OPERATION_GRAPH, _graph(cudnn, handle, problem))
                .set(Attribute.ENGINEHEUR_MODE, Type.HEUR_MODE, mode)
                .finalize()
            )
            if count := heuristics.count(Attribute.ENGINEHEUR_RESULTS):
                configs = heuristics.get_parts(Attribute.ENGINEHEUR_RESULTS, Kind.ENGINECFG, count)
        yield from configs


def _graph(cudnn: Cudnn, handle: int, problem: Problem) -> Descriptor:
    kind, stem, names = _OPERATIONS[problem.direction]

    def attribute(name: str) -> Attribute:
        return Attribute[f"OPERATION_CONVOLUTION_{stem}_{name}"]

    operation = Descriptor(cudnn, kind)
    for index, name in enumerate(names):
        operation.link(attribute(name), _tensor(cudnn, problem, index))
    operation.link(attribute("CONV_DESC"), _convolution(cudnn, problem.geometry))
    operation.set(attribute("ALPHA"), Type.FLOAT, 1.0)
    operation.set(attribute("BETA"), Type.FLOAT, float(problem.accumulate))
    return (
        Descriptor(cudnn, Kind.OPERATIONGRAPH)
        .link(Attribute.OPERATIONGRAPH_OPS, operation.finalize())
        .set(Attribute.OPERATIONGRAPH_HANDLE, Type.HANDLE, handle)
        .finalize()
    )


def _tensor(cudnn: Cudnn, problem: Problem, index: int) -> Descriptor:
    shape = problem.shapes[index]
    return (
        Descriptor(cudnn, Kind.TENSOR)
        .set(Attribute.TENSOR_DATA_TYPE, Type.DATA_TYPE, DATA_TYPES[problem.dtype])
        .set(Attribute.TENSOR_DIMENSIONS, Type.INT64, *shape)
        .set(Attribute.TENSOR_STRIDES, Type.INT64, *standard_strides(shape))
        .set(Attribute.TENSOR_UNIQUE_ID, Type.INT64, _IDS[index])
        .set(Attribute.TENSOR_BYTE_ALIGNMENT, Type.INT64, problem.alignments[index])
        .finalize()
    )


def _convolution(cudnn: Cudnn, geometry: ConvGeometry) -> Descriptor:
    """The number of groups follows from the filter's shape."""
    return (
        Descriptor(cudnn, Kind.CONVOLUTION)
        .set(Attribute.CONVOLUTION_COMP_TYPE, Type.DATA_TYPE, Constant.DATA_FLOAT)
        .set(Attribute.CONVOLUTION_CONV_MODE, Type.CONVOLUTION_MODE, Constant.CROSS_CORRELATION)
        .set(Attribute.CONVOLUTION_SPATIAL_DIMS, Type.INT64, 2)
        .set(Attribute.CONVOLUTION_PRE_PADDINGS, Type.INT64, *geometry.pad)
        .set(Attribute.CONVOLUTION_POST_PADDINGS, Type.INT64, *geometry.pad)
        .set(Attribute.CONVOLUTION_DILATIONS, Type.INT64, *geometry.dilation)
        .set(Attribute.CONVOLUTION_FILTER_STRIDES, Type.INT64, *geometry.stride)
        .finalize()
    )
