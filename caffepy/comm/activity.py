"""What this rank is doing, kept for the message that explains a hang."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager


class Activity:
    def __init__(self) -> None:
        self.iteration: int | None = None
        self.task = "starting"
        self.ended = False
        self.awaits_buckets = False  # and so has no better use for its cores
        self._waits: dict[int, str] = {}
        self._tickets = itertools.count()

    @contextmanager
    def waiting(self, operation: str) -> Iterator[None]:
        """Marks a wait for other ranks, which `comm_timeout` limits."""
        ticket = next(self._tickets)
        self._waits[ticket] = operation
        try:
            yield
        finally:
            del self._waits[ticket]

    def oldest_wait(self) -> tuple[int, str] | None:
        """The ticket and operation of the longest wait among this rank's threads."""
        return min(self._waits.copy().items(), default=None)

    def __str__(self) -> str:
        return self.task if self.iteration is None else f"{self.task} at iteration {self.iteration}"
