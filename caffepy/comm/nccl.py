"""Collectives on GPUs, all through NCCL.

A rank has one communicator and one stream for it, and only its main thread calls it. All ranks
therefore launch NCCL's kernels in program order, without which they could wait for each other for ever.
"""

import ctypes
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from caffepy.comm.channel import Channel
from caffepy.comm.collectives import Collectives, describe
from caffepy.devices import Address
from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.context import Context, Event, Stream
from caffepy.errors import UserError
from caffepy.program import Tensor
from caffepy.program.ops import AllGather, AllReduce, AwaitBuckets, Op, ReduceBucket, ReduceScatter


class Nccl:
    """A communicator over the ranks of a channel."""

    def __init__(self, ranks: Channel) -> None:
        nccl = libraries.nccl()
        if nccl is None:
            raise UserError(f"NCCL is not installed; {libraries.INSTALL}, or set comm_backend: MPI")
        self._nccl, self._activity = nccl, ranks.activity
        # Otherwise NCCL takes its buffers in the first collective, when the net may have left it no room.
        os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")
        with self._calling("starting NCCL"):
            name = ranks.broadcast_object(
                nccl.get_unique_id() if ranks.rank == 0 else b"", 0, "starting NCCL"
            )
            self._communicator = nccl.NcclCommunicator(ranks.size, name, ranks.rank)
        # CuPy destroys a communicator that is collected, and that waits for the node's other ranks. At exit
        # they need not collect theirs, and may be waiting in MPI_Finalize. So it is never collected.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._communicator))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Calls made inside become one launch."""
        with self._calling("a call to NCCL"):
            self._nccl.groupStart()
            try:
                yield
            finally:
                self._nccl.groupEnd()

    def all_reduce(self, source: int, target: int, like: Tensor, reduction: str, stream: Stream) -> None:
        how = getattr(self._nccl, f"NCCL_{reduction.upper()}")
        self._queue(self._communicator.allReduce, stream, source, target, like.size, self._type(like), how)

    def all_gather(self, source: int, target: int, part: Tensor, stream: Stream) -> None:
        self._queue(self._communicator.allGather, stream, source, target, part.nbytes, self._nccl.NCCL_UINT8)

    def reduce_scatter(self, source: int, target: int, part: Tensor, stream: Stream) -> None:
        kind, total = self._type(part), self._nccl.NCCL_SUM
        self._queue(self._communicator.reduceScatter, stream, source, target, part.size, kind, total)

    def reduce(self, at: int, like: Tensor, root: int, stream: Stream) -> None:
        kind, total = self._type(like), self._nccl.NCCL_SUM
        self._queue(self._communicator.reduce, stream, at, at, like.size, kind, total, root)

    def broadcast(self, at: int, like: Tensor, root: int, stream: Stream) -> None:
        self._queue(self._communicator.broadcast, stream, at, at, like.size, self._type(like), root)

    def _queue(self, collective: Callable[..., None], stream: Stream, *arguments: int) -> None:
        with self._calling("a call to NCCL"):
            collective(*arguments, stream.handle)

    @contextmanager
    def _calling(self, task: str) -> Iterator[None]:
        """Any call may wait for other ranks, if it connects to them or finds the GPU's queue full."""
        try:
            with self._activity.waiting(task):
                yield
        except self._nccl.NcclError as error:
            raise UserError(
                f"{task} failed ({error}); NCCL_DEBUG=WARN shows why. A container may need a larger "
                "--shm-size, and comm_backend: MPI does without NCCL"
            ) from None

    def _type(self, tensor: Tensor) -> int:
        return int(getattr(self._nccl, f"NCCL_{tensor.dtype.name.upper()}"))


class NcclCollectives(Collectives):
    """The host only queues work, and never waits for another rank."""

    def __init__(self, ranks: Channel, context: Context) -> None:
        self._context = context
        self._nccl = Nccl(ranks)
        self._stream = Stream(context, urgent=True)
        self._timed: list[tuple[str, Event, Event]] = []

    def bind(self, op: Op, address: Address) -> Callable[[], None]:
        nccl = self._nccl
        match op:
            case AllReduce():
                call = partial(
                    nccl.all_reduce, address(op.source), address(op.target), op.target, op.reduction
                )
            case AllGather():
                call = partial(nccl.all_gather, address(op.source), address(op.target), op.source)
            case ReduceScatter():
                call = partial(nccl.reduce_scatter, address(op.source), address(op.target), op.target)
            case ReduceBucket():
                return partial(self._start_bucket, address(op.target), op.target, describe(op))
            case AwaitBuckets():
                return self._await_buckets
            case _:
                raise TypeError(f"{op.name} is not a collective")
        return partial(self._in_step, call)

    def _in_step(self, call: Callable[[Stream], None]) -> None:
        self._stream.follow(self._context.main)
        call(self._stream)
        self._context.main.follow(self._stream)

    def _start_bucket(self, at: int, bucket: Tensor, name: str) -> None:
        self._stream.follow(self._context.main)
        start = None if self.transfers is None else self._now()
        self._nccl.all_reduce(at, at, bucket, "sum", self._stream)
        if start:
            self._timed.append((name, start, self._now()))

    def _await_buckets(self) -> None:
        self._context.main.follow(self._stream)
        if self._timed and self.transfers is not None:
            last = self._timed[-1][2]
            last.synchronize()
            now = time.perf_counter()
            self.transfers += [
                (name, now - last.seconds_since(start), now - last.seconds_since(end))
                for name, start, end in self._timed
            ]
        self._timed.clear()

    def _now(self) -> Event:
        event = Event(self._context, timing=True)
        event.record(self._stream)
        return event
