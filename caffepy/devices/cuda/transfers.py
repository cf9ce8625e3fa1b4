"""Copies between host and GPU that keep their place in the main stream, and do not wait for it."""

import ctypes
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from caffepy.devices.cuda.context import Context, DeviceMemory, Event, PinnedMemory, Stream

_SMALL_BYTES, _SMALL_SLOTS = 64 << 10, 32
_LARGE_BYTES, _LARGE_SLOTS = 16 << 20, 8
STAGING_BYTES = _LARGE_BYTES * _LARGE_SLOTS


class _Slot:
    def __init__(self, context: Context, nbytes: int, *, on_device: bool = False) -> None:
        self.host = PinnedMemory(context, nbytes)
        self.device = DeviceMemory(context, nbytes) if on_device else None
        self.done = Event(context)


class _Ring:
    """Slots used in turn. It grows while the oldest is still busy; once full, it holds the host back."""

    def __init__(self, limit: int, make: Callable[[], _Slot]) -> None:
        self._slots: deque[_Slot] = deque()
        self._limit = limit
        self._make = make

    def take(self) -> _Slot:
        slots = self._slots
        if len(slots) == self._limit or (slots and slots[0].done.has_passed()):
            slots[0].done.synchronize()
            slots.rotate(-1)
        else:
            slots.append(self._make())
        return slots[-1]


class Transfers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._ahead = Stream(context)
        self._small = _Ring(_SMALL_SLOTS, lambda: _Slot(context, _SMALL_BYTES))
        self._large = _Ring(_LARGE_SLOTS, lambda: _Slot(context, _LARGE_BYTES, on_device=True))
        self._idle: list[_Slot] = []

    def upload(self, address: int, values: np.ndarray) -> None:
        main = self._context.main
        for start in range(0, values.nbytes, _LARGE_BYTES):
            nbytes = min(_LARGE_BYTES, values.nbytes - start)
            slot = (self._small if nbytes <= _SMALL_BYTES else self._large).take()
            source = slot.host.address
            ctypes.memmove(source, values.ctypes.data + start, nbytes)
            if slot.device:
                # The bus is crossed now, beside the step that still reads the target. Only the quick
                # copy inside the GPU waits its turn.
                self._ahead.copy(slot.device.address, source, nbytes)
                main.follow(self._ahead)
                source = slot.device.address
            main.copy(address + start, source, nbytes)
            slot.done.record(main)

    def download(self, address: int, nbytes: int) -> np.ndarray:
        values = np.empty(nbytes, np.uint8)
        main = self._context.main
        main.synchronize()  # the copy would wait as well, but unwatched
        main.copy(values.ctypes.data, address, nbytes)
        main.synchronize()
        return values

    def download_later(self, address: int, nbytes: int) -> Callable[[], np.ndarray]:
        if nbytes > _SMALL_BYTES:
            values = self.download(address, nbytes)
            return lambda: values
        slot = self._idle.pop() if self._idle else _Slot(self._context, _SMALL_BYTES)
        self._context.main.copy(slot.host.address, address, nbytes)
        slot.done.record(self._context.main)

        def result() -> np.ndarray:
            slot.done.synchronize()
            return slot.host.bytes[:nbytes].copy()

        weakref.finalize(result, self._idle.append, slot)
        return result
