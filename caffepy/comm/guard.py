"""Lets a rank that has failed keep in step with the others, until all can leave at the same point."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NoReturn, TypeVar

import numpy as np

from caffepy.comm.ranks import World
from caffepy.errors import UserError
from caffepy.signals import Requests, SecondInterrupt, Stopped

T = TypeVar("T")


class AnotherRankFailed(UserError):
    """That rank raises the cause itself."""

    def __init__(self, rank: int, cause: str) -> None:
        super().__init__(f"on rank {rank}: {cause}")


class Guard:
    def __init__(self, world: World, requests: Requests | None = None) -> None:
        self.requests = requests or Requests()
        self.error: BaseException | None = None  # this rank's first, not raised yet
        self._world = world
        self._raised_by_all: BaseException | None = None

    def attempt(self, work: Callable[[], T]) -> T | None:
        """Does work that involves no other rank, and holds back its error. After one, it does nothing."""
        if self.error is None:
            try:
                with self.requests.abandonable():
                    return work()
            except SecondInterrupt:
                raise
            except BaseException as error:
                self.error = error
        return None

    def agree(self) -> None:
        """Called by all ranks. If any has failed, all raise. If any is asked to stop, all raise Stopped."""
        must_leave = np.array([self.error is not None or self.requests.stop], np.int32)
        self._world.allreduce(must_leave, "max")
        if must_leave[0]:
            causes = self._world.allgather_object(describe(self.error))
            rank = next((rank for rank, cause in enumerate(causes) if cause), 0)
            self.leave(rank, causes[rank])

    def together(self, work: Callable[[], T]) -> T:
        """Called by all ranks: each does its own work, and all go on or none does."""
        results = self.attempt(lambda: [work()])
        self.agree()
        assert results
        return results[0]

    @contextmanager
    def phase(self) -> Iterator[None]:
        """Around work in which the ranks talk. A stop is served after it or, by a rank alone, within it."""
        with self.requests.abandonable() if self._world.size == 1 else nullcontext():
            yield
        self.agree()

    def leave(self, rank: int, cause: str) -> NoReturn:
        """Called by all ranks, with the one to blame. No `cause` means a stop."""
        own = self.error if describe(self.error) == cause else None
        self.raise_on_all(own or (AnotherRankFailed(rank, cause) if cause else Stopped()))

    def raise_on_all(self, error: BaseException) -> NoReturn:
        self.error, self._raised_by_all = None, error
        raise error

    def is_shared(self, error: BaseException) -> bool:
        """Whether every rank has left at the same point, so that they can still work together."""
        return self._world.size == 1 or error is self._raised_by_all


def describe(error: BaseException | None) -> str:
    """Nothing for a stop."""
    if error is None or isinstance(error, Stopped):
        return ""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
