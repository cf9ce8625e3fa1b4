"""Packs blocks with known lifetimes into the least address space."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caffepy.program.tensor import Buffer

_CLOSE_ENOUGH = 1.005
_CHUNK = 1024  # blocks that are searched at a time


@dataclass(eq=False)
class Block:
    """Memory that is in use from op `first` to op `last`, both included."""

    nbytes: int
    first: int
    last: int
    buffers: dict[Buffer, int]  # each with its offset in the block
    offset: int = 0


def live_bytes(blocks: Sequence[Block]) -> np.ndarray:
    """The bytes in use at each op. No packing can need less than their maximum."""
    changes = np.zeros(max((block.last for block in blocks), default=0) + 2, np.int64)
    sizes = np.array([block.nbytes for block in blocks], np.int64)
    np.add.at(changes, np.array([block.first for block in blocks], np.int64), sizes)
    np.subtract.at(changes, np.array([block.last + 1 for block in blocks], np.int64), sizes)
    return np.cumsum(changes)[:-1]


def pack(blocks: Sequence[Block]) -> int:
    """Sets each block's offset, and gives the bytes needed."""
    blocks = sorted((block for block in blocks if block.nbytes), key=lambda block: block.first)
    if not blocks:
        return 0
    first, last, sizes = np.array([(block.first, block.last, block.nbytes) for block in blocks]).T
    live = live_bytes(blocks)
    lengths = last - first + 1.0
    crowding = np.maximum(live[first], live[last]) / live.max()
    best = np.zeros_like(sizes), np.inf
    # No one order of preference suits both the nested lifetimes of training and the chains of inference.
    for priority in (
        lengths * sizes,
        lengths + sizes / sizes.max(),
        sizes + lengths / lengths.max(),
        crowding**8 * sizes,
    ):
        offsets = _fill_lowest_gaps(first, last, sizes, priority)
        best = min(best, (offsets, (offsets + sizes).max()), key=lambda attempt: attempt[1])
        if best[1] <= _CLOSE_ENOUGH * live.max():
            break
    for block, offset in zip(blocks, best[0].tolist(), strict=True):
        block.offset = offset
    return int(best[1])


def _fill_lowest_gaps(
    first: np.ndarray, last: np.ndarray, sizes: np.ndarray, priority: np.ndarray
) -> np.ndarray:
    """Builds a skyline over time: its lowest stretch takes the best block that fits, or else is filled in."""
    offsets = np.zeros_like(sizes)
    skyline = _Skyline(int(last.max()) + 1)
    waiting = _Waiting(first, last, priority)
    for _ in range(len(sizes)):
        while True:
            height, start, stop = skyline.lowest()
            if (choice := waiting.take_best(start, stop)) is not None:
                break
            skyline.fill_in(start)
        offsets[choice] = height
        skyline.lift(start, int(first[choice]), int(last[choice]) + 1, height + int(sizes[choice]))
    return offsets


class _Waiting:
    """The blocks not yet placed, in order of their first op.

    Each chunk of them knows its highest priority, so a search in a deep net passes over most chunks."""

    def __init__(self, first: np.ndarray, last: np.ndarray, priority: np.ndarray) -> None:
        self._last, self._priority = last, priority.astype(np.float64)  # 0 once a block is placed
        self._starting_from = np.searchsorted(first, np.arange(last.max() + 2)).tolist()
        self._highest = np.maximum.reduceat(self._priority, range(0, len(first), _CHUNK)).tolist()

    def take_best(self, start: int, stop: int) -> int | None:
        """Of the blocks that live only from `start` up to `stop`, the first with the highest priority."""
        low, high = self._starting_from[start], self._starting_from[stop]
        if low == high:
            return None
        best = (0.0, 0)  # a priority and a negated position
        chunks = range(low // _CHUNK, (high - 1) // _CHUNK + 1)
        for chunk in sorted(chunks, key=self._highest.__getitem__, reverse=True):
            begin, end = max(low, chunk * _CHUNK), min(high, (chunk + 1) * _CHUNK)
            if (self._highest[chunk], -begin) <= best:
                break
            fitting = self._priority[begin:end] * (self._last[begin:end] < stop)
            place = int(fitting.argmax())
            best = max(best, (fitting.item(place), -(begin + place)))
        if not best[0]:
            return None
        choice = -best[1]
        self._priority[choice], chunk = 0, choice // _CHUNK
        if best[0] == self._highest[chunk]:
            self._highest[chunk] = float(self._priority[chunk * _CHUNK : (chunk + 1) * _CHUNK].max())
        return choice


class _Skyline:
    """Level stretches of time, each known by its start."""

    def __init__(self, length: int) -> None:
        self._stretches: dict[int, tuple[int, int]] = {}  # start -> (height, stop)
        self._ending_at: dict[int, int] = {}
        self._heap: list[tuple[int, int, int]] = []
        self._add(0, 0, length)

    def lowest(self) -> tuple[int, int, int]:
        while True:
            height, start, stop = self._heap[0]
            if self._stretches.get(start) == (height, stop):
                return height, start, stop
            heapq.heappop(self._heap)

    def fill_in(self, start: int) -> None:
        """Raises a stretch to its lower neighbour."""
        stop = self._remove(start)[1]
        neighbours = (self._stretches.get(self._ending_at.get(start, -1)), self._stretches.get(stop))
        self._add(min(neighbour[0] for neighbour in neighbours if neighbour), start, stop)

    def lift(self, start: int, begin: int, end: int, to: int) -> None:
        """Raises the part of a stretch from `begin` up to `end`."""
        height, stop = self._remove(start)
        for level in ((to, begin, end), (height, start, begin), (height, end, stop)):
            if level[1] < level[2]:
                self._add(*level)

    def _add(self, height: int, start: int, stop: int) -> None:
        before = self._ending_at.get(start)
        if before is not None and self._stretches[before][0] == height:
            self._remove(start := before)
        if stop in self._stretches and self._stretches[stop][0] == height:
            stop = self._remove(stop)[1]
        self._stretches[start], self._ending_at[stop] = (height, stop), start
        heapq.heappush(self._heap, (height, start, stop))

    def _remove(self, start: int) -> tuple[int, int]:
        height, stop = self._stretches.pop(start)
        del self._ending_at[stop]
        return height, stop
