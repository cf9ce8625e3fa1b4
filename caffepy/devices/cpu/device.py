"""Host memory, and segments replayed by one native call."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from caffepy.devices.base import Address, Allocation, Device, kernel_arguments
from caffepy.devices.cpu.library import instruction_set, kernel_address, runner
from caffepy.devices.cpu.products import bind_preparation, bind_product, prepared_layout, product_workspace
from caffepy.devices.cpu.slices import Call, ThreadScratch, bind_sliced
from caffepy.errors import UserError
from caffepy.host_memory import host_memory
from caffepy.program import Target
from caffepy.program.job import PreparedLayout
from caffepy.program.ops import Join, Kernel, Op, Prepare, Product, Sliced

_ALIGNMENT = 256
_HUGE_PAGE = 2 << 20
_FEWEST_SUMMED_ROWS = 16  # as in skeletons.h


@dataclass(frozen=True)
class CpuTarget(Target):
    kind = "cpu"
    finishes_products = True
    tile_bytes = 2 << 20  # stays in the caches
    kept_tiles_bytes = 64 << 20
    merged_elements = 1 << 13  # a larger gradient is best used while it is in cache, and then freed
    slice_bytes = 512 << 10
    kept_activations_bytes = 200 << 20  # a smaller job has more use for the time

    threads: int = 1

    def prepared_layout(self, op: Product) -> PreparedLayout | None:
        return prepared_layout(op, self.threads)

    def shares_evenly(self, tasks: int) -> bool:
        return tasks % self.threads == 0 or tasks >= 8 * self.threads

    def workspace(self, op: Op) -> int:
        if isinstance(op, Product):
            return product_workspace(op, self.threads)
        if isinstance(op, Kernel) and op.signature.sums:
            bands = max(1, min(self.threads, int(op.arguments["rows"]) // _FEWEST_SUMMED_ROWS))
            return bands * -(-op.signature.sums * int(op.arguments["cols"]) * 16 // 64) * 64
        if isinstance(op, Sliced):
            return self.threads * ThreadScratch(op, replace(self, threads=1)).nbytes
        return 0


class CpuDevice(Device):
    target: CpuTarget

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        threads = f"{target.threads} thread{'s' if target.threads > 1 else ''}"
        self.description = f"CPU ({instruction_set()}, {threads})"

    def allocate(self, nbytes: int, *, managed: bool = False) -> Allocation:
        if nbytes < _HUGE_PAGE:
            memory = np.zeros(nbytes + _ALIGNMENT, np.uint8)
            return Allocation(memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT, memory)
        try:
            pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            raise UserError(
                f"out of memory asking for {nbytes >> 20:,} MiB; `caffepy dry-run` shows what would fit"
            ) from None
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(pages, np.uint8)
        return Allocation(memory.ctypes.data, memory)

    def available_bytes(self) -> int:
        return host_memory().available

    def upload(self, address: int, values: np.ndarray) -> None:
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def download(self, address: int, nbytes: int) -> np.ndarray:
        return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)), np.uint8)

    def compile(self, ops: Sequence[Op], address: Address) -> Callable[[], None]:
        calls = [self._bind(op, address) for op in ops if not isinstance(op, Join)]
        return _Segment(calls, self.target.threads)

    def synchronize(self) -> None:
        pass

    def _bind(self, op: Op, address: Address) -> Call:
        if isinstance(op, Kernel):
            return kernel_address(op.signature, op.dtype), kernel_arguments(op, address)
        if isinstance(op, Product):
            return bind_product(op, address)
        if isinstance(op, Prepare):
            return bind_preparation(op, address)
        assert isinstance(op, Sliced)
        return bind_sliced(op, replace(self.target, threads=1), address, self._bind)


class _Segment:
    def __init__(self, calls: list[Call], threads: int) -> None:
        self._calls = calls  # owns the arguments that the table points at
        self._table = np.array(
            [(function, arguments.ctypes.data) for function, arguments in calls], np.uint64
        )
        self._replay = runner().cp_replay
        self._arguments = (
            ctypes.c_void_p(self._table.ctypes.data),
            ctypes.c_int64(len(calls)),
            ctypes.c_int64(threads),
        )

    def __call__(self) -> None:
        self._replay(*self._arguments)
