"""Finds the native library that suits this processor and an element type."""

import ctypes
import os
from functools import cache
from pathlib import Path

import numpy as np

from caffepy.devices.cpu import build
from caffepy.errors import UserError
from caffepy.kernels import Signature
from caffepy.program import dtypes

_AVX512 = {"avx512f", "avx512dq", "avx512bw", "avx512vl"}
_REQUIRED_FLAGS = {
    # Intel's processors have the bfloat16 dot product too, but theirs is slower than two float32 products.
    "avx512_bf16": _AVX512 | {"avx512_bf16", "AuthenticAMD"},
    "avx512": _AVX512,
    "avx2": {"avx2", "fma"},
    "baseline": set(),
}


@cache
def instruction_sets() -> list[str]:
    """Those that this processor runs, best first."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return [name for name, required in _REQUIRED_FLAGS.items() if required <= flags]


def instruction_set() -> str:
    chosen = os.environ.get("CAFFEPY_CPU_ISA", instruction_sets()[0])
    if chosen not in instruction_sets():
        raise UserError(f"CAFFEPY_CPU_ISA is '{chosen}'; choose from {', '.join(instruction_sets())}")
    return chosen


def multiplies_pairs() -> bool:
    """Whether products of bfloat16 use the processor's dot product."""
    return instruction_set() == "avx512_bf16"


def library(dtype: np.dtype) -> ctypes.CDLL:
    return _load(_variant(dtype), None)


@cache
def function_address(owner: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(owner, name), ctypes.c_void_p).value or 0


def kernel_address(signature: Signature, dtype: np.dtype) -> int:
    return _kernel_address(signature, _variant(dtype))


@cache
def _kernel_address(signature: Signature, variant: str) -> int:
    outside = None if signature.header.parent.resolve() == build.KERNELS else signature.header
    return function_address(_load(variant, outside), f"cp_kernel_{signature.name}")


def _variant(dtype: np.dtype) -> str:
    if dtype == dtypes.FLOAT64:
        return "float64"
    vectors = instruction_set().removesuffix("_bf16")
    return f"{vectors}_bfloat16" if dtype == dtypes.BFLOAT16 else vectors


@cache
def runner() -> ctypes.CDLL:
    loaded = _open(build.RUNNER, None, ctypes.RTLD_GLOBAL)
    # A child has none of its parent's threads. Both start new ones when they need them.
    os.register_at_fork(before=loaded.cp_end_threads)
    return loaded


@cache
def _load(variant: str, header: Path | None) -> ctypes.CDLL:
    runner()  # whose functions this library calls
    return _open(variant, header, ctypes.RTLD_LOCAL)


def _open(variant: str, header: Path | None, mode: int) -> ctypes.CDLL:
    installed = Path(__file__).with_name(build.library_name(variant))
    try:
        if header:
            path = build.build_header(header, variant)
        else:
            path = installed if installed.exists() else build.build_library(variant)
    except build.BuildError as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(
            f"cannot cache the compiled CPU kernels: {error}; set XDG_CACHE_HOME to a folder you can write to"
        ) from None
    try:
        return ctypes.CDLL(str(path), mode)
    except OSError as error:
        raise UserError(
            f"cannot load the CPU kernels: {error}. Build caffepy from source on this machine."
        ) from None
