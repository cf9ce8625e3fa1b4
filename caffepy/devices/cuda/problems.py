"""A convolution as cuDNN is asked for it, and the graph of operations that tells cuDNN so."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count

import numpy as np

from caffepy.devices.cuda.cudnn import Attribute, Constant, Cudnn, Descriptor, Kind, Type
from caffepy.program import Shape, dtypes
from caffepy.program.ops import Conv, ConvGeometry, Direction
from caffepy.program.tensor import standard_strides

DATA_TYPES = {dtypes.FLOAT32: Constant.DATA_FLOAT, dtypes.BFLOAT16: Constant.DATA_BFLOAT16}
# For each direction: its descriptor, the stem of its attributes, and what they call x, w and y.
_OPERATIONS = (
    (Kind.OPERATION_CONVOLUTION_FORWARD, "FORWARD", ("X", "W", "Y")),
    (Kind.OPERATION_CONVOLUTION_BACKWARD_DATA, "BWD_DATA", ("DX", "W", "DY")),
    (Kind.OPERATION_CONVOLUTION_BACKWARD_FILTER, "BWD_FILTER", ("X", "DW", "DY")),
)
_FIRST_VIRTUAL_ID = 100


class Action(Enum):
    """One part of an epilogue, which is what happens to y after a convolution. The comments name operands."""

    SCALE = auto()  # a factor for each channel
    SHIFT = auto()  # a term for each channel
    ADD = auto()  # images like y
    RELU = auto()
    PRELU = auto()  # a slope for each channel
    STORE = auto()  # the images to write
    SUM = auto()  # each channel's sum, and its sum of squares, to write


@dataclass(frozen=True)
class Problem:
    """All that the choice of an engine depends on. The operands are x, w, and then those of the epilogue."""

    direction: Direction
    geometry: ConvGeometry
    dtype: np.dtype
    shapes: tuple[Shape, ...]  # of x, w and y
    alignments: tuple[int, ...]  # of each operand
    accumulate: bool
    workspace_bytes: int
    tf32: bool
    deterministic: bool
    epilogue: tuple[Action, ...] = (Action.STORE,)
    leak: float = 0  # of its RELU

    @staticmethod
    def of(
        op: Conv, addresses: Sequence[int], accumulate: bool, tf32: bool, deterministic: bool
    ) -> "Problem":
        return Problem(
            op.direction,
            op.geometry,
            op.x.dtype,
            (op.x.shape, op.w.shape, op.y.shape),
            alignments_of(addresses),
            accumulate,
            op.workspace.nbytes if op.workspace else 0,
            tf32,
            deterministic,
        )


def alignments_of(addresses: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.gcd(address, 16) for address in addresses)


def operation_graph(cudnn: Cudnn, handle: int, problem: Problem) -> Descriptor:
    """The operands get the ids 1, 2, 3 and so on."""
    return (
        Descriptor(cudnn, Kind.OPERATIONGRAPH)
        .link(Attribute.OPERATIONGRAPH_OPS, *_Describer(cudnn, problem).operations())
        .set(Attribute.OPERATIONGRAPH_HANDLE, Type.HANDLE, handle)
        .finalize()
    )


class _Describer:
    def __init__(self, cudnn: Cudnn, problem: Problem) -> None:
        self._cudnn, self._problem = cudnn, problem
        self._positions, self._virtual_ids = count(), count(_FIRST_VIRTUAL_ID)
        self._y_shape = problem.shapes[2]

    def operations(self) -> Iterator[Descriptor]:
        epilogue = self._problem.epilogue
        x, w = (self._operand(shape, self._problem.dtype) for shape in self._problem.shapes[:2])
        y = self._result(epilogue)
        yield self._convolution(x, w, y)
        for done, action in enumerate(epilogue, 1):
            if action is Action.SUM:
                yield self._sums(y)
            elif action is not Action.STORE:
                given = self._given(action)
                result = self._result(epilogue[done:])
                yield from self._arithmetic(action, y, given, result)
                y = result

    def _given(self, action: Action) -> list[Descriptor]:
        if action is Action.RELU:
            return []
        return [self._images() if action is Action.ADD else self._channels()]

    def _result(self, rest: Sequence[Action]) -> Descriptor:
        return self._images() if rest[0] is Action.STORE else self._virtual()

    def _arithmetic(
        self, action: Action, y: Descriptor, given: list[Descriptor], result: Descriptor
    ) -> Iterator[Descriptor]:
        if action is Action.PRELU:  # cuDNN has none
            positive, negative, leaked = self._virtual(), self._virtual(), self._virtual()
            yield self._pointwise(Constant.POINTWISE_RELU_FWD, [y], positive)
            yield self._pointwise(Constant.POINTWISE_SUB, [y, positive], negative)
            yield self._pointwise(Constant.POINTWISE_MUL, [negative, *given], leaked)
            yield self._pointwise(Constant.POINTWISE_ADD, [positive, leaked], result)
        elif action is Action.RELU:
            yield self._pointwise(Constant.POINTWISE_RELU_FWD, [y], result, self._problem.leak)
        else:
            mode = Constant.POINTWISE_MUL if action is Action.SCALE else Constant.POINTWISE_ADD
            yield self._pointwise(mode, [y, *given], result)

    def _convolution(self, x: Descriptor, w: Descriptor, y: Descriptor) -> Descriptor:
        """The number of groups follows from the filter's shape."""
        kind, stem, names = _OPERATIONS[self._problem.direction]
        geometry = self._problem.geometry

        def attribute(name: str) -> Attribute:
            return Attribute[f"OPERATION_CONVOLUTION_{stem}_{name}"]

        settings = (
            Descriptor(self._cudnn, Kind.CONVOLUTION)
            .set(Attribute.CONVOLUTION_COMP_TYPE, Type.DATA_TYPE, Constant.DATA_FLOAT)
            .set(Attribute.CONVOLUTION_CONV_MODE, Type.CONVOLUTION_MODE, Constant.CROSS_CORRELATION)
            .set(Attribute.CONVOLUTION_SPATIAL_DIMS, Type.INT64, 2)
            .set(Attribute.CONVOLUTION_PRE_PADDINGS, Type.INT64, *geometry.pad)
            .set(Attribute.CONVOLUTION_POST_PADDINGS, Type.INT64, *geometry.pad)
            .set(Attribute.CONVOLUTION_DILATIONS, Type.INT64, *geometry.dilation)
            .set(Attribute.CONVOLUTION_FILTER_STRIDES, Type.INT64, *geometry.stride)
        )
        operation = Descriptor(self._cudnn, kind).link(attribute("CONV_DESC"), settings.finalize())
        for name, tensor in zip(names, (x, w, y), strict=True):
            operation.link(attribute(name), tensor)
        operation.set(attribute("ALPHA"), Type.FLOAT, 1.0)
        operation.set(attribute("BETA"), Type.FLOAT, float(self._problem.accumulate))
        return operation.finalize()

    def _pointwise(
        self, mode: Constant, inputs: list[Descriptor], result: Descriptor, leak: float = 0
    ) -> Descriptor:
        settings = (
            Descriptor(self._cudnn, Kind.POINTWISE)
            .set(Attribute.POINTWISE_MODE, Type.POINTWISE_MODE, mode)
            .set(Attribute.POINTWISE_MATH_PREC, Type.DATA_TYPE, Constant.DATA_FLOAT)
            .set(Attribute.POINTWISE_NAN_PROPAGATION, Type.NAN_PROPOGATION, Constant.PROPAGATE_NAN)
        )
        if leak:
            settings.set(Attribute.POINTWISE_RELU_LOWER_CLIP_SLOPE, Type.FLOAT, leak)
        operation = (
            Descriptor(self._cudnn, Kind.OPERATION_POINTWISE)
            .link(Attribute.OPERATION_POINTWISE_PW_DESCRIPTOR, settings.finalize())
            .link(Attribute.OPERATION_POINTWISE_XDESC, inputs[0])
            .link(Attribute.OPERATION_POINTWISE_YDESC, result)
        )
        if len(inputs) == 2:
            operation.link(Attribute.OPERATION_POINTWISE_BDESC, inputs[1])
        return operation.finalize()

    def _sums(self, y: Descriptor) -> Descriptor:
        return (
            Descriptor(self._cudnn, Kind.OPERATION_GEN_STATS)
            .set(Attribute.OPERATION_GENSTATS_MODE, Type.GENSTATS_MODE, Constant.GENSTATS_SUM_SQSUM)
            .set(Attribute.OPERATION_GENSTATS_MATH_PREC, Type.DATA_TYPE, Constant.DATA_FLOAT)
            .link(Attribute.OPERATION_GENSTATS_XDESC, y)
            .link(Attribute.OPERATION_GENSTATS_SUMDESC, self._channels())
            .link(Attribute.OPERATION_GENSTATS_SQSUMDESC, self._channels())
            .finalize()
        )

    def _images(self) -> Descriptor:
        return self._operand(self._y_shape, self._problem.dtype)

    def _channels(self) -> Descriptor:
        return self._operand((1, self._y_shape[1], 1, 1), dtypes.FLOAT32)

    def _operand(self, shape: Shape, dtype: np.dtype) -> Descriptor:
        position = next(self._positions)
        return self._tensor(shape, dtype, position + 1, self._problem.alignments[position]).finalize()

    def _virtual(self) -> Descriptor:
        """Images that never reach memory."""
        tensor = self._tensor(self._y_shape, dtypes.FLOAT32, next(self._virtual_ids), 16)
        return tensor.set(Attribute.TENSOR_IS_VIRTUAL, Type.BOOLEAN, True).finalize()

    def _tensor(self, shape: Shape, dtype: np.dtype, unique_id: int, alignment: int) -> Descriptor:
        return (
            Descriptor(self._cudnn, Kind.TENSOR)
            .set(Attribute.TENSOR_DATA_TYPE, Type.DATA_TYPE, DATA_TYPES[dtype])
            .set(Attribute.TENSOR_DIMENSIONS, Type.INT64, *shape)
            .set(Attribute.TENSOR_STRIDES, Type.INT64, *standard_strides(shape))
            .set(Attribute.TENSOR_UNIQUE_ID, Type.INT64, unique_id)
            .set(Attribute.TENSOR_BYTE_ALIGNMENT, Type.INT64, alignment)
        )
