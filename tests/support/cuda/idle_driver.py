"""A driver that loads any code and runs none. cuDNN wants one before it will compile a fused engine."""

import ctypes
import os
import re
import shlex
import subprocess
from pathlib import Path

from cuda import pathfinder

_NO_DEVICE = 100
_ANSWERS = {
    "cuInit": f"() {{ return {_NO_DEVICE}; }}",
    "cuDeviceGetCount": f"() {{ return {_NO_DEVICE}; }}",
    "cuLibraryLoadData": "(void** library) { *library = &token; return 0; }",
    "cuLibraryGetKernel": "(void** kernel) { *kernel = &token; return 0; }",
    "cuKernelGetFunction": "(void** function) { *function = &token; return 0; }",
}


def load_idle_driver(folder):
    """For a process of its own, since CuPy would take it for a real one."""
    header = Path(pathfinder.find_nvidia_header_directory("cudart"), "cuda.h").read_text()
    names = {name for name in re.findall(r"\bcu[A-Z]\w+", header) if "GetProcAddress" not in name}
    functions = [f"int {name}{_ANSWERS.get(name, '() { return 0; }')}\n" for name in names]
    path, compiler = folder / "libcuda.so.1", shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, "-x", "c", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-"]
    subprocess.run(command, input="static int token;\n" + "".join(functions), text=True, check=True)
    ctypes.CDLL(str(path))
    pathfinder.load_nvidia_dynamic_lib("nvrtc")
