"""Collectives on GPUs, all through NCCL.

A rank has one communicator and one stream for it, and only its main thread calls it. All ranks
therefore launch NCCL's kernels in program order, without which they could wait for each other for ever.
"""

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
        self._nccl = nccl
        try:
            name = ranks.broadcast_object(
                nccl.get_unique_id() if ranks.rank == 0 else b"", 0, "starting NCCL"
            )
            with ranks.activity.waiting("starting NCCL"):
                self._communicator = nccl.NcclCommunicator(ranks.size, name, ranks.rank)
        except nccl.NcclError as error:
            raise UserError(
                f"NCCL does not start ({error}); NCCL_DEBUG=WARN shows why, "
                "and comm_backend: MPI does without it"
            ) from None

    @contextmanager
    def together(self) -> Iterator[None]:
        """Calls made inside become one launch."""
        self._nccl.groupStart()
        try:
            yield
        finally:
            self._nccl.groupEnd()

    def all_reduce(self, source: int, target: int, like: Tensor, reduction: str, stream: Stream) -> None:
        how = getattr(self._nccl, f"NCCL_{reduction.upper()}")
        self._communicator.allReduce(source, target, like.size, self._type(like), how, stream.handle)

    def all_gather(self, source: int, target: int, part: Tensor, stream: Stream) -> None:
        self._communicator.allGather(source, target, part.nbytes, self._nccl.NCCL_UINT8, stream.handle)

    def reduce_scatter(self, source: int, target: int, part: Tensor, stream: Stream) -> None:
        total = self._nccl.NCCL_SUM
        self._communicator.reduceScatter(source, target, part.size, self._type(part), total, stream.handle)

    def reduce(self, at: int, like: Tensor, root: int, stream: Stream) -> None:
        self._communicator.reduce(
            at, at, like.size, self._type(like), self._nccl.NCCL_SUM, root, stream.handle
        )

    def broadcast(self, at: int, like: Tensor, root: int, stream: Stream) -> None:
        self._communicator.broadcast(at, at, like.size, self._type(like), root, stream.handle)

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
