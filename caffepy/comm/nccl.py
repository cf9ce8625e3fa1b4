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
from caffepy.comm.collectives import Call, Collectives, describe
from caffepy.comm.hierarchy import Piece, overlap
from caffepy.devices import Address
from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.context import Context, Event, Stream
from caffepy.errors import UserError
from caffepy.program.ops import AllGather, AllReduce, Collective, ReduceScatter


class Nccl:
    """A communicator over the ranks of a channel."""

    def __init__(self, ranks: Channel, context: Context) -> None:
        nccl = libraries.nccl()
        if nccl is None:
            raise UserError(f"NCCL is not installed; {libraries.INSTALL}, or set comm_backend: MPI")
        self._nccl, self._activity = nccl, ranks.activity
        self.stream = Stream(context, urgent=True)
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

    def queue(self, op: Collective, source: int, target: int) -> None:
        communicator, stream = self._communicator, self.stream.handle
        with self._calling("a call to NCCL"):
            if isinstance(op, AllGather):
                communicator.allGather(source, target, op.source.nbytes, self._nccl.NCCL_UINT8, stream)
            else:
                reduce = (
                    communicator.reduceScatter if isinstance(op, ReduceScatter) else communicator.allReduce
                )
                how = self._constant(op.reduction if isinstance(op, AllReduce) else "sum")
                reduce(source, target, op.target.size, self._constant(op.target.dtype.name), how, stream)

    def reduce_slices(self, piece: Piece) -> None:
        self._for_each_slice(self._communicator.reduce, piece, piece.given, self._constant(piece.reduction))

    def broadcast_slices(self, piece: Piece) -> None:
        self._for_each_slice(self._communicator.broadcast, piece, piece.wanted)

    def _for_each_slice(
        self, collective: Callable[..., None], piece: Piece, within: range, *how: int
    ) -> None:
        """The calls of a group become one launch."""
        kind = self._constant(piece.dtype.name)
        with self._calling("a call to NCCL"):
            self._nccl.groupStart()
            try:
                for owner, whole_slice in enumerate(piece.slices):
                    if span := overlap(whole_slice, within):
                        count = len(span) // piece.dtype.itemsize
                        collective(span.start, span.start, count, kind, *how, owner, self.stream.handle)
            finally:
                self._nccl.groupEnd()

    @contextmanager
    def _calling(self, task: str) -> Iterator[None]:
        """Any call may wait for other ranks, if it connects to them or finds the GPU's queue full."""
        try:
            with self._activity.waiting(task):
                yield
        except self._nccl.NcclError as error:
            raise UserError(
                f"{task} failed ({error}); NCCL_DEBUG=WARN shows why. A container may need a larger "
                "--shm-size, and srun --gres-flags=allow-task-sharing. comm_backend: MPI does without NCCL"
            ) from None

    def _constant(self, name: str) -> int:
        return int(getattr(self._nccl, f"NCCL_{name.upper()}"))


class NcclCollectives(Collectives):
    """The host only queues work, and never waits for another rank."""

    def __init__(self, ranks: Channel, context: Context) -> None:
        self._context = context
        self._nccl = Nccl(ranks, context)
        self._stream = self._nccl.stream
        self._timed: list[tuple[str, Event, Event]] = []

    def _bind_in_step(self, op: Collective, address: Address) -> Call:
        return partial(self._in_step, op, address(op.source), address(op.target))

    def _bind_bucket(self, op: Collective, address: Address) -> Call:
        return partial(self._start_bucket, op, address(op.target))

    def _in_step(self, op: Collective, source: int, target: int) -> None:
        self._stream.follow(self._context.main)
        self._nccl.queue(op, source, target)
        self._context.main.follow(self._stream)

    def _start_bucket(self, op: Collective, at: int) -> None:
        self._stream.follow(self._context.main)
        start = None if self.transfers is None else self._now()
        self._nccl.queue(op, at, at)
        if start:
            self._timed.append((describe(op), start, self._now()))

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
