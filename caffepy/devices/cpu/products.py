"""Binds matrix products and convolutions to the native library."""

import ctypes
import struct
from dataclasses import replace
from itertools import chain

import numpy as np

from caffepy.devices.base import Address
from caffepy.devices.cpu.library import function_address, library, multiplies_pairs
from caffepy.program import dtypes
from caffepy.program.job import PreparedLayout
from caffepy.program.ops import Conv, Direction, Gemm, MatrixLayout, Prepare, Product

_SOMEWHERE = 256  # any address but null, for calls that only look at which operands there are


class _PreparedLayout(ctypes.Structure):
    _fields_ = (("nbytes", ctypes.c_int64), ("form", ctypes.c_int64))


def product_workspace(op: Product, threads: int) -> int:
    function = getattr(_library(op), f"cp_{_kind(op)}_workspace")
    function.restype = ctypes.c_int64
    extra = [op.direction, threads] if isinstance(op, Conv) else [threads]
    return int(function(_arguments(op, lambda tensor: _SOMEWHERE), *map(ctypes.c_int64, extra)))


def prepared_layout(op: Product, threads: int) -> PreparedLayout | None:
    if isinstance(op, Conv) and op.direction is not Direction.FORWARD:
        return None
    function = getattr(_library(op), f"cp_{_kind(op)}_prepared_layout")
    function.restype = _PreparedLayout
    arguments = _arguments(replace(op, prepared=op.weights), lambda tensor: _SOMEWHERE)
    layout = function(arguments, ctypes.c_int64(threads))
    geometry = op.geometry if isinstance(op, Conv) else None
    return PreparedLayout(layout.nbytes, (layout.form, geometry)) if layout.nbytes else None


def bind_product(op: Product, address: Address) -> tuple[int, np.ndarray]:
    """The function to call and its arguments."""
    function = function_address(_library(op), f"cp_{op.name.lower()}")
    return function, np.frombuffer(_arguments(op, address), np.int64).copy()


def bind_preparation(op: Prepare, address: Address) -> tuple[int, np.ndarray]:
    """Likewise. The product's other operands have no memory in this program."""
    function = function_address(_library(op.product), f"cp_{_kind(op.product)}_prepare")
    arguments = _arguments(op.product, lambda tensor: address(tensor) if tensor in op.tensors else _SOMEWHERE)
    return function, np.frombuffer(arguments, np.int64).copy()


def _kind(op: Product) -> str:
    return type(op).__name__.lower()


def _library(op: Product) -> ctypes.CDLL:
    """The products of float32 also read and write bfloat16."""
    return library(dtypes.real_of(op.output.dtype))


def _arguments(op: Product, address: Address) -> bytes:
    assert isinstance(op, Gemm | Conv)
    last_pointers = (address(x) if x else 0 for x in (op.slope, op.shortcut, op.prepared))
    return _main_arguments(op, address) + struct.pack(
        "qd3Q", op.leak is not None, op.leak or 0, *last_pointers
    )


def _main_arguments(op: Gemm | Conv, address: Address) -> bytes:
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
