"""Collectives in two levels: inside each node, then across nodes by MPI.

A buffer goes piece by piece. A piece has as many slices as the smallest node has ranks, and the k-th rank of
every node owns slice k. A node *collects* each slice on its owner, the owners *cross* the network with it,
and the node *shares* the results. So a node's traffic does not grow with its ranks.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from caffepy.comm.background import Background
from caffepy.comm.channel import Channel
from caffepy.comm.collectives import Call, Collectives, describe
from caffepy.comm.ranks import Reduction
from caffepy.devices import Address
from caffepy.program.ops import AllGather, AllReduce, Collective, ReduceScatter

PIECE_BYTES = 16 << 20  # which also keeps MPI's counts within 32 bits
_ALIGNMENT = 16  # of a slice: whole elements, and whole vectors for NCCL


@dataclass(frozen=True)
class Piece:
    """A stretch of a buffer, which is reduced in place. Each range is one of addresses."""

    name: str
    dtype: np.dtype
    reduction: Reduction
    slices: list[range]  # by owner
    own_slice: range  # may be empty
    given: range  # what the node's ranks have values for
    wanted: range  # what they need back
    cross: Callable[[NDArray[Any]], None]  # takes `own_slice` in host memory, and changes it in place


class NodeLevel(Protocol):
    capacity_bytes: int  # of a piece
    needs_main_thread: bool  # to collect and to share

    def bind(self, piece: Piece) -> tuple[Call, Call, Call]:
        """The calls that collect, cross and share."""

    def copy(self, target: int, source: int, nbytes: int, /) -> None: ...

    def zero(self, span: range) -> None: ...


class Hierarchy:
    """Serves one thread. `rank_nodes` gives the node of each rank."""

    def __init__(self, ranks: Channel, rank_nodes: Sequence[int], level: NodeLevel) -> None:
        self.level, self._ranks, self._node = level, ranks, rank_nodes[ranks.rank]
        self._local_rank = rank_nodes[: ranks.rank].count(self._node)
        self._node_sizes = [rank_nodes.count(node) for node in range(max(rank_nodes) + 1)]
        self._in_order = list(rank_nodes) == sorted(rank_nodes)
        self._across = ranks.split(self._local_rank)
        self._piece_bytes = min(ranks.allgather_object(level.capacity_bytes, "opening a communicator"))

    def bind(self, op: Collective, address: Address) -> list[Call]:
        """A gather adds each rank's bytes to the others' zeros. A scatter keeps one part of a sum."""
        level, source, target = self.level, address(op.source), address(op.target)
        start = address(op.workspace) if op.workspace else target
        whole = range(start, start + max(op.source.nbytes, op.target.nbytes))
        own_part = self._parts(whole, self._ranks.rank, self._ranks.rank + 1).start
        before: list[Call] = []
        after: list[Call] = []
        if isinstance(op, AllGather):
            before.append(partial(level.zero, self._node_parts(whole)[self._node]))
            before.append(partial(level.copy, own_part, source, op.source.nbytes))
        elif source != start:
            before.append(partial(level.copy, start, source, op.source.nbytes))
        if isinstance(op, ReduceScatter):
            after.append(partial(level.copy, target, own_part, op.target.nbytes))
        return [*before, *(call for piece in self.cut(op, whole) for call in level.bind(piece)), *after]

    def cut(self, op: Collective, whole: range) -> Iterator[Piece]:
        gathers, scatters = isinstance(op, AllGather), isinstance(op, ReduceScatter)
        name, dtype = describe(op), np.dtype(np.uint8) if gathers else op.source.dtype
        reduction = op.reduction if isinstance(op, AllReduce) else "sum"
        node_parts, owners = self._node_parts(whole), min(self._node_sizes)
        for start in whole[:: self._piece_bytes]:
            span = range(start, min(start + self._piece_bytes, whole.stop))
            slice_bytes = -(-len(span) // (owners * _ALIGNMENT)) * _ALIGNMENT
            slices = [span[k * slice_bytes :][:slice_bytes] for k in range(owners)]
            own_slice = span[self._local_rank * slice_bytes :][:slice_bytes]
            cross = partial(self._across.allreduce, operation=name, op=reduction)
            if self._in_order and (gathers or scatters):
                counts = [len(overlap(own_slice, part)) // dtype.itemsize for part in node_parts]
                by_parts = self._across.allgather if gathers else self._across.reduce_scatter
                cross = partial(by_parts, counts=counts, operation=name)
            ours = overlap(span, node_parts[self._node])
            given, wanted = ours if gathers else span, ours if scatters else span
            yield Piece(name, dtype, reduction, slices, own_slice, given, wanted, cross)

    def _node_parts(self, whole: range) -> list[range]:
        """Where the parts of each node's ranks lie: anywhere, if the ranks are dealt out in turn."""
        bounds = pairwise([0, *accumulate(self._node_sizes)])
        return [self._parts(whole, first, stop) if self._in_order else whole for first, stop in bounds]

    def _parts(self, whole: range, first_rank: int, stop_rank: int) -> range:
        part_bytes = len(whole) // self._ranks.size
        return whole[first_rank * part_bytes : stop_rank * part_bytes]


class TwoLevelCollectives(Collectives):
    def __init__(self, ranks: Channel, rank_nodes: Sequence[int], new_level: Callable[[], NodeLevel]) -> None:
        self._in_step, self._buckets = (Hierarchy(ranks, rank_nodes, new_level()) for _ in range(2))
        self._activity = ranks.activity
        self._background = Background()
        self._postponed: list[Call] = []

    def _bind_in_step(self, op: Collective, address: Address) -> Call:
        return partial(_run, self._in_step.bind(op, address))

    def _bind_bucket(self, op: Collective, address: Address) -> Call:
        level, at = self._buckets.level, address(op.target)
        pieces = [level.bind(piece) for piece in self._buckets.cut(op, range(at, at + op.target.nbytes))]

        def start() -> None:
            for collect, cross, share in pieces:
                if level.needs_main_thread:
                    collect()
                    self._postponed.append(share)
                calls = [cross] if level.needs_main_thread else [collect, cross, share]
                self._background.submit(partial(self._transfer, calls, describe(op)))

        return start

    def _transfer(self, calls: list[Call], name: str) -> None:
        start = time.perf_counter()
        _run(calls)
        if self.transfers is not None:
            self.transfers.append((name, start, time.perf_counter()))

    def _await_buckets(self) -> None:
        self._activity.awaits_buckets = True
        self._background.join()
        self._activity.awaits_buckets = False
        _run(self._postponed)
        self._postponed.clear()


def overlap(a: range, b: range) -> range:
    return a[max(b.start - a.start, 0) : max(b.stop - a.start, 0)]


def _run(calls: list[Call]) -> None:
    for call in calls:
        call()
