"""Binds an op that runs slice by slice to native/slices.cpp."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from caffepy.devices.base import Address
from caffepy.devices.cpu.library import function_address, library
from caffepy.program import Role, Target, Tensor, dtypes
from caffepy.program.ops import Op, Sliced

Call = tuple[int, np.ndarray]  # a function's address, and its arguments

_PAGE = 4096
_STAGGER = 1280  # between a thread's tensors, which would otherwise compete for the same sets of the cache


class ThreadScratch:
    """One thread's share of a sliced op's workspace: what the steps hand on, and then their own workspace."""

    def __init__(self, op: Sliced, one_thread: Target) -> None:
        nbytes = max(map(one_thread.workspace, op.steps))
        self.workspace = Tensor.allocate(op.layer, (nbytes,), dtypes.UINT8, Role.WORKSPACE, persistent=False)
        self.offsets, self.nbytes = {}, 0
        for x in (*op.handed_on, self.workspace):
            self.offsets[x.buffer] = self.nbytes
            self.nbytes += -(-x.nbytes // _PAGE) * _PAGE + _STAGGER


def bind_sliced(
    op: Sliced, one_thread: Target, address: Address, bind: Callable[[Op, Address], Call]
) -> Call:
    """Each step is bound for two slices and two threads, which shows how its arguments move with either."""
    assert op.workspace
    scratch, start, cut = ThreadScratch(op, one_thread), address(op.workspace), set(op.cut)

    def call(step: Op, slice_number: int = 0, thread: int = 0) -> Call:
        def place(x: Tensor) -> int:
            if x.buffer in scratch.offsets:
                return start + thread * scratch.nbytes + scratch.offsets[x.buffer]
            return address(x) + (slice_number * x.nbytes if x in cut else 0)

        function, arguments = bind(replace(step, workspace=scratch.workspace), place)
        return function, np.frombuffer(arguments.tobytes(), np.int64)

    words = [op.slices, len(op.steps)]
    for step in op.steps:
        function, first = call(step)
        per_slice, per_thread = call(step, slice_number=1)[1] - first, call(step, thread=1)[1] - first
        words += [function, len(first), *first, *per_slice, *per_thread]
    return function_address(library(dtypes.FLOAT32), "cp_run_slices"), np.array(words, np.int64)
