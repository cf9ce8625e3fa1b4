"""Loads NVIDIA's libraries. Nothing else in the package imports or opens one."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from caffepy.errors import UserError

INSTALL = (
    "run pip install '.[cuda13]' in caffepy's checkout, or '.[cuda12]' if nvidia-smi shows CUDA 12 "
    "or a card older than Turing"
)

# For each function, its result type and then its argument types.
Prototypes = Mapping[str, Sequence[Any]]


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def cupy() -> Any:
    """`cupy.cuda`, of which `runtime`, `driver` and `nvrtc` are used: thin calls on plain addresses."""
    try:
        from cupy import cuda
    except ImportError as error:
        reason = error.__cause__ or error  # CuPy wraps the cause in a page of general advice
        raise UserError(f"CuPy cannot be imported ({reason}); {INSTALL}") from None
    return cuda


def nccl() -> Any | None:
    cupy()
    try:
        from cupy.cuda import nccl
    except ImportError:
        return None
    return nccl if nccl.available else None


def shared_library(name: str) -> Any | None:
    """cuBLAS or cuDNN, from a wheel, conda or the system."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except DynamicLibNotFoundError:
        return None


def dotted(version: int) -> str:
    """cuDNN's or NCCL's version as text: 91002 is 9.10.2."""
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"


def declare(library: Any, prototypes: Prototypes) -> Any:
    for name, (result, *arguments) in prototypes.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
