"""The exchange inside a node on GPUs: NCCL between them, and pinned memory on the way to MPI."""

from caffepy.comm.collectives import Call
from caffepy.comm.hierarchy import PIECE_BYTES, Piece, overlap
from caffepy.comm.nccl import Nccl
from caffepy.devices.cuda.context import Context, Event, PinnedMemory, Stream


class GpuNode:
    capacity_bytes = PIECE_BYTES
    needs_main_thread = True

    def __init__(self, context: Context, nccl: Nccl | None) -> None:
        """A node of one rank has no NCCL."""
        self._context, self._nccl, self.copy = context, nccl, context.main.copy
        self._outward = nccl.stream if nccl else Stream(context, urgent=True)
        self._inward = Stream(context, urgent=True)

    def bind(self, piece: Piece) -> tuple[Call, Call, Call]:
        context, nccl, mine = self._context, self._nccl, piece.own_slice
        pinned, on_host = PinnedMemory(context, len(mine)), Event(context)

        def collect() -> None:
            self._outward.follow(context.main)
            if nccl:
                nccl.reduce_slices(piece)
            if given := overlap(mine, piece.given):
                self._outward.copy(pinned.address + given.start - mine.start, given.start, len(given))
            on_host.record(self._outward)

        def cross() -> None:
            if mine:
                context.activate()
                on_host.synchronize()
                piece.cross(pinned.bytes.view(piece.dtype))
            if wanted := overlap(mine, piece.wanted):
                self._inward.copy(wanted.start, pinned.address + wanted.start - mine.start, len(wanted))

        def share() -> None:
            self._outward.follow(self._inward)
            if nccl:
                nccl.broadcast_slices(piece)
            context.main.follow(self._outward)

        return collect, cross, share

    def zero(self, span: range) -> None:
        self._context.runtime.memsetAsync(span.start, 0, len(span), self._context.main.handle)
