"""Compiles the CPU libraries. setup.py loads this file too, so it imports only the standard library."""

import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

NATIVE = Path(__file__).resolve().parent / "native"
KERNELS = NATIVE.parents[2] / "kernels"

_FLAGS = ["-std=c++17", "-fPIC", "-fopenmp-simd", "-fno-math-errno", "-ffp-contract=fast", "-Wno-psabi"]
_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
_INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    _INSTRUCTION_SETS |= {"avx2": _AVX2, "avx512": _AVX512}

RUNNER = "runner"  # replays programs, and has the threads that all the other libraries use

# float64 is there to check numerics, so one instruction set is enough.
VARIANTS = {RUNNER: ["-O2"], "float64": ["-O2", "-DCP_REAL=double"]}
for _name, _flags in _INSTRUCTION_SETS.items():
    VARIANTS[_name] = ["-O3", "-DCP_REAL=float", *_flags]
    VARIANTS[f"{_name}_bfloat16"] = [*VARIANTS[_name], "-DCP_BF16"]


class BuildError(Exception):
    pass


def library_name(variant: str) -> str:
    return f"libcaffepy_{variant}.so"


def build_all(destination: str | Path) -> None:
    for variant in VARIANTS:
        shutil.copy(build_library(variant), Path(destination) / library_name(variant))


def build_library(variant: str) -> Path:
    """The package's kernels and native code, as a library in the cache."""
    if variant == RUNNER:
        return _link(['#include "runner/replay.cpp"\n'], variant)
    has_products = not variant.endswith("bfloat16")  # those of float32 serve bfloat16 too
    sources = sorted(NATIVE.glob("*.cpp")) if has_products else []
    units = [f'#include "{source.name}"\n' for source in sources]
    units += [_kernel_unit(header, header.name) for header in sorted(KERNELS.glob("*.h"))]
    return _link(units, variant)


def build_header(header: Path, variant: str) -> Path:
    """The kernels of a header outside the package, as a library in the cache."""
    return _link([_kernel_unit(header, str(header))], variant)


def _kernel_unit(header: Path, included_as: str) -> str:
    names = re.findall(r"^struct (\w+) : ", header.read_text(), re.M)
    entries = "".join(f"CP_ENTRY({name})\n" for name in names)
    return f'#include "skeletons.h"\nnamespace cp {{\n#include "{included_as}"\n}}\n{entries}'


@cache
def _version_of(compiler: tuple[str, ...]) -> str:
    if not shutil.which(compiler[0]):
        raise BuildError(f"no C++ compiler '{compiler[0]}' found; install g++, or name one in CXX")
    banner = subprocess.run([*compiler, "--version"], capture_output=True, text=True).stdout
    return banner.partition("\n")[0]


def compiler_identity() -> str:
    """The command and its version, either of which can change what is built."""
    return f"{shlex.join(_compiler())} {_version_of(_compiler())}"


def _compiler() -> tuple[str, ...]:
    return tuple(shlex.split(os.environ.get("CXX", "c++")))


def _link(units: Sequence[str], variant: str) -> Path:
    flags = _FLAGS + VARIANTS[variant]
    # The nodes of a cluster may share a home folder but not an architecture or a compiler.
    tools = (platform.machine(), compiler_identity())
    keys = [_digest(*tools, *flags, *_with_includes(unit, set())) for unit in units]

    def compile_unit(unit: str, key: str) -> str:
        arguments = [*flags, f"-I{NATIVE}", f"-I{KERNELS}", "-c", "-x", "c++", "-"]
        return str(_cached(f"{key}.o", arguments, unit))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_unit, units, keys))
    return _cached(f"{_digest(*keys)}.so", ["-shared", "-pthread", "-Wl,-Bsymbolic", *objects])


def _cached(name: str, arguments: list[str], source: str = "") -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "caffepy" / "cpu"
    output = folder / name
    if output.exists():
        return output
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # ranks start together; one of them compiles
        if not output.exists():
            partial = folder / f"{name}.partial"
            command = [*_compiler(), *arguments, "-o", str(partial)]
            result = subprocess.run(command, input=source, text=True, capture_output=True)
            if result.returncode:
                raise BuildError(f"compiling the CPU kernels failed:\n{result.stderr[:6000]}")
            partial.rename(output)
    return output


def _with_includes(text: str, seen: set[str]) -> list[str]:
    texts = [text]
    for name in re.findall(r'^#include "(.+)"', text, re.M):
        if name not in seen:
            seen.add(name)
            texts += _with_includes(_read_include(name), seen)
    return texts


@cache
def _read_include(name: str) -> str:
    found = [folder / name for folder in (NATIVE, KERNELS) if (folder / name).exists()]
    return found[0].read_text() if found else ""


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]
