"""Memory on which ops can be tried out and compared, without touching a net's own."""

from collections.abc import Sequence
from math import prod, sqrt

import numpy as np

from caffepy.devices.base import Address
from caffepy.devices.cuda.context import Context, DeviceMemory
from caffepy.devices.cuda.transfers import Transfers
from caffepy.program import Tensor
from caffepy.program.ops import Conv, Op
from caffepy.program.planner import ALIGNMENT
from caffepy.program.tensor import Buffer

_PATTERN_LENGTH = 262_139  # a prime, so that no two rows of a tensor repeat each other for long
_COMPARED_AT_ONCE = 1 << 22


class Trial:
    """A place for each packed tensor of a convolution and the ops after it, aligned as the real one is."""

    def __init__(self, context: Context, transfers: Transfers, ops: Sequence[Op], real: Address) -> None:
        self._context, self._transfers, self._ops = context, transfers, ops
        self._memory: list[DeviceMemory] = []
        self._addresses: dict[tuple[Buffer, int], int] = {}
        largest_first = sorted((x for op in ops for x in op.tensors), key=lambda x: -x.nbytes)
        for x in largest_first:
            if _place(x) not in self._addresses:
                self._memory.append(DeviceMemory(context, x.nbytes + ALIGNMENT))
                self._addresses[_place(x)] = self._memory[-1].address + real(x) % ALIGNMENT

    def address(self, x: Tensor) -> int:
        return self._addresses[_place(x)]

    def reset(self) -> None:
        """Gives every tensor, outputs too, the same random values each time."""
        conv, random = self._ops[0], np.random.default_rng(0)
        assert isinstance(conv, Conv)
        filter_size = prod(conv.w.shape[1:])
        for x in (x for op in self._ops for x in op.reads + op.writes):
            pattern = random.uniform(-1, 2, min(x.size, _PATTERN_LENGTH))
            if x is conv.w:  # so that y is about as large as a bias, whose absence then shows
                pattern = (pattern - 0.5) / sqrt(filter_size)
            self._repeat(x, pattern.astype(x.dtype))
        # An engine that turns NaN into a number would hide a run that has diverged.
        self._transfers.upload(self.address(conv.w), np.full(filter_size, np.nan, conv.w.dtype))

    def read(self, x: Tensor) -> np.ndarray:
        return self._transfers.download(self.address(x), x.nbytes).view(x.dtype)

    def _repeat(self, x: Tensor, pattern: np.ndarray) -> None:
        start, filled = self.address(x), pattern.nbytes
        self._transfers.upload(start, pattern)
        while filled < x.nbytes:
            self._context.main.copy(start + filled, start, min(filled, x.nbytes - filled))
            filled *= 2


def agree(got: np.ndarray, wanted: np.ndarray, tolerance: float) -> bool:
    """The tolerance is a share of the largest value. NaN must be in the same places."""
    for start in range(0, wanted.size, _COMPARED_AT_ONCE):
        a, b = (each[start : start + _COMPARED_AT_ONCE].astype(np.float32) for each in (got, wanted))
        largest = np.abs(np.nan_to_num(b)).max()
        if not np.allclose(a, b, rtol=0, atol=tolerance * largest, equal_nan=True):
            return False
    return True


def _place(x: Tensor) -> tuple[Buffer, int]:
    return x.buffer, x.byte_offset
