"""Stands in for NVRTC and the driver: the CUDA source is built by the host's compiler, and run on fibers."""

import ctypes
import functools
import hashlib
import os
import re
import shlex
import subprocess
import tempfile
import threading
from pathlib import Path

from caffepy.devices.cpu.build import compiler_identity
from caffepy.devices.cuda.cache import cached
from tests.support.cuda.calls import typed

_HERE = Path(__file__).parent
_LANGUAGE = (_HERE / "threads.h").read_text()
_ONE_LAUNCH = threading.Lock()
# Each way in which a kernel reaches its operands, and the same shown to races.cpp.
_WATCHED = {
    "return data[i];": "return *reading<1>(data + i);",
    "load<W>(data + i.first)": "load<W>(reading<W>(data + i.first))",
    "data[i] = E(value);": "*Writing<1, E>(data + i).first = E(value);",
    "store(data + i.first,": "store(Writing<W, E>(data + i.first).first,",
}


class NVRTCError(RuntimeError):
    pass


class Entry(ctypes.Structure):
    _fields_ = (("call", ctypes.c_void_p), ("sizes", ctypes.c_long * 2))


def _build(text, flags):
    with tempfile.TemporaryDirectory() as folder:
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        command = [*compiler, "-std=c++17", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", *flags]
        command += ["-x", "c++", "-", "-o", f"{folder}/out"]
        done = subprocess.run(command, input=_LANGUAGE + text, text=True, capture_output=True)
        if done.returncode:
            raise NVRTCError(done.stderr)
        return Path(folder, "out").read_bytes()


def _with_watches(text):
    for plain, watched in _WATCHED.items():
        assert plain in text, "kernel.h has changed"
        text = text.replace(plain, watched)
    return text


def _load(binary, mode=ctypes.RTLD_LOCAL):
    descriptor = os.memfd_create("kernels")  # left open, so that no later library gets its name
    os.write(descriptor, binary)
    return ctypes.CDLL(f"/proc/self/fd/{descriptor}", mode)


@functools.cache
def _scheduler():
    text = (_HERE / "threads.cpp").read_text() + (_HERE / "races.cpp").read_text()
    library = _load(
        cached(
            compiler_identity() + _LANGUAGE + text, ".so", lambda: _build(text, ["-O2", "-U_FORTIFY_SOURCE"])
        ),
        ctypes.RTLD_GLOBAL,
    )
    library.launch.restype = ctypes.c_char_p
    return library


class Nvrtc:
    NVRTCError = NVRTCError

    def __init__(self):
        self._programs = []

    def getVersion(self):
        """The device keys its cache by this, which keeps these binaries apart from real ones."""
        return "stand-in", hashlib.sha256(f"{compiler_identity()}{_LANGUAGE}{_WATCHED}".encode()).hexdigest()[
            :8
        ]

    def getSupportedArchs(self):
        return (75, 80, 90)

    @typed
    def createProgram(self, src: str, name: str, headers, include_names):
        self._programs.append({"text": src, "log": ""})
        return len(self._programs) - 1

    @typed
    def compileProgram(self, prog: int, options):
        program = self._programs[prog]
        names = []
        for skeleton, name in re.findall(r"^CP_(Map|Grid|Rows|Sums)\((\w+)\)$", program["text"], re.M):
            names += [f"cp_{name}", f"cp_{name}_totals"][: 1 + (skeleton == "Sums")]
        entries = "".join(f"Entry entry_{name} = entry<{name}>({name});\n" for name in names)
        flags = ["-Og", "-fno-gnu-unique", *(option for option in options if option.startswith("-D"))]
        try:
            program["binary"] = _build(_with_watches(program["text"]) + entries, flags)
        except NVRTCError as error:
            program["log"] = str(error)
            raise

    @typed
    def getCUBIN(self, prog: int):
        return self._programs[prog]["binary"]

    @typed
    def getProgramLog(self, prog: int):
        return self._programs[prog]["log"]

    @typed
    def destroyProgram(self, prog: int):
        self._programs[prog] = None


class Driver:
    class CUDADriverError(RuntimeError):
        pass

    def __init__(self, runtime):
        self._runtime = runtime

    @typed
    def moduleLoadData(self, image: bytes):
        self._runtime.forbid_capture("loading a module")
        _scheduler()
        return self._runtime.register(_load_module(image))

    @typed
    def moduleGetFunction(self, module: int, funcname: str):
        return self._runtime.register((funcname, Entry.in_dll(self._runtime[module], f"entry_{funcname}")))

    @typed
    def launchKernel(
        self,
        f: int,
        grid_dim_x: int,
        grid_dim_y: int,
        grid_dim_z: int,
        block_dim_x: int,
        block_dim_y: int,
        block_dim_z: int,
        shared_mem_bytes: int,
        stream: int,
        kernel_params: int,
        extra: int,
    ):
        name, entry = self._runtime[f]
        assert 0 < grid_dim_x < 2**31 and 0 < grid_dim_y < 2**16 and grid_dim_z == block_dim_z == 1
        assert 0 < block_dim_x * block_dim_y <= 512 and not shared_mem_bytes and not extra
        sizes = [size for size in entry.sizes if size]
        assert sum(sizes) <= 4096, "the arguments of a kernel are limited to 4 KiB"
        given = (ctypes.c_void_p * len(sizes)).from_address(kernel_params)
        copies = [
            (ctypes.c_char * n).from_buffer_copy(ctypes.string_at(at, n))
            for at, n in zip(given, sizes, strict=True)
        ]
        shape = (ctypes.c_uint * 4)(grid_dim_x, grid_dim_y, block_dim_x, block_dim_y)

        def run():
            arguments = (ctypes.c_void_p * len(copies))(*map(ctypes.addressof, copies))
            with _ONE_LAUNCH:
                fault = _scheduler().launch(ctypes.byref(entry), arguments, shape, self._runtime.reverse)
            assert not fault, f"{name}: {fault.decode()}"

        self._runtime.counts["kernel launches"] += 1
        self._runtime.enqueue(stream, run)


_load_module = functools.cache(_load)
