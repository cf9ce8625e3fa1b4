"""Summing over all ranks in two levels: inside each node, then across nodes.

A buffer is cut into lanes. Inside a node, local rank k receives the sum of lane k; the owners of lane k on
all nodes add theirs up over MPI; and every node then shares the lanes among its ranks. So each byte leaves a
node once, and all its network ports carry some. There are as many lanes as the smallest node has ranks.
"""

from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from caffepy.comm.channel import Channel
from caffepy.comm.mpi_world import MpiWorld

Buffer_contra = TypeVar("Buffer_contra", contravariant=True)
Buffer = TypeVar("Buffer")

# A container's /dev/shm is often just 64 MB.
_STAGING_BYTES_PER_NODE = 24 << 20
_STAGING_BYTES_PER_RANK = 4 << 20


class NodeLevel(Protocol[Buffer_contra]):
    """The exchange inside a node, on buffers of its own kind. Local rank k owns `lanes[k]`, if it exists."""

    def reduce_scatter(
        self, buffer: Buffer_contra, lanes: Sequence[slice], operation: str
    ) -> NDArray[Any] | None:
        """The node's sum of this rank's lane, in host memory; None if it owns no lane."""

    def allgather(self, buffer: Buffer_contra, lanes: Sequence[slice], operation: str) -> None:
        """Fills the buffer on every rank of the node from the arrays that `reduce_scatter` gave."""


class Hierarchy(Generic[Buffer]):
    def __init__(self, world: MpiWorld, node_level: NodeLevel[Buffer]) -> None:
        self._node_level = node_level
        self._lanes = min(world.node_sizes)
        self._across = world.control.split(world.local_rank)

    def allreduce(self, buffer: Buffer, count: int, operation: str) -> None:
        lanes = cut_into_lanes(count, self._lanes)
        lane = self._node_level.reduce_scatter(buffer, lanes, operation)
        if lane is not None and self._across.size > 1:
            self._across.allreduce(lane, operation)
        self._node_level.allgather(buffer, lanes, operation)


def cut_into_lanes(count: int, lanes: int) -> list[slice]:
    return [slice(count * lane // lanes, count * (lane + 1) // lanes) for lane in range(lanes)]


class SharedMemory:
    """The node level on CPUs. Ranks are added in order, so a sum does not depend on its bucket or lane."""

    def __init__(self, node: Channel) -> None:
        self._node = node
        per_rank = min(_STAGING_BYTES_PER_RANK, _STAGING_BYTES_PER_NODE // (node.size + 1))
        self.capacity_bytes = per_rank // 4096 * 4096
        total = (node.size + 1) * self.capacity_bytes
        self._window = MPI.Win.Allocate_shared(total if node.rank == 0 else 0, 1, comm=node.communicator)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        # A row for each rank's terms, and one for the sums: neither is rewritten while it may still be read.
        self._rows = np.asarray(self._window.Shared_query(0)[0], np.uint8).reshape(node.size + 1, -1)

    def reduce_scatter(
        self, buffer: NDArray[Any], lanes: Sequence[slice], operation: str
    ) -> NDArray[Any] | None:
        me = self._node.rank
        *terms, sums = self._rows.view(buffer.dtype)
        for owner, lane in enumerate(lanes):
            if owner != me:
                terms[me][lane] = buffer[lane]
        self._synchronize(operation)
        if me >= len(lanes):
            return None
        terms[me] = buffer
        total: NDArray[Any] = sums[lanes[me]]
        first, *rest = (term[lanes[me]] for term in terms)
        if not rest:
            total[:] = first
        # A diverged gradient is for the solver to report.
        with np.errstate(all="ignore"):
            for term in rest:
                first = np.add(first, term, out=total)
        return total

    def allgather(self, buffer: NDArray[Any], lanes: Sequence[slice], operation: str) -> None:
        self._synchronize(operation)
        buffer[:] = self._rows[-1].view(buffer.dtype)[: buffer.size]

    def _synchronize(self, operation: str) -> None:
        self._window.Sync()
        self._node.barrier(operation)
        self._window.Sync()


class HostHierarchy:
    """The two levels for arrays in host memory, of any length."""

    def __init__(self, world: MpiWorld) -> None:
        self._node_level = SharedMemory(world.control.split(world.node))
        self._hierarchy = Hierarchy[NDArray[Any]](world, self._node_level)
        self._piece_bytes = min(world.allgather_object(self._node_level.capacity_bytes))

    def allreduce(self, array: NDArray[Any], operation: str) -> None:
        step = self._piece_bytes // array.itemsize
        for start in range(0, array.size, step):
            piece = array[start : start + step]
            self._hierarchy.allreduce(piece, piece.size, operation)
