"""What the runtime asks of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from caffepy.program import Target, Tensor
from caffepy.program.dtypes import real_of
from caffepy.program.ops import Kernel, Op

Address = Callable[[Tensor], int]


@dataclass(frozen=True)
class Allocation:
    address: int
    owner: object  # frees the memory when it is dropped


class Device(ABC):
    """Work is done in the order it is asked for, but perhaps after the call has returned. That also holds
    across the devices that one thread uses. A device serves one thread at a time, and shares no mutable
    state with another."""

    target: Target
    description: str

    @abstractmethod
    def allocate(self, nbytes: int, *, managed: bool = False) -> Allocation:
        """Zeroed memory, aligned to 256 bytes."""

    @abstractmethod
    def available_bytes(self) -> int: ...

    @abstractmethod
    def upload(self, address: int, values: np.ndarray) -> None:
        """Copies a contiguous array, which the caller may change as soon as this returns."""

    @abstractmethod
    def download(self, address: int, nbytes: int) -> np.ndarray:
        """Waits for earlier work and gives the bytes. They may be a view that later work changes."""

    def download_later(self, address: int, nbytes: int) -> Callable[[], np.ndarray]:
        """Queues a copy of a few bytes. The result waits for that copy alone, not for later work."""
        values = self.download(address, nbytes).copy()
        return lambda: values

    @abstractmethod
    def compile(self, ops: Sequence[Op], address: Address) -> Callable[[], None]:
        """Binds Kernel, Gemm, Conv, Prepare and Join ops to memory, as one call that replays them."""

    @abstractmethod
    def synchronize(self) -> None: ...


def kernel_arguments(op: Kernel, address: Address) -> np.ndarray:
    """The kernel's C++ struct, which is the same on every device."""
    values = op.arguments | ({"workspace": op.workspace} if op.workspace else {})
    bound = {name: _bound(value, address) for name, value in values.items()}
    return op.signature.pack(bound, real_of(op.dtype))


def _bound(value: object, address: Address) -> object:
    if isinstance(value, list):
        return [_bound(each, address) for each in value]
    return address(value) if isinstance(value, Tensor) else value
