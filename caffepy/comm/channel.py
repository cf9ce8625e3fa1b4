"""One MPI communicator, used by one thread, whose waits sleep and are watched."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from caffepy.comm.activity import Activity
from caffepy.comm.ranks import Reduction

T = TypeVar("T")

_REDUCTIONS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}
_EAGER_SECONDS = 300e-6
# Bytes a second. A wait polls without rest for as long as its message would take at such a pace.
_FAST_LINK, _SLOW_LINK = 1e9, 5e7
_LONGEST_NAP = 1e-3
_LONGEST_NAP_IN_TRANSFER = 50e-6
# Some libraries count elements in 32 bits.
_PIECE = 1 << 28
# Longer messages move only while both ends poll, so the ranks meet first and then give it their full time.
_SHORT_BYTES = 1 << 16


class Channel:
    def __init__(self, communicator: MPI.Intracomm, activity: Activity) -> None:
        self.communicator = communicator
        self.activity = activity
        self.rank = communicator.rank
        self.size = communicator.size

    def split(self, group: int) -> "Channel":
        """The ranks that pass the same `group`, in a channel that another thread may use."""
        self.barrier("opening a communicator")
        return Channel(MPI.Intracomm(self.communicator.Split(group, self.rank)), self.activity)

    def barrier(self, operation: str) -> None:
        self._wait(self.communicator.Ibarrier(), operation)

    def allreduce(self, array: NDArray[Any], operation: str, op: Reduction = "sum") -> None:
        for piece in _pieces(array) if self.size > 1 else ():
            self._meet(piece, operation)
            self._wait(self.communicator.Iallreduce(MPI.IN_PLACE, piece, _REDUCTIONS[op]), operation, piece)

    def broadcast(self, array: NDArray[Any], root: int, operation: str) -> None:
        for piece in _pieces(array):
            self._meet(piece, operation)
            self._wait(self.communicator.Ibcast(piece.view(np.uint8), root), operation, piece)

    def allgather(self, whole: NDArray[Any], counts: Sequence[int], operation: str) -> None:
        """In place: `whole` is the ranks' parts, of `counts` elements, end to end."""
        if whole.size and self.size > 1:
            self._meet(whole, operation)
            self._wait(self.communicator.Iallgatherv(MPI.IN_PLACE, (whole, counts)), operation, whole)

    def reduce_scatter(self, whole: NDArray[Any], counts: Sequence[int], operation: str) -> None:
        """In place, as `allgather`. Only this rank's part holds the sum afterwards."""
        if whole.size and self.size > 1:
            part = np.empty(counts[self.rank], whole.dtype)
            self._meet(whole, operation)
            self._wait(self.communicator.Ireduce_scatter(whole, part, counts, MPI.SUM), operation, whole)
            whole[sum(counts[: self.rank]) :][: part.size] = part

    def broadcast_object(self, value: T, root: int, operation: str) -> T:
        with self.activity.waiting(operation):
            self.barrier(operation)
            received: T = self.communicator.bcast(value, root)
        return received

    def allgather_object(self, value: T, operation: str) -> list[T]:
        with self.activity.waiting(operation):
            self.barrier(operation)
            return self.communicator.allgather(value)

    def _meet(self, message: NDArray[Any], operation: str) -> None:
        if message.nbytes > _SHORT_BYTES:
            self.barrier(operation)

    def _wait(self, request: MPI.Request, operation: str, message: NDArray[Any] | None = None) -> None:
        """MPI's own wait would spin, on a core that a late rank or the backward pass needs."""
        if request.Test():
            return
        nbytes = 0 if message is None else message.nbytes
        longest_nap = _LONGEST_NAP_IN_TRANSFER if nbytes > _SHORT_BYTES else _LONGEST_NAP
        start = time.perf_counter()
        with self.activity.waiting(operation):
            while not request.Test():
                waited = time.perf_counter() - start
                # Naps cost a slow link a tenth of its speed, which is worth it only while backward runs.
                pace = _SLOW_LINK if self.activity.awaits_buckets else _FAST_LINK
                if waited < _EAGER_SECONDS + nbytes / pace:
                    os.sched_yield()
                else:
                    time.sleep(min(waited / 16, longest_nap))
                if self.activity.ended:
                    _leave()


def _leave() -> None:
    """The job has ended, and MPI must not be called again: a background thread parks for good."""
    if threading.current_thread() is threading.main_thread():
        raise RuntimeError("the other ranks have already ended")
    threading.Event().wait()


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    if not array.flags.c_contiguous:
        raise ValueError("a collective needs a contiguous array")
    flat, length = array.reshape(-1), _PIECE // array.itemsize
    return (flat[start : start + length] for start in range(0, flat.size, length))
