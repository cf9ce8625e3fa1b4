"""Stands in for `cupy.cuda.runtime`. Misuse that CUDA would punish fails an assertion."""

import collections
import ctypes
import itertools
import os
import threading
from dataclasses import dataclass

from tests.support.cuda.calls import typed
from tests.support.cuda.memory import Memory
from tests.support.cuda.work import Work, finish, in_order


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


@dataclass
class Stream:
    gpu: int
    last: Work | None = None
    capture: list | None = None  # the streams being captured together, the first of which began it
    before_capture: Work | None = None


@dataclass
class Event:
    timing: bool
    work: Work | None = None
    milliseconds: float | None = None


class Runtime:
    CUDARuntimeError = CUDARuntimeError
    cudaDevAttrConcurrentManagedAccess = 89
    eventDefault, eventBlockingSync, eventDisableTiming = 0, 1, 2
    hostAllocDefault = 0
    memcpyDefault = 4
    streamNonBlocking = 1
    streamCaptureModeRelaxed = 2

    def __init__(self, reverse, gpus, memory_bytes):
        self.reverse = reverse
        self.memory = Memory()
        self.counts = collections.Counter()
        self.prefetched = []
        self.clock = 0.0  # milliseconds that emulated work claims to have taken
        self._gpus = gpus
        self._memory_bytes = memory_bytes
        self._thread = threading.local()
        self._objects = {}
        self._handles = itertools.count(1 << 40)  # too large for a C int

    # For the other stand-ins

    def register(self, value):
        handle = next(self._handles)
        self._objects[handle] = value
        return handle

    def __getitem__(self, handle):
        return self._objects[handle]

    def forget(self, handle):
        del self._objects[handle]

    def enqueue(self, stream, action, awaited=None):
        queue = self[stream]
        assert not action or queue.gpu == self._gpu(), "this thread's current GPU is another"
        queue.last = Work(action, queue.last, awaited, queue.capture)
        return queue.last

    def finish(self, work):
        assert not work or work.capture is None, "waiting for captured work"
        finish(work, self.reverse)

    def forbid_capture(self, what):
        assert all(stream.capture is None for stream in self._streams()), f"{what} during a capture"

    def _streams(self):
        return [value for value in list(self._objects.values()) if isinstance(value, Stream)]

    def _gpu(self):
        return getattr(self._thread, "gpu", 0)

    def _visible(self):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return [int(word) for word in visible.split(",")] if visible else range(self._gpus)

    # Devices

    def driverGetVersion(self):
        return 13000

    def runtimeGetVersion(self):
        return 13000

    def getDeviceCount(self):
        return len(self._visible())

    @typed
    def setDevice(self, device: int):
        assert 0 <= device < self.getDeviceCount()
        self._thread.gpu = device

    @typed
    def getDeviceProperties(self, device: int):
        sizes = {"multiProcessorCount": 132, "totalGlobalMem": self._memory_bytes}
        return {"name": b"Stand-in, not a GPU", "major": 9, "minor": 0, **sizes}

    @typed
    def deviceGetPCIBusId(self, device: int):
        return f"0000:{self._visible()[device]:02x}:00.0"

    @typed
    def deviceGetAttribute(self, attrib: int, device: int):
        return {self.cudaDevAttrConcurrentManagedAccess: 1}[attrib]

    def deviceSynchronize(self):
        self.forbid_capture("waiting for the device")
        self.counts["waits"] += 1
        for stream in self._streams():
            self.finish(stream.last)

    # Memory

    def memGetInfo(self):
        return self._memory_bytes - self.memory.used(), self._memory_bytes

    @typed
    def malloc(self, size: int):
        if size > self.memGetInfo()[0]:
            raise CUDARuntimeError(2)
        return self.memory.allocate("device", size)

    @typed
    def mallocManaged(self, size: int, flags: int = 1):
        return self.memory.allocate("managed", size)

    @typed
    def hostAlloc(self, size: int, flags: int):
        return self.memory.allocate("pinned", size)

    @typed
    def free(self, ptr: int):
        self.deviceSynchronize()
        assert self.memory.blocks.pop(ptr).kind != "pinned"

    @typed
    def freeHost(self, ptr: int):
        self.deviceSynchronize()
        assert self.memory.blocks.pop(ptr).kind == "pinned"

    @typed
    def memsetAsync(self, ptr: int, value: int, size: int, stream: int):
        assert self.memory.kind(ptr, size) in ("device", "managed")
        self.enqueue(stream, lambda: ctypes.memset(ptr, value, size))

    @typed
    def memcpyAsync(self, dst: int, src: int, size: int, kind: int, stream: int):
        assert kind == self.memcpyDefault
        work = self.enqueue(stream, lambda: ctypes.memmove(dst, src, size))
        if "pageable" in (self.memory.kind(dst, size), self.memory.kind(src, size)):
            self.counts["waits"] += 1
            self.finish(work)

    @typed
    def memPrefetchAsync(self, devPtr: int, count: int, dstDevice: int, stream: int):
        assert self[stream].capture is None, "prefetching during a capture"
        assert self.memory.kind(devPtr, count) == "managed" and dstDevice == self[stream].gpu
        self.prefetched.append((devPtr, count))

    # Streams and events

    @typed
    def streamCreateWithPriority(self, flags: int, priority: int):
        assert flags == self.streamNonBlocking
        return self.register(Stream(self._gpu()))

    @typed
    def streamSynchronize(self, stream: int):
        assert self[stream].capture is None, "waiting for a stream that is being captured"
        self.counts["waits"] += 1
        self.finish(self[stream].last)

    @typed
    def streamWaitEvent(self, stream: int, event: int, flags: int = 0):
        queue, work = self[stream], self[event].work
        if work and work.capture is not None and queue.capture is None:
            assert work.capture, "the event was recorded in a capture that has ended"
            self._join_capture(queue, work.capture)
        assert not work or work.capture is queue.capture, "a capture cannot wait for outside work"
        self.enqueue(stream, None, work)

    @typed
    def eventCreateWithFlags(self, flags: int):
        return self.register(Event(not flags & self.eventDisableTiming))

    @typed
    def eventDestroy(self, event: int):
        self.forget(event)

    @typed
    def eventRecord(self, event: int, stream: int):
        record = self[event]
        record.milliseconds = None
        stamp = (lambda: setattr(record, "milliseconds", self.clock)) if record.timing else None
        record.work = self.enqueue(stream, stamp)

    @typed
    def eventQuery(self, event: int):
        work = self[event].work
        return 600 if any(pending.action for pending in in_order(work, False)) else 0

    @typed
    def eventSynchronize(self, event: int):
        self.finish(self[event].work)

    @typed
    def eventElapsedTime(self, start: int, end: int):
        return self[end].milliseconds - self[start].milliseconds

    # Graphs

    @typed
    def streamBeginCapture(self, stream: int, mode: int = 2):
        assert self[stream].capture is None and mode == self.streamCaptureModeRelaxed
        self._join_capture(self[stream], [])

    @typed
    def streamEndCapture(self, stream: int):
        streams = self[stream].capture
        assert streams[0] is self[stream]
        order = in_order(streams[0].last, self.reverse)
        joined = all(queue.last is None or queue.last in order for queue in streams)
        for queue in streams:
            queue.last, queue.capture = queue.before_capture, None
        streams.clear()
        assert joined, "a captured stream was not joined"
        return self.register([work.action for work in order if work.action])

    @typed
    def graphInstantiate(self, graph: int):
        return self.register(tuple(self[graph]))

    @typed
    def graphLaunch(self, graphExec: int, stream: int):
        assert isinstance(self[graphExec], tuple)
        self.counts["graph launches"] += 1
        for action in self[graphExec]:
            self.enqueue(stream, action)

    @typed
    def graphDestroy(self, graph: int):
        self.forget(graph)

    @typed
    def graphExecDestroy(self, graphExec: int):
        self.forget(graphExec)

    def _join_capture(self, queue, streams):
        queue.before_capture, queue.last, queue.capture = queue.last, None, streams
        streams.append(queue)
