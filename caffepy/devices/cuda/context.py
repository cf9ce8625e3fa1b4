"""One GPU's streams, events and memory."""

import ctypes
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from caffepy.devices.cuda.discovery import Card
from caffepy.errors import UserError

_OUT_OF_MEMORY = 2


class Context:
    def __init__(self, cuda: Any, card: Card) -> None:
        self.cuda = cuda
        self.runtime = cuda.runtime
        self.card = card
        # Surrounds each wait for the GPU. Among several ranks, such a wait may be one for another rank.
        self.waiting: Callable[[], AbstractContextManager[None]] = nullcontext
        self._retired: list[Callable[[], None]] = []
        try:
            self.activate()
            self.main = Stream(self)
        except self.runtime.CUDARuntimeError as error:
            raise UserError(
                f"GPU {card.id} cannot be opened ({error}); see in nvidia-smi whether another process has it"
            ) from None
        self.side = Stream(self)

    def activate(self) -> None:
        """CUDA keeps a current GPU for each thread."""
        self.runtime.setDevice(self.card.id)

    def retire_with(self, owner: object, release: Callable[[], None]) -> None:
        """Calls `release` once `owner` is gone and the GPU is idle. The garbage collector may
        strike in the middle of a graph capture, so it must not call CUDA itself."""
        weakref.finalize(owner, self._retired.append, release).atexit = False

    def release_retired(self) -> None:
        if self._retired:
            due = [self._retired.pop() for _ in range(len(self._retired))]
            with self.waiting():
                self.runtime.deviceSynchronize()
            for release in due:
                release()

    def free_bytes(self) -> int:
        self.release_retired()
        return int(self.runtime.memGetInfo()[0])


class Event:
    def __init__(self, context: Context, *, timing: bool = False) -> None:
        self._context = context
        runtime = context.runtime
        # A waiting thread sleeps, and leaves its core to the data workers.
        flags = runtime.eventDefault if timing else runtime.eventDisableTiming | runtime.eventBlockingSync
        self.handle: int = runtime.eventCreateWithFlags(flags)
        context.retire_with(self, partial(runtime.eventDestroy, self.handle))

    def record(self, stream: "Stream") -> None:
        self._context.runtime.eventRecord(self.handle, stream.handle)

    def has_passed(self) -> bool:
        return bool(self._context.runtime.eventQuery(self.handle) == 0)

    def synchronize(self) -> None:
        with self._context.waiting():
            self._context.runtime.eventSynchronize(self.handle)

    def seconds_since(self, earlier: "Event") -> float:
        return float(self._context.runtime.eventElapsedTime(earlier.handle, self.handle)) / 1000


class Stream:
    def __init__(self, context: Context, *, urgent: bool = False) -> None:
        self._context = context
        self._runtime = runtime = context.runtime
        self.handle: int = runtime.streamCreateWithPriority(runtime.streamNonBlocking, -1 if urgent else 0)
        self._meeting = Event(context)

    def wait(self, event: Event) -> None:
        self._runtime.streamWaitEvent(self.handle, event.handle)

    def follow(self, other: "Stream") -> None:
        """Work queued here from now on starts after all that is queued on `other` so far."""
        self._meeting.record(other)
        self.wait(self._meeting)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._runtime.memcpyAsync(target, source, nbytes, self._runtime.memcpyDefault, self.handle)

    def synchronize(self) -> None:
        with self._context.waiting():
            self._runtime.streamSynchronize(self.handle)


# An op bound to memory. Calling it queues the op on a stream.
Step = Callable[[Stream], None]


class OutOfMemory(UserError):
    pass


class DeviceMemory:
    def __init__(self, context: Context, nbytes: int, *, managed: bool = False) -> None:
        runtime = context.runtime
        context.release_retired()
        try:
            self.address: int = (runtime.mallocManaged if managed else runtime.malloc)(max(nbytes, 1))
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            free, total = runtime.memGetInfo()
            raise OutOfMemory(
                f"GPU {context.card.id} is out of memory: {nbytes >> 20:,} MiB more are needed, and "
                f"{free >> 20:,} of its {total >> 20:,} MiB are free. `caffepy dry-run --device-memory "
                f"{total >> 20}M` gives the largest batch that fits; precision: BF16, mem_param's budget_mb "
                "and use_unify_mem each make room"
            ) from None
        context.retire_with(self, partial(runtime.free, self.address))


class PinnedMemory:
    """Host memory that the GPU copies from and to while the host goes on."""

    def __init__(self, context: Context, nbytes: int) -> None:
        runtime = context.runtime
        try:
            self.address: int = runtime.hostAlloc(max(nbytes, 1), runtime.hostAllocDefault)
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise OutOfMemory(
                f"the host cannot pin {nbytes >> 20:,} MiB more; free some of its memory"
            ) from None
        context.retire_with(self, partial(runtime.freeHost, self.address))
        self.bytes = np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(self.address)), np.uint8)
