"""A job of several processes."""

import socket
from typing import Any, TypeVar

from mpi4py import MPI
from numpy.typing import NDArray

from caffepy.comm.channel import Channel
from caffepy.comm.cores import usable_cores
from caffepy.comm.ranks import Reduction, World
from caffepy.comm.watchdog import Watchdog

T = TypeVar("T")


class MpiWorld(World):
    def __init__(self) -> None:
        super().__init__()
        everyone = MPI.COMM_WORLD
        self.rank, self.size = everyone.rank, everyone.size
        self.control = Channel(everyone.Dup(), self.activity)

        node = MPI.Intracomm(everyone.Split_type(MPI.COMM_TYPE_SHARED, self.rank))
        self.local_rank, self.local_size = node.rank, node.size
        leader = node.bcast(self.rank)
        node.Free()
        host = socket.gethostname()
        leaders, hosts, cores = zip(*everyone.allgather((leader, host, usable_cores())), strict=True)
        first_ranks = sorted(set(leaders))
        self.rank_nodes = [first_ranks.index(first) for first in leaders]
        self.node, self.nodes = self.rank_nodes[self.rank], len(first_ranks)
        self._neighbour_cores = [cores[rank] for rank in range(self.size) if hosts[rank] == host]

        self.watchdog = Watchdog(everyone.Dup(), hosts, self.activity)

    def barrier(self) -> None:
        self.control.barrier("a barrier")

    def broadcast_object(self, value: T, root: int = 0) -> T:
        return self.control.broadcast_object(value, root, "a broadcast")

    def allgather_object(self, value: T) -> list[T]:
        return self.control.allgather_object(value, "an allgather")

    def allreduce(self, array: NDArray[Any], op: Reduction = "sum") -> None:
        self.control.allreduce(array, "an allreduce", op)

    def broadcast(self, array: NDArray[Any], root: int = 0) -> None:
        self.control.broadcast(array, root, "a broadcast")

    def set_timeout(self, seconds: float) -> None:
        self.watchdog.timeout = seconds
