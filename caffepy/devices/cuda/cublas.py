"""Matrix products through cuBLAS. CuPy's own wrappers refuse to be captured in a graph."""

from ctypes import POINTER, byref, c_char_p, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Any

from caffepy.devices.base import Address
from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.context import Context, DeviceMemory, Launch, Stream
from caffepy.errors import UserError
from caffepy.program import Tensor, dtypes
from caffepy.program.ops import MatrixLayout

WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper


class Constant(IntEnum):
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUBLAS_GEMM_DEFAULT = -1
    CUBLAS_COMPUTE_32F = 68
    CUBLAS_COMPUTE_64F = 70
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    CUBLAS_STATUS_ALLOC_FAILED = 3
    CUDA_R_32F = 0
    CUDA_R_64F = 1
    CUDA_R_16BF = 14


_HEAD = (c_void_p, c_int, c_int, c_int, c_int, c_int)  # handle, two operations, m, n, k
_MATRIX = (c_void_p, c_int, c_int)  # address, type, leading dimension
_MATRICES = (*_MATRIX, c_longlong)
PROTOTYPES: libraries.Prototypes = {
    "cublasCreate_v2": (c_int, POINTER(c_void_p)),
    "cublasGetProperty": (c_int, c_int, POINTER(c_int)),
    "cublasGetStatusString": (c_char_p, c_int),
    "cublasSetStream_v2": (c_int, c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_int, c_void_p, c_void_p, c_size_t),
    "cublasSetMathMode": (c_int, c_void_p, c_int),
    "cublasGemmEx": (c_int, *_HEAD, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int),
    "cublasGemmStridedBatchedEx": (
        *(c_int, *_HEAD, c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES),
        *(c_int, c_int, c_int),
    ),
}
TYPES = {
    dtypes.BFLOAT16: Constant.CUDA_R_16BF,
    dtypes.FLOAT32: Constant.CUDA_R_32F,
    dtypes.FLOAT64: Constant.CUDA_R_64F,
}


@dataclass(frozen=True)
class MatrixProduct:
    """c = alpha * a @ b, or c += that. The axes are those of a Gemm."""

    a: Tensor
    b: Tensor
    c: Tensor
    accumulate: bool
    alpha: float = 1.0


def version(library: Any) -> str:
    parts = [c_int() for _ in ("major", "minor", "patch")]
    for kind, part in enumerate(parts):
        libraries.declare(library, PROTOTYPES).cublasGetProperty(kind, byref(part))
    return ".".join(str(part.value) for part in parts)


class Cublas:
    def __init__(self, context: Context) -> None:
        library = libraries.shared_library("cublas")
        if library is None:
            raise UserError(f"cuBLAS is not installed; {libraries.INSTALL}")
        self._library = libraries.declare(library, PROTOTYPES)
        self._context = context
        self._handles: dict[Stream, tuple[c_void_p, DeviceMemory]] = {}

    def bind(self, product: MatrixProduct, address: Address, *, tf32: bool) -> Launch:
        # cuBLAS is column-major, so it is asked for the transpose of c, from b's and a's in that order.
        operands = (product.b, product.a, product.c)
        batch = prod(product.c.shape[:-2])
        layouts = [MatrixLayout.of(x) for x in operands]
        if layouts[2].transposed:
            raise ValueError(f"the rows of {product.c} are not contiguous")
        b, a, c = (
            (address(x), TYPES[x.dtype], layout.leading, *([layout.batch_stride] if batch > 1 else []))
            for x, layout in zip(operands, layouts, strict=True)
        )
        operations = [Constant.CUBLAS_OP_T if x.transposed else Constant.CUBLAS_OP_N for x in layouts[:2]]
        (rows, cols), depth = product.c.shape[-2:], product.a.shape[-1]
        double = product.a.dtype == dtypes.FLOAT64
        alpha, beta = (
            byref((c_double if double else c_float)(x)) for x in (product.alpha, product.accumulate)
        )
        compute = Constant.CUBLAS_COMPUTE_64F if double else Constant.CUBLAS_COMPUTE_32F
        if tf32 and product.a.dtype == dtypes.FLOAT32:
            compute = Constant.CUBLAS_COMPUTE_32F_FAST_TF32
        name, count = ("cublasGemmStridedBatchedEx", [batch]) if batch > 1 else ("cublasGemmEx", [])
        arguments = (*operations, cols, rows, depth, alpha, *b, *a, beta, *c, *count, compute)
        return lambda stream: self._call(name, self._handle(stream), *arguments, Constant.CUBLAS_GEMM_DEFAULT)

    def _handle(self, stream: Stream) -> c_void_p:
        """Each stream has its own, with a workspace that graphs can keep pointing at."""
        if stream not in self._handles:
            handle, workspace = c_void_p(), DeviceMemory(self._context, WORKSPACE_BYTES)
            with self._context.gpu.capture_lock:
                self._call("cublasCreate_v2", byref(handle))
            self._call("cublasSetStream_v2", handle, stream.handle)  # first, as it discards the workspace
            self._call("cublasSetWorkspace_v2", handle, workspace.address, WORKSPACE_BYTES)
            self._call("cublasSetMathMode", handle, Constant.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
            self._handles[stream] = handle, workspace
        return self._handles[stream][0]

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, name)(*arguments)
        if status == Constant.CUBLAS_STATUS_ALLOC_FAILED:
            raise UserError(f"GPU {self._context.card.id} has no memory left for cuBLAS; lower batch_size")
        if status:
            raise RuntimeError(f"{name}: {self._library.cublasGetStatusString(status).decode()}")
