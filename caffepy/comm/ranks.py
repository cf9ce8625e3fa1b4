"""The job as one rank sees it."""

from typing import Any, Literal, TypeVar

from numpy.typing import NDArray

from caffepy.comm.activity import Activity
from caffepy.comm.cores import thread_count, usable_cores

T = TypeVar("T")
Reduction = Literal["sum", "max", "min"]


class World:
    """A job of one process; `MpiWorld` is the job of several.

    All ranks call the collective methods in the same order, from their main thread.
    """

    rank = 0
    size = 1
    local_rank = 0
    local_size = 1
    node = 0
    nodes = 1

    def __init__(self) -> None:
        self.activity = Activity()
        self._neighbour_cores = [usable_cores()]

    def threads(self) -> int:
        """The compute threads of this rank: the ranks of a host divide its cores."""
        return thread_count(self._neighbour_cores)

    def barrier(self) -> None:
        pass

    def broadcast_object(self, value: T, root: int = 0) -> T:
        return value

    def allgather_object(self, value: T) -> list[T]:
        return [value]

    def allreduce(self, array: NDArray[Any], op: Reduction = "sum") -> None:
        """Reduces a contiguous array in place."""

    def broadcast(self, array: NDArray[Any], root: int = 0) -> None:
        """Overwrites a contiguous array with the root's."""

    def set_timeout(self, seconds: float) -> None:
        """From now on the job ends when a rank is silent, or keeps the others waiting, for this long."""
