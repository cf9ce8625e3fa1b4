"""The streams, events and memory that one net works with."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from caffepy.devices.cuda.gpu import Gpu
from caffepy.errors import UserError

_OUT_OF_MEMORY = 2


class Context:
    """A pair of streams on a GPU, for one thread at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.runtime, self.card, self.retire_with = gpu.runtime, gpu.card, gpu.retire_with
        # Surrounds each wait for the GPU. Among several ranks, such a wait may be one for another rank.
        self.waiting: Callable[[], AbstractContextManager[None]] = nullcontext
        gpu.make_current()
        self.main, self.side = Stream(self), Stream(self)

    def activate(self) -> None:
        """Comes before any work. That will follow what this thread has queued in another context, since
        nets may share weights: a test net must not start before the update that was asked for first."""
        self.gpu.make_current()
        previous = getattr(self.gpu.this_thread, "context", self)
        if previous is not self:
            with self.gpu.capture_lock:  # another thread may have taken that context over
                self.main.follow(previous.main)
        self.gpu.this_thread.context = self

    def release_retired(self) -> None:
        if self.gpu.has_retired:
            with self.waiting():
                self.gpu.release_retired()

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
Launch = Callable[[Stream], None]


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
