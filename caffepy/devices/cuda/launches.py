"""Loads compiled kernels, and binds Kernel ops to launches."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from caffepy import kernels
from caffepy.devices.base import Address, kernel_arguments
from caffepy.devices.cuda import compiler, libraries
from caffepy.devices.cuda.compiler import Unit
from caffepy.devices.cuda.context import Launch, Stream
from caffepy.devices.cuda.geometry import Geometry, geometry, totals_geometry
from caffepy.devices.cuda.gpu import Gpu
from caffepy.devices.cuda.tailoring import known_facts
from caffepy.errors import UserError
from caffepy.program.ops import Kernel


class Launcher:
    """Shared by all the devices on one GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._driver, self._nvrtc = gpu.cuda.driver, gpu.cuda.nvrtc
        self._modules: dict[Unit, int] = {}

    def load(self, ops: Iterable[Kernel], address: Address) -> None:
        self._load({_unit(op, kernel_arguments(op, address)) for op in ops})

    def load_all(self, dtype: np.dtype) -> int:
        """Gives the number of kernels."""
        self._gpu.make_current()
        self._load({Unit(signature.header, dtype) for signature in kernels.signatures().values()})
        return len(kernels.signatures())

    def _load(self, units: set[Unit]) -> None:
        if not (missing := [unit for unit in units if unit not in self._modules]):
            return
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            binaries = list(pool.map(self._compile, missing))
        for unit, binary in zip(missing, binaries, strict=True):
            try:
                with self._gpu.capture_lock:
                    if unit not in self._modules:  # another thread may have been quicker
                        self._modules[unit] = self._driver.moduleLoadData(binary)
            except self._driver.CUDADriverError as error:
                raise UserError(
                    f"the driver does not load the kernels of {unit.header.name} ({error}); if the GPU has "
                    f"memory to spare, delete ~/.cache/caffepy/cuda and {libraries.INSTALL}"
                ) from None

    def _compile(self, unit: Unit) -> bytes:
        return compiler.cubin(self._nvrtc, unit, self._gpu.card.capability)

    def bind(self, op: Kernel, address: Address) -> list[Launch]:
        if not op.arguments.get("cols", 1):
            return []
        struct, shape = kernel_arguments(op, address), geometry(op)
        unit = _unit(op, struct)
        self._load({unit})
        launches = [self._launch(unit, op.name, shape, struct)]
        if op.signature.sums:
            launches.append(self.bind_totals(op, address, slices=shape.grid[1]))
        return launches

    def bind_totals(self, op: Kernel, address: Address, slices: int = 1) -> Launch:
        """The second launch of a Sums kernel, which adds up the slices in its workspace and finishes."""
        struct = kernel_arguments(op, address)
        unit, shape = _unit(op, struct), totals_geometry(op, slices)
        self._load({unit})
        return self._launch(unit, f"{op.name}_totals", shape, struct, np.array([slices], np.int64))

    def _launch(self, unit: Unit, name: str, shape: Geometry, *arguments: np.ndarray) -> Launch:
        function = self._driver.moduleGetFunction(self._modules[unit], f"cp_{name}")

        def launch(stream: Stream) -> None:
            table = np.array([argument.ctypes.data for argument in arguments], np.uint64)
            self._driver.launchKernel(
                function, *shape.grid, 1, *shape.block, 1, 0, stream.handle, table.ctypes.data, 0
            )

        return launch


def _unit(op: Kernel, struct: np.ndarray) -> Unit:
    facts = known_facts(op, struct)
    return Unit(op.signature.header, op.dtype, op.name if facts else "", facts)
