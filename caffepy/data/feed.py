"""Batches of one rank, prepared ahead by threads."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffepy import comm, logs
from caffepy.data.order.hashing import hashed
from caffepy.data.order.lookahead import Lookahead
from caffepy.data.order.orders import Order
from caffepy.data.samples import Field, Indices

Batch = Mapping[str, NDArray[Any]]

_PLANNED_SAMPLES = 8192  # Orders are worked out up to this far ahead, since NumPy is slow on small arrays.
_SMALLEST_TASK = 8
_REPORT_SECONDS = 60


INDEX = Field((), np.dtype(np.int64))


class Loader:
    """Puts samples into batches. `fill` is called from several threads at once."""

    name: str
    fields: Mapping[str, Field]
    parallel = True  # False where the work holds the GIL, so that more threads would only queue for it.
    skips_bad = False  # Whether `fill` may put another sample, and its index, in the place of a bad one.

    def __len__(self) -> int:
        raise NotImplementedError

    def fill(self, rows: Batch, luck: NDArray[np.uint64]) -> None:
        """Loads the samples `rows["index"]`. `luck` has 64 random bits for each, to augment it with."""
        raise NotImplementedError

    def lookahead(self, order: Order, share: "Share") -> Lookahead | None:
        """If some of its files must be fetched before they are read."""
        return None

    def describe(self, index: int) -> str:
        raise NotImplementedError

    def fingerprint(self) -> int:
        """A checksum of a few samples."""
        raise NotImplementedError

    def contents(self, indices: Indices) -> Iterator[bytes]:
        """The samples as they are stored, without their labels, if it can tell."""
        yield from ()

    def files(self) -> list[str]:
        return [self.name]

    def remarks(self) -> list[str]:
        """What the log should say of the work so far."""
        return []

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class Share:
    """One rank's part in the stream."""

    batch_size: int
    rank: int = 0
    ranks: int = 1
    seed: int = 0
    prefetch: int = 4
    threads: int = field(default_factory=lambda: comm.world().threads())

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.ranks


def buffer_bytes(fields: Mapping[str, Field], batch_size: int, prefetch: int) -> int:
    """The host memory that a feed's batches take: those being prepared and the one in use."""
    return (max(1, prefetch) + 1) * batch_size * sum(each.nbytes for each in [*fields.values(), INDEX])


class _Pending(NamedTuple):
    batch: Batch
    tasks: list[Future[None]]


class Feed:
    """Serves this rank's slice of each global batch. Until it is used, it reads nothing and has no thread."""

    def __init__(self, loader: Loader, order: Callable[[], Order], share: Share) -> None:
        self.loader = loader
        self.share = share
        self.fields = {**loader.fields, "index": INDEX}
        self.position = 0
        self.end = 0  # The position at which the run will stop, if that is known.
        self.seconds_waited = 0.0
        self._make_order = order
        self._threads = share.threads if loader.parallel else 1
        self._depth = max(1, share.prefetch)
        self._pool: ThreadPoolExecutor | None = None
        self._pending: deque[_Pending] = deque()
        self._plan: deque[tuple[Indices, NDArray[np.uint64]]] = deque()
        self._plan_steps = self._depth + 1
        self._lent: Batch | None = None
        self._lookahead: Lookahead | None = None
        self._reported_at = time.monotonic()
        self._reported_wait = 0.0

    @cached_property
    def order(self) -> Order:
        return self._make_order()

    @property
    def length(self) -> int:
        """The samples in an epoch."""
        return self.order.length

    def seek(self, position: int) -> None:
        """Moves to a position of the global stream, counted in samples."""
        if position != self.position:
            self._abandon()
            self.position = position

    def next(self) -> Batch:
        """This rank's rows of the next global batch. They are valid until the next call."""
        began = time.monotonic()
        ahead = self._lookahead = self._lookahead or self.loader.lookahead(self.order, self.share)
        if ahead:
            steps_left = (self.end - self.position) // self.share.global_batch
            ahead.plan(lambda *steps: self._indices(self._positions(*steps)), self._depth + 1, steps_left)
            if not self._pending:
                ahead.wait()
        # A batch starts only once its shards are there, so no thread of the pool waits for the network.
        while len(self._pending) <= self._depth and (not ahead or ahead.is_ready(len(self._pending))):
            self._start(self._lent or self._allocate())
            self._lent = None
        for task in self._pending[0].tasks:
            task.result()
        now = time.monotonic()
        self.seconds_waited += now - began
        if now - self._reported_at > _REPORT_SECONDS:
            self._report()
        self.position += self.share.global_batch
        if ahead:
            ahead.advance()
        self._lent = self._pending.popleft().batch
        return self._lent

    def close(self) -> None:
        self._abandon()
        if self._pool:
            self._pool.shutdown()
            self._pool = None
            self._report()
            self.loader.close()

    def _allocate(self) -> Batch:
        rows = self.share.batch_size
        return {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in self.fields.items()}

    def _start(self, batch: Batch) -> None:
        if not self._plan:
            self._plan_from(len(self._pending))
        batch["index"][:], luck = self._plan.popleft()
        self._pool = self._pool or ThreadPoolExecutor(self._threads, "caffepy-data")
        step = max(_SMALLEST_TASK, math.ceil(len(luck) / self._threads))
        parts = [slice(start, start + step) for start in range(0, len(luck), step)]
        tasks = [
            self._pool.submit(
                self.loader.fill, {name: array[part] for name, array in batch.items()}, luck[part]
            )
            for part in parts
        ]
        self._pending.append(_Pending(batch, tasks))

    def _plan_from(self, step: int) -> None:
        self._plan_steps = max(1, min(2 * self._plan_steps, _PLANNED_SAMPLES // self.share.batch_size))
        positions = self._positions(step, self._plan_steps)
        luck = hashed(self.share.seed, "augment", positions)
        self._plan.extend(zip(self._indices(positions), luck, strict=True))

    def _positions(self, first: int, count: int) -> Indices:
        """This rank's, with a row for each step. The step that is due is 0."""
        share, steps = self.share, np.arange(first, first + count)[:, None]
        starts = self.position + steps * share.global_batch + share.rank * share.batch_size
        return starts + np.arange(share.batch_size)

    def _indices(self, positions: Indices) -> Indices:
        return self.order.at(positions.ravel()).reshape(positions.shape)

    def _abandon(self) -> None:
        wait([task for pending in self._pending for task in pending.tasks if not task.cancel()])
        self._pending.clear()
        self._plan.clear()
        self._plan_steps = self._depth + 1
        if self._lookahead:
            self._lookahead.close()
            self._lookahead = None

    def _report(self) -> None:
        """Speaks when the loader has something to say, or when data held the job up."""
        now = time.monotonic()
        elapsed, waited = now - self._reported_at, self.seconds_waited - self._reported_wait
        self._reported_at, self._reported_wait = now, self.seconds_waited
        remarks = self.loader.remarks()
        if remarks or waited > max(1, elapsed / 20):
            remarks.append(f"waited {waited:.2f} s for data in the last {elapsed:.1f} s")
            logs.info(f"{self.loader.name}: {'; '.join(remarks)}")
