"""The exchange inside a node on CPUs, through shared memory."""

import ctypes
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from caffepy.comm.channel import Channel
from caffepy.comm.collectives import Call
from caffepy.comm.hierarchy import PIECE_BYTES, Piece, overlap

_WINDOW_BYTES = 12 << 20  # A job has two windows, and a container's /dev/shm is often just 64 MB.
_REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class HostNode:
    needs_main_thread = False

    def __init__(self, node: Channel) -> None:
        self._node, self.capacity_bytes = node, PIECE_BYTES
        if node.size > 1:
            # A row for each rank's terms, and one for the results: neither is rewritten while it may be read.
            self.capacity_bytes = _WINDOW_BYTES // (node.size + 1) // 4096 * 4096
            nbytes = (node.size + 1) * self.capacity_bytes
            self._window = MPI.Win.Allocate_shared(nbytes if node.rank == 0 else 0, 1, comm=node.communicator)
            self._window.Lock_all(MPI.MODE_NOCHECK)
            self._rows = np.asarray(self._window.Shared_query(0)[0], np.uint8).reshape(node.size + 1, -1)

    def bind(self, piece: Piece) -> tuple[Call, Call, Call]:
        start, stop = piece.slices[0].start, piece.slices[-1].stop
        buffer = np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), np.uint8)
        if self._node.size == 1:
            return lambda: None, partial(piece.cross, buffer.view(piece.dtype)), lambda: None

        def view(row: NDArray[np.uint8], span: range) -> NDArray[Any]:
            return row[span.start - start :][: len(span)].view(piece.dtype)

        *rows, results = self._rows
        own_row, mine = rows[self._node.rank], overlap(piece.own_slice, piece.given)
        for_others = [overlap(span, piece.given) for span in piece.slices if span != piece.own_slice]
        first, *rest = (view(buffer if row is own_row else row, mine) for row in rows)

        def collect() -> None:
            for span in for_others:
                view(own_row, span)[:] = view(buffer, span)
            self._synchronize(piece.name)
            total = first
            with np.errstate(all="ignore"):  # A diverged gradient is for the solver to report.
                for term in rest:  # in rank order, so that a sum does not depend on its slice
                    total = _REDUCTIONS[piece.reduction](total, term, out=view(results, mine))

        def share() -> None:
            self._synchronize(piece.name)
            view(buffer, piece.wanted)[:] = view(results, piece.wanted)

        return collect, partial(piece.cross, view(results, piece.own_slice)), share

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def zero(self, span: range) -> None:
        ctypes.memset(span.start, 0, len(span))

    def _synchronize(self, operation: str) -> None:
        self._window.Sync()
        self._node.barrier(operation)
        self._window.Sync()
