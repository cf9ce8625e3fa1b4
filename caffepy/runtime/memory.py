"""A device's memory: persistent buffers, and the one arena that a runtime's programs share."""

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np

from caffepy.devices import Allocation, Device
from caffepy.errors import UserError
from caffepy.program import Buffer, Tensor
from caffepy.program.planner import Plan


class Watcher(Protocol):
    def before_overwriting(self, buffers: Set[Buffer]) -> None: ...


@dataclass(eq=False)
class _Block:
    allocation: Allocation
    nbytes: int
    # Once it is lent, every buffer that it is, with that buffer's memory. One memory may have several.
    sharers: "WeakKeyDictionary[Buffer, ref[Memory]] | None" = None


class Memory:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.generation = 0  # rises when the arena or a buffer moves, which outdates every bound address
        self.is_in_use = False  # by a program, which may be waiting for Python
        self.watchers: WeakSet[Watcher] = WeakSet()
        self._blocks: WeakKeyDictionary[Buffer, _Block] = WeakKeyDictionary()
        self._shared: set[Buffer] = set()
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
            return self._block(root).allocation.address + offset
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
        self.announce_writes({tensor.buffer.root()[0]})
        self._upload(tensor, values, plan)

    def require_idle(self) -> None:
        if self.is_in_use:
            raise UserError(
                "this net is in the middle of a pass, so a Python layer or another thread cannot run it or "
                "read its inner blobs; use a hook, make the blob a bottom, or give each thread its own Net"
            )

    def announce_writes(self, buffers: Set[Buffer]) -> None:
        """Tells the watchers, here and wherever the buffers are shared, that they are about to change."""
        for watcher in list(self.watchers) if self.watchers else ():
            watcher.before_overwriting(buffers)
        self.announce_to_sharers(buffers)

    def announce_to_sharers(self, buffers: Set[Buffer]) -> None:
        for buffer in self._shared & buffers if self._shared else ():
            for twin, owner in list((self._blocks[buffer].sharers or {}).items()):
                if twin is not buffer and (memory := owner()):
                    for watcher in list(memory.watchers):
                        watcher.before_overwriting({twin})

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """For writes that leave every value as it was, in the end."""
        watched, self.watchers, self._shared = (self.watchers, self._shared), WeakSet(), set()
        try:
            yield
        finally:
            self.watchers, self._shared = watched

    @contextmanager
    def holding(self, values: Mapping[Tensor, np.ndarray]) -> Iterator[None]:
        """Gives tensors other values for a while. The watchers are not told."""
        present = {tensor: self.read(tensor) for tensor in values}
        for tensor, array in values.items():
            self._upload(tensor, array)
        try:
            yield
        finally:
            for tensor, array in present.items():
                self._upload(tensor, array)

    def release(self, buffer: Buffer) -> None:
        """Frees a persistent buffer. If it is used again, it starts afresh."""
        if buffer in self._blocks:
            self.device.synchronize()
            del self._blocks[buffer]
            self.generation += 1

    def borrow(self, buffer: Buffer, lender: "Memory", lent: Buffer) -> None:
        """From now on, the persistent `buffer` is the same memory as one of the lender's."""
        block = lender._block(lent)
        if self._blocks.get(buffer) is block:
            return
        self.announce_writes({buffer})
        lender.device.synchronize()
        self.release(buffer)
        self._blocks[buffer] = block
        block.sharers = block.sharers or WeakKeyDictionary()
        for memory, shared in ((lender, lent), (self, buffer)):
            block.sharers[shared] = ref(memory)
            memory._shared.add(shared)

    def _upload(self, tensor: Tensor, values: np.typing.ArrayLike, plan: Plan | None = None) -> None:
        if tensor.size:
            _check_packed(tensor)
            ordered = np.reshape(values, tensor.shape).transpose(tensor.memory_order())
            self.device.upload(self.address(tensor, plan), np.ascontiguousarray(ordered, tensor.dtype))

    def _block(self, buffer: Buffer) -> _Block:
        """A buffer whose `nbytes` has grown moves, and takes its values along."""
        old = self._blocks.get(buffer)
        if old and old.nbytes >= buffer.nbytes:
            return old
        new = _Block(self.device.allocate(buffer.nbytes, managed=buffer.managed), buffer.nbytes)
        if old:
            self.device.upload(
                new.allocation.address, self.device.download(old.allocation.address, old.nbytes)
            )
            self.release(buffer)
        elif buffer.initial is not None:
            self.device.upload(new.allocation.address, buffer.initial)
        self._blocks[buffer] = new
        return new


def _check_packed(tensor: Tensor) -> None:
    if not tensor.is_packed:
        raise ValueError(f"{tensor} has gaps")
