"""Binds matrix products and convolutions to the native library."""

import ctypes
import struct
from itertools import chain

import numpy as np

from caffepy.devices.base import Address
from caffepy.devices.cpu.library import function_address, library, multiplies_pairs
from caffepy.program import dtypes
from caffepy.program.ops import Conv, Gemm, MatrixLayout


def product_workspace(op: Gemm | Conv, threads: int) -> int:
    native = _library(op)
    function = native.cp_gemm_workspace if isinstance(op, Gemm) else native.cp_conv_workspace
    function.restype = ctypes.c_int64
    extra = [threads] if isinstance(op, Gemm) else [op.direction, threads]
    return int(function(_arguments(op, lambda tensor: 0), *map(ctypes.c_int64, extra)))


def bind_product(op: Gemm | Conv, address: Address) -> tuple[int, np.ndarray]:
    """The function to call and its arguments."""
    function = function_address(_library(op), f"cp_{op.name.lower()}")
    return function, np.frombuffer(_arguments(op, address), np.int64).copy()


def _library(op: Gemm | Conv) -> ctypes.CDLL:
    """The products of float32 also read and write bfloat16."""
    return library(dtypes.real_of(op.output.dtype))


def _arguments(op: Gemm | Conv, address: Address) -> bytes:
    operands = (op.a, op.b, op.c) if isinstance(op, Gemm) else (op.x, op.w, op.y)
    arrays = [(address(x), x.dtype.itemsize) if x else (0, 0) for x in (*operands, op.addend)]
    pointers = [*chain(*arrays), *(address(x) if x else 0 for x in (op.bias, op.workspace))]
    if isinstance(op, Gemm):
        a, b, c = map(MatrixLayout.of, operands)
        layout = (a.leading, b.leading, c.leading, a.transposed, b.transposed)
        sizes = (*op.c.shape[-2:], op.a.shape[-1])
        batch = (op.batch, a.batch_stride, b.batch_stride, c.batch_stride)
        return struct.pack("10Q8qd5q", *pointers, *sizes, *layout, op.alpha, multiplies_pairs(), *batch)
    shapes = (*op.x.shape, *op.y.shape[1:], *op.w.shape[2:])
    geometry = op.geometry
    steps = (*geometry.stride, *geometry.pad, *geometry.dilation)
    return struct.pack("10Q17q", *pointers, *shapes, *steps, geometry.groups, multiplies_pairs())
