"""Convolution without cuDNN: as many patches at a time as the workspace holds, times the filters."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from caffepy import kernels
from caffepy.devices.cuda.cublas import MatrixProduct
from caffepy.program import Tensor, dtypes
from caffepy.program.ops import Conv, Direction, Kernel
from caffepy.program.planner import ALIGNMENT


def smallest_workspace(op: Conv) -> int:
    return _wide_gradient_bytes(op) + _patch_size(op) * op.x.dtype.itemsize


def as_matrix_products(op: Conv, accumulate: bool) -> Iterator[Kernel | MatrixProduct]:
    assert op.workspace
    dtype, groups, patch_size = op.x.dtype, op.geometry.groups, _patch_size(op)
    outputs = op.y.view(-1, op.y.shape[1])
    filters = op.w.view(groups, -1, patch_size // groups)
    if reserved := _wide_gradient_bytes(op):
        filters = Tensor(op.workspace.buffer, dtypes.FLOAT32, filters.shape, filters.strides)
        if accumulate:
            yield kernel_op("widen", dtype, count=op.w.size, x=op.w, y=filters)
    if op.direction == Direction.BACKWARD_DATA and not accumulate:
        yield kernel_op("fill", dtype, count=op.x.size, y=op.x)

    room = (op.workspace.nbytes - reserved) // (patch_size * dtype.itemsize)
    for first in range(0, outputs.shape[0], room):
        count = min(room, outputs.shape[0] - first)
        patches = Tensor(
            op.workspace.buffer, dtype, (count, patch_size), (patch_size, 1), reserved // dtype.itemsize
        )
        arguments = _patch_shape(op) | {
            "x": op.x,
            "patches": patches,
            "first_patch": first,
            "patch_count": count,
        }
        x, y = _by_group(patches, groups), _by_group(outputs.narrow(0, first, count), groups)
        if op.direction == Direction.BACKWARD_DATA:
            yield MatrixProduct(y, filters, x, accumulate=False)
            yield _fold(op, first, count, arguments)
            continue
        yield kernel_op("unfold_patches", dtype, rows=count, cols=patch_size, **arguments)
        if op.direction == Direction.FORWARD:
            yield MatrixProduct(x, filters.permute((0, 2, 1)), y, accumulate)
        else:
            yield MatrixProduct(y.permute((0, 2, 1)), x, filters, accumulate or first > 0)

    if reserved:
        yield kernel_op("narrow", dtype, count=op.w.size, x=filters, y=op.w)


def kernel_op(name: str, dtype: np.dtype, /, **arguments: Any) -> Kernel:
    given = {key: value for key, value in arguments.items() if value is not None}
    return Kernel(kernels.signature(name), dtype, given)


def _fold(op: Conv, first: int, count: int, arguments: dict[str, Any]) -> Kernel:
    """Covers the images that these patches come from."""
    pixels, patches = prod(op.x.shape[2:]), prod(op.y.shape[2:])
    start, stop = first // patches * pixels, -(-(first + count) // patches) * pixels
    return kernel_op(
        "fold_patches", op.x.dtype, rows=stop - start, cols=op.x.shape[1], first_pixel=start, **arguments
    )


def _by_group(matrix: Tensor, groups: int) -> Tensor:
    return matrix.split(1, (groups, matrix.shape[1] // groups)).permute((1, 0, 2))


def _patch_size(op: Conv) -> int:
    return op.geometry.groups * prod(op.w.shape[1:])


def _wide_gradient_bytes(op: Conv) -> int:
    """bfloat16 would lose the sum over many rounds, so that is kept in float32."""
    if op.direction == Direction.BACKWARD_WEIGHTS and op.w.dtype == dtypes.BFLOAT16:
        return -(-4 * op.w.size // ALIGNMENT) * ALIGNMENT
    return 0


def _patch_shape(op: Conv) -> dict[str, Any]:
    geometry = op.geometry
    pairs = {
        "out": op.y.shape[2:],
        "kernel": op.w.shape[2:],
        "stride": geometry.stride,
        "pad": geometry.pad,
        "dilation": geometry.dilation,
    }
    sizes = {
        f"{name}_{axis}": size for name, pair in pairs.items() for axis, size in zip("hw", pair, strict=True)
    }
    return sizes | {
        "height": op.x.shape[2],
        "width": op.x.shape[3],
        "groups": geometry.groups,
        "depth": op.w.shape[1],
    }
