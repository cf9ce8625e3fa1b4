"""Compiles a header's kernels with NVRTC."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from caffepy import kernels
from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.cache import cached
from caffepy.errors import UserError
from caffepy.program import dtypes

NATIVE = Path(__file__).parent / "native"
_KERNELS = Path(kernels.__file__).parent
_TYPES = {
    dtypes.BFLOAT16: ["-DCP_REAL=float", "-DCP_BF16"],
    dtypes.FLOAT32: ["-DCP_REAL=float"],
    dtypes.FLOAT64: ["-DCP_REAL=double"],
}


@dataclass(frozen=True)
class Unit:
    """All the kernels of a header; or, with `facts`, one of them tailored to a call."""

    header: Path
    dtype: np.dtype
    kernel: str = ""
    facts: str = ""

    def source(self) -> str:
        """One text with no includes left, which therefore also serves as the cache's key."""
        seen: set[Path] = set()
        skeletons, body = _with_includes(NATIVE / "skeletons.h", seen), _with_includes(self.header, seen)
        wanted = [each for each in kernels.signatures().values() if each.header == self.header]
        if self.facts:
            wanted = [kernels.signature(self.kernel)]
            name = f"struct {self.kernel}"
            body += f"FN {name} with_facts({name} kernel) {{\n{self.facts}  return kernel;\n}}\n"
        entries = "".join(f"CP_{each.skeleton}({each.name})\n" for each in wanted)
        return f"{skeletons}namespace cp {{\n{body}}}\n{entries}"


def cubin(nvrtc: Any, unit: Unit, capability: int) -> bytes:
    text, flags = unit.source(), options(unit.dtype, capability)
    key = f"{nvrtc_version(nvrtc)} {flags} {text}"
    return cached(key, ".cubin", lambda: compile_source(nvrtc, text, unit.header.name, flags)[0])


def options(dtype: np.dtype, capability: int) -> list[str]:
    return ["--std=c++17", "--device-as-default-execution-space", f"-arch=sm_{capability}", *_TYPES[dtype]]


def compile_source(nvrtc: Any, text: str, name: str, flags: list[str]) -> tuple[bytes, str]:
    """The binary, and the compiler's remarks."""
    program = nvrtc.createProgram(text, name, [], [])
    try:
        nvrtc.compileProgram(program, flags)
        return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise UserError(
            f"{name} does not compile for the GPU:\n{nvrtc.getProgramLog(program)[:6000]}"
        ) from None
    finally:
        nvrtc.destroyProgram(program)


def nvrtc_version(nvrtc: Any) -> str:
    try:
        return ".".join(map(str, nvrtc.getVersion()))
    except RuntimeError:
        raise UserError(f"NVRTC, which compiles the kernels, is not installed; {libraries.INSTALL}") from None


def _with_includes(path: Path, seen: set[Path]) -> str:
    if path.resolve() in seen:
        return ""
    seen.add(path.resolve())
    lines = [f'#line 1 "{path.name}"\n']
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := re.match(r'#include "(.+)"', line):
            beside = path.parent / match[1]
            included = _with_includes(beside if beside.exists() else _KERNELS / match[1], seen)
            line = f'{included}#line {number + 1} "{path.name}"'
        lines.append("\n" if line == "#pragma once" else f"{line}\n")
    return "".join(lines)
