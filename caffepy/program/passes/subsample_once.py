"""Where several 1 x 1 convolutions with a stride read one image, picks out the pixels that they see, once.

A ResNet block that halves its input has two. Only the picked pixels are then kept for backward, and the
two gradients are added while they are small. Sums may change their order, so float64 is left alone."""

from collections import defaultdict
from dataclasses import replace

from caffepy import kernels
from caffepy.program.dataflow import Dataflow, in_place_of
from caffepy.program.dtypes import FLOAT64
from caffepy.program.job import Target
from caffepy.program.ops import Conv, Direction, Kernel, Op, Program
from caffepy.program.tensor import Role, Tensor

ORDER = 45

_Pair = tuple[int, int]


def apply(program: Program, target: Target) -> Program:
    convs = {index: op for index, op in enumerate(program.ops) if isinstance(op, Conv) and _skips_pixels(op)}
    if len(convs) < 2 or not target.is_bandwidth_bound:
        return program
    flow = Dataflow(program)
    changes = _share_inputs(convs, flow, target) | _add_small_gradients(convs, flow, target)
    return replace(program, ops=[new for at, op in enumerate(program.ops) for new in changes.get(at, [op])])


def _skips_pixels(op: Conv) -> bool:
    is_pointwise = op.w.shape[2:] == (1, 1) and op.geometry.pad == (0, 0)
    return is_pointwise and op.geometry.stride != (1, 1) and not op.aside and op.x.dtype != FLOAT64


def _share_inputs(convs: dict[int, Conv], flow: Dataflow, target: Target) -> dict[int, list[Op]]:
    readers: dict[tuple[Tensor, _Pair], list[int]] = defaultdict(list)
    for index, op in convs.items():
        if op.direction is not Direction.BACKWARD_DATA:
            readers[op.x, op.geometry.stride].append(index)
    changes: dict[int, list[Op]] = {}
    for (x, _), indices in readers.items():
        is_shared = sum(convs[index].direction is Direction.FORWARD for index in indices) > 1
        if is_shared and flow.is_private(x) and all(writer < indices[0] for writer in flow.writers(x)):
            first = convs[indices[0]]
            picked = _small_image(first)
            changes |= {index: [_without_stride(convs[index], target, x=picked)] for index in indices}
            changes[indices[0]].insert(0, _pick(first, picked, target))
    return changes


def _add_small_gradients(convs: dict[int, Conv], flow: Dataflow, target: Target) -> dict[int, list[Op]]:
    changes: dict[int, list[Op]] = {}
    for index, second in convs.items():
        if second.direction is not Direction.BACKWARD_DATA or not second.addend or second.bias:
            continue
        writers = flow.writers(second.addend)
        first = convs.get(writers[0]) if len(writers) == 1 else None
        if not first or first.output != second.addend or first.direction is not second.direction:
            continue
        is_alike = first.geometry.stride == second.geometry.stride and not (first.addend or first.bias)
        if is_alike and flow.is_private(first.x) and flow.readers(first.x) == [index]:
            part, total = _small_image(first), _small_image(second)
            total.buffer.may_reuse = part.buffer
            changes[writers[0]] = [_without_stride(first, target, x=part)]
            added = _without_stride(second, target, x=total, addend=part)
            changes[index] = [added, _spread(second, total, target)]
    return changes


def _small_image(op: Conv) -> Tensor:
    shape = (*op.x.shape[:2], *op.y.shape[2:])
    return Tensor.allocate(op.layer, shape, op.x.dtype, Role.ACTIVATION, persistent=False)


def _without_stride(op: Conv, target: Target, *, x: Tensor, addend: Tensor | None = None) -> Conv:
    geometry = replace(op.geometry, stride=(1, 1))
    return in_place_of(op, replace(op, geometry=geometry, x=x, addend=addend or op.addend), target)


def _pick(op: Conv, picked: Tensor, target: Target) -> Kernel:
    image, channel, row, column = op.x.strides
    down, across = op.geometry.stride
    seen = op.x.strided(picked.shape, (image, channel, row * down, column * across))
    return _pooling("average_pool_forward", op, target, picked, x=seen, y=picked)


def _spread(op: Conv, gradient: Tensor, target: Target) -> Kernel:
    return _pooling("average_pool_backward", op, target, op.x, dy=gradient, dx=op.x)


def _pooling(name: str, op: Conv, target: Target, output: Tensor, **operands: Tensor) -> Kernel:
    """An average over windows of one pixel only moves pixels."""
    channels = output.shape[1]
    extent = {"rows": output.size // channels, "cols": channels}
    window = {"in": op.x.shape[2:], "out": op.y.shape[2:], "size": (1, 1), "stride": op.geometry.stride}
    arguments = {**extent, **window, "pad": (0, 0), **operands}
    return in_place_of(op, Kernel(kernels.signature(name), output.dtype, arguments), target)
