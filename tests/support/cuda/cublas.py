"""Stands in for cuBLAS, column-major like the real one."""

import ctypes
from types import SimpleNamespace

import numpy as np

from caffepy.devices.cuda.cublas import TYPES, Constant
from caffepy.program.dtypes import BFLOAT16, FLOAT32, FLOAT64
from tests.support.cuda.calls import NativeLibrary
from tests.support.cuda.memory import as_tf32

_DTYPES = {code: dtype for dtype, code in TYPES.items()}
# (factors, result, computation)
_SUPPORTED = {
    (FLOAT32, FLOAT32, Constant.CUBLAS_COMPUTE_32F),
    (FLOAT32, FLOAT32, Constant.CUBLAS_COMPUTE_32F_FAST_TF32),
    (BFLOAT16, BFLOAT16, Constant.CUBLAS_COMPUTE_32F),
    (BFLOAT16, FLOAT32, Constant.CUBLAS_COMPUTE_32F),
    (FLOAT64, FLOAT64, Constant.CUBLAS_COMPUTE_64F),
}


class Cublas(NativeLibrary):
    def __init__(self, runtime):
        super().__init__("cublas")
        self._runtime = runtime

    def cublasCreate_v2(self, handle):
        self._runtime.forbid_capture("creating a cuBLAS handle")
        handle[0] = self._runtime.register(SimpleNamespace(stream=None, workspace=None))

    def cublasGetProperty(self, kind, value):
        value[0] = 0

    def cublasGetStatusString(self, status):
        return b"status %d" % status

    def cublasSetStream_v2(self, handle, stream):
        self._runtime[handle].stream, self._runtime[handle].workspace = stream, None

    def cublasSetWorkspace_v2(self, handle, address, nbytes):
        assert address % 256 == 0
        self._runtime[handle].workspace = self._runtime.memory.array(address, np.uint8, [nbytes])

    def cublasSetMathMode(self, handle, mode):
        assert mode == Constant.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION

    def cublasGemmEx(self, handle, *arguments):
        head, a, b, beta, c, tail = np.split(np.array(arguments, object), [6, 9, 12, 13, 16])
        self._multiply(handle, *head, (*a, 0), (*b, 0), *beta, (*c, 0), 1, *tail)

    def cublasGemmStridedBatchedEx(self, handle, *arguments):
        head, a, b, beta, c, tail = np.split(np.array(arguments, object), [6, 10, 14, 15, 19])
        self._multiply(handle, *head, a, b, *beta, c, *tail)

    def _multiply(self, handle, a_op, b_op, m, n, k, alpha, a, b, beta, c, batches, compute, algorithm):
        state = self._runtime[handle]
        assert state.workspace is not None, "each capture would allocate a workspace"
        assert algorithm == Constant.CUBLAS_GEMM_DEFAULT
        a, b = self._matrices(*a, batches, m, k, a_op), self._matrices(*b, batches, k, n, b_op)
        c = self._matrices(*c, batches, m, n, Constant.CUBLAS_OP_N)
        assert a.dtype == b.dtype and (a.dtype, c.dtype, compute) in _SUPPORTED
        scalar = ctypes.c_double if compute == Constant.CUBLAS_COMPUTE_64F else ctypes.c_float
        alpha, beta = scalar.from_address(alpha).value, scalar.from_address(beta).value
        rounded = as_tf32 if compute == Constant.CUBLAS_COMPUTE_32F_FAST_TF32 else np.asarray

        def run():
            with np.errstate(all="ignore"):
                product = alpha * (rounded(a).astype(float) @ rounded(b).astype(float))
                c[...] = product + beta * c.astype(float) if beta else product

        self._runtime.enqueue(state.stream, run)

    def _matrices(self, address, code, leading, stride, batches, rows, cols, operation):
        if {Constant.CUBLAS_OP_N: False, Constant.CUBLAS_OP_T: True}[operation]:
            stored = self._matrices(address, code, leading, stride, batches, cols, rows, Constant.CUBLAS_OP_N)
            return stored.swapaxes(1, 2)
        assert leading >= rows > 0 and cols > 0, "cuBLAS refuses this leading dimension"
        return self._runtime.memory.array(address, _DTYPES[code], (batches, rows, cols), (stride, 1, leading))
