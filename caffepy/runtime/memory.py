"""A device's memory: persistent buffers, and the one arena that all programs share."""

from weakref import WeakKeyDictionary

import numpy as np

from caffepy.devices import Allocation, Device
from caffepy.program import Buffer, Tensor
from caffepy.program.planner import Plan


class Memory:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.generation = 0  # rises when the arena or a buffer moves, which outdates every bound address
        self._persistent: WeakKeyDictionary[Buffer, Allocation] = WeakKeyDictionary()
        self._arena: Allocation | None = None
        self._arena_bytes = 0
        self._reserved_bytes = 0

    def reserve(self, nbytes: int) -> None:
        self._reserved_bytes = max(self._reserved_bytes, nbytes)

    def commit(self) -> None:
        """Makes the arena as large as the largest plan reserved so far."""
        if self._reserved_bytes > self._arena_bytes:
            self.device.synchronize()
            self._arena = None  # the old one goes first, so that both never count
            self._arena = self.device.allocate(self._reserved_bytes)
            self._arena_bytes = self._reserved_bytes
            self.generation += 1

    def address(self, tensor: Tensor, plan: Plan | None = None) -> int:
        root, offset = tensor.buffer.root()
        offset += tensor.byte_offset
        if root.persistent:
            return self._allocation(root).address + offset
        if plan is None:
            raise ValueError(f"the memory of '{root.name}' belongs to a program")
        return (self._arena.address if self._arena else 0) + plan.offsets[root] + offset

    def view(self, tensor: Tensor, plan: Plan | None = None) -> np.ndarray:
        """A packed tensor's values, valid until the device next works. A CPU copies nothing."""
        if not tensor.size:
            return np.empty(tensor.shape, tensor.dtype)
        _check_packed(tensor)
        raw = self.device.download(self.address(tensor, plan), tensor.nbytes)
        strides = [stride * tensor.dtype.itemsize for stride in tensor.strides]
        return np.ndarray(tensor.shape, tensor.dtype, raw, strides=strides)

    def read(self, tensor: Tensor, plan: Plan | None = None) -> np.ndarray:
        """A packed tensor's values, as a new array in Caffe's order."""
        return self.view(tensor, plan).copy(order="C")

    def write(self, tensor: Tensor, values: np.typing.ArrayLike, plan: Plan | None = None) -> None:
        """Sets a packed tensor from values in Caffe's order."""
        if tensor.size:
            _check_packed(tensor)
            ordered = np.reshape(values, tensor.shape).transpose(tensor.memory_order())
            self.device.upload(self.address(tensor, plan), np.ascontiguousarray(ordered, tensor.dtype))

    def borrow(self, buffer: Buffer, lender: "Memory", lent: Buffer) -> None:
        """From now on, the persistent `buffer` is the same memory as one of the lender's."""
        allocation = lender._allocation(lent)
        if self._persistent.get(buffer) is not allocation:
            self.device.synchronize()
            lender.device.synchronize()
            self._persistent[buffer] = allocation
            self.generation += 1

    def _allocation(self, buffer: Buffer) -> Allocation:
        if buffer not in self._persistent:
            self._persistent[buffer] = self.device.allocate(buffer.nbytes, managed=buffer.managed)
            if buffer.initial is not None:
                self.device.upload(self._persistent[buffer].address, buffer.initial)
        return self._persistent[buffer]


def _check_packed(tensor: Tensor) -> None:
    if not tensor.is_packed:
        raise ValueError(f"{tensor} has gaps")
