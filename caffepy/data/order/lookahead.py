"""Has the shards of an index at hand when a rank's batches need them, and lets them go afterwards.

The order tells which shards come next. They are fetched in that order, as far ahead as the disk allows.
"""

import math
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from caffepy.data.order.orders import Order, Stored, StoredWithout, Windowed
from caffepy.data.samples import Indices
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.listed import ListedShard
from caffepy.errors import UserError

_THREADS = 8
_MOST_STEPS, _MOST_SAMPLES = 10_000, 1 << 20  # to look ahead
_SAMPLES_AT_ONCE = 8192


class Reach(NamedTuple):
    """What a rank reads from at one time: some stretches of consecutive samples."""

    stretches: int
    span: int  # samples in each
    pace: int  # samples by which each moves on in a step

    @staticmethod
    def of(order: Order, batch_size: int, global_batch: int) -> "Reach":
        if isinstance(order, Windowed):
            # A batch may end one window and begin the next, and one strand may begin the next epoch.
            width = order.strand_width
            return Reach(order.strands_in(batch_size) + 1, 2 * order.window + width, width)
        if isinstance(order, Stored | StoredWithout):
            return Reach(1, batch_size, global_batch)
        return Reach(1, 2**62, global_batch)

    def most_bytes(self, counts: Indices, nbytes: Indices) -> int:
        """Of the shards that it touches: two at the ends of each stretch, and those that fit between."""
        small = np.sort(counts[counts < self.span])
        between = np.searchsorted(np.cumsum(small), self.stretches * self.span, side="right")
        return int(np.sort(nbytes)[::-1][: 2 * self.stretches + between].sum())


def room_of_a_rank(dataset: Dataset, reach: Reach, ranks_of_node: int) -> float:
    """The bytes of shards that it may hold. Refuses a cap that the order would outgrow."""
    nbytes = np.zeros(len(dataset.shards), np.int64)
    nbytes[list(dataset.listed)] = [shard.disk_bytes for shard in dataset.listed.values()]
    total, cap = int(nbytes.sum()), dataset.disk_cap
    if cap is None or cap >= total:
        return math.inf
    needed = min(total, ranks_of_node * reach.most_bytes(dataset.sizes, nbytes))
    if cap < needed:
        if reach.stretches > 1:
            remedy = ", or lower shuffle_strands or shuffle_window"
        else:
            remedy = ", or set a shuffle_window" * (reach.span >= len(dataset))
        least = math.ceil(100 * needed / 2**20) / 100
        raise UserError(
            f"{dataset.name}: its order may read from {least:,} MiB of shards at once on this node, and "
            f"disk_mb is {cap / 2**20:g}; raise it{remedy}."
        )
    return cap // ranks_of_node


class Lookahead:
    """Follows one rank through the stream. Steps count from the batch that is due. For one thread's use."""

    def __init__(self, dataset: Dataset, reach: Reach, room: float, batch_size: int) -> None:
        self._shards, self._room = dataset.listed, room
        self._ends = np.cumsum(dataset.sizes)
        # A whole shard ahead in each stretch: then downloads need only keep up on average.
        steps = (reach.span + int(dataset.sizes.max())) // reach.pace + 1
        self._horizon = max(1, min(steps, _MOST_STEPS, _MOST_SAMPLES // batch_size))
        self._steps_at_once = max(1, min(self._horizon // 8, _SAMPLES_AT_ONCE // batch_size))
        self._steps: deque[list[int]] = deque()  # the shards that each step reads
        self._steps_past = 0
        self._last_use: dict[int, int] = {}  # counted like `_steps_past`
        self._covered = 0  # the first steps, all of whose shards are in `_held`
        self._held: dict[int, Future[None]] = {}
        self._held_bytes = 0
        self._fetchers = _Fetchers()
        self._stop_fetching = weakref.finalize(self, self._fetchers.stop)  # Scripts never close their nets.

    def plan(self, indices_of: Callable[[int, int], Indices], least_steps: int, steps_left: int) -> None:
        """`indices_of(first, count)` gives the samples of some steps, a row for each.

        `steps_left` is above 0 if the end of the run is known."""
        most_steps = steps_left if steps_left > 0 else sys.maxsize
        while (known := len(self._steps)) < min(max(self._horizon, least_steps), most_steps):
            indices = indices_of(known, min(self._steps_at_once, most_steps - known))
            rows = np.searchsorted(self._ends, indices, side="right")
            for row in rows.tolist():
                numbers = [number for number in dict.fromkeys(row) if number in self._shards]
                self._last_use.update(dict.fromkeys(numbers, self._steps_past + len(self._steps)))
                self._steps.append(numbers)
        if not self._covered:
            self._make_room(self._steps[0])
        while self._covered < len(self._steps) and all(map(self._fetch, self._steps[self._covered])):
            self._covered += 1

    def is_ready(self, step: int) -> bool:
        if step >= self._covered:
            return False
        futures = (self._held[number] for number in self._steps[step])
        return all(future.done() and not future.exception() for future in futures)

    def wait(self) -> None:
        """For the batch that is due. A shard that could not be had ahead of its time gets another try."""
        for number in self._steps[0]:
            if self._held[number].done() and self._held[number].exception():
                self._shards[number].hold()
                self._held[number] = Future()
                self._held[number].set_result(None)
            self._held[number].result()

    def advance(self) -> None:
        """The batch that was due has been read."""
        for number in self._steps.popleft():
            if self._last_use[number] == self._steps_past:
                self._release(number)
        self._steps_past += 1
        self._covered -= 1

    def close(self) -> None:
        self._stop_fetching()
        for number in list(self._held):
            self._release(number)

    def _fetch(self, number: int) -> bool:
        """False if there is no room for it yet."""
        if number not in self._held:
            if self._held_bytes + self._shards[number].disk_bytes > self._room:
                return False
            self._held_bytes += self._shards[number].disk_bytes
            self._held[number] = self._fetchers.hold(self._shards[number])
        return True

    def _make_room(self, due: list[int]) -> None:
        """Gives up shards that are kept for a later return, such as in the next epoch."""
        missing = sum(self._shards[number].disk_bytes for number in due if number not in self._held)
        if self._held_bytes + missing <= self._room:
            return
        by_next_use = list(dict.fromkeys(number for step in self._steps for number in step))
        spare = [number for number in by_next_use[len(due) :] if number in self._held]
        while spare and self._held_bytes + missing > self._room:
            wait([self._held[spare[-1]]])
            self._release(spare.pop())
        # Only a pass that leaves out long runs of bad samples can reach further than was foreseen.
        self._room = max(self._room, self._held_bytes + missing)

    def _release(self, number: int) -> None:
        shard, future = self._shards[number], self._held.pop(number)
        self._held_bytes -= shard.disk_bytes

        def let_go(done: Future[None]) -> None:
            if not done.exception():
                shard.release()

        if not future.cancel():
            future.add_done_callback(let_go)


class _Fetchers:
    """Threads that take hold of shards, in the order in which they are asked to."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[ListedShard, Future[None]] | None] = SimpleQueue()
        self._is_stopped = False
        for _ in range(_THREADS):  # Daemons, so that a slow server cannot keep a run from ending.
            threading.Thread(target=self._work, name="caffepy-shards", daemon=True).start()

    def hold(self, shard: ListedShard) -> Future[None]:
        future: Future[None] = Future()
        self._jobs.put((shard, future))
        return future

    def stop(self) -> None:
        self._is_stopped = True
        for _ in range(_THREADS):
            self._jobs.put(None)

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._is_stopped:
            shard, future = job
            if future.set_running_or_notify_cancel():
                try:
                    shard.hold(lambda: self._is_stopped)
                    future.set_result(None)
                except Exception as error:
                    future.set_exception(error)
