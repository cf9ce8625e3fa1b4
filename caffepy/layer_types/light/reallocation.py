"""Moves classes to the cells where their accumulated loss is lower. It runs on the host."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

# These bound the time. A sweep goes through all candidate cells, with several rounds for each.
_SWEEPS, _ROUNDS = 2, 6


@dataclass(frozen=True)
class AxisGains:
    """How much lower each class's loss would have been in other rows, or in other columns."""

    places: int
    home: np.ndarray  # where each class was
    candidates: np.ndarray  # (classes, k); -1 for a class that had no sample
    gains: np.ndarray  # (classes, k + 1): at each candidate, and last the mean over all places

    @cached_property
    def _elsewhere(self) -> np.ndarray:
        """The mean gain of the places that are neither home nor a candidate."""
        known = 1 + np.count_nonzero(self.candidates != self.home[:, None], axis=1)
        total = self.places * self.gains[:, -1] - self.gains[:, :-1].sum(axis=1)
        return np.asarray(total / np.maximum(self.places - known, 1), self.gains.dtype)

    def at(self, classes: np.ndarray, places: np.ndarray) -> np.ndarray:
        result = np.where(places == self.home[classes], 0, self._elsewhere[classes])
        which, slots = np.nonzero(self.candidates[classes] == places[:, None])
        result[which] = self.gains[classes[which], slots]
        return result

    def options(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The places that classes ask for, with their gains."""
        staying = (self.home, np.zeros_like(self._elsewhere))
        return [*zip(self.candidates.T, self.gains.T, strict=False), staying]


def reallocate(rows: AxisGains, columns: AxisGains) -> tuple[np.ndarray, float]:
    """Each class's new cell, and the loss that this saves.

    In each round, classes ask for one of their candidate cells, and swap with its occupant if both together
    gain. So the total never gets worse. A class that had no sample stays, as nothing is known about it."""
    table = _Table(rows, columns)
    for _ in range(_SWEEPS):
        for (row, row_gain), (column, column_gain) in product(rows.options(), columns.options()):
            table.move_towards(row * columns.places + column, row_gain + column_gain)
    return table.cells, float(table.gains.sum(dtype=float))


class _Table:
    def __init__(self, rows: AxisGains, columns: AxisGains) -> None:
        self._rows, self._columns = rows, columns
        self._was_seen = rows.candidates[:, 0] >= 0
        self.cells = rows.home * columns.places + columns.home
        self.gains = np.zeros(self.cells.size, rows.gains.dtype)  # of each class where it is now
        self._occupants = np.full(rows.places * columns.places, -1)
        self._occupants[self.cells] = np.arange(self.cells.size)

    def move_towards(self, wanted: np.ndarray, gains: np.ndarray) -> None:
        movers = np.flatnonzero(self._was_seen)
        for _ in range(_ROUNDS):
            movers = movers[gains[movers] > self.gains[movers]]
            if not movers.size:
                break
            movers = self._swap(movers, wanted, gains)

    def _swap(self, movers: np.ndarray, wanted: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """Gives the movers whose swap was worth making, as some had to give way and may try again."""
        left, taken = self.cells[movers], wanted[movers]
        displaced = self._occupants[taken]
        row, column = np.divmod(left, self._columns.places)
        displaced_gains = self._rows.at(displaced, row) + self._columns.at(displaced, column)
        change = np.where(self._was_seen[displaced], displaced_gains - self.gains[displaced], -np.inf)
        profits = gains[movers] - self.gains[movers] + np.where(displaced < 0, 0, change)

        chosen = self._without_conflicts(profits, left, taken)
        self.cells[movers[chosen]], self.gains[movers[chosen]] = taken[chosen], gains[movers[chosen]]
        self._occupants[taken[chosen]], self._occupants[left[chosen]] = movers[chosen], displaced[chosen]
        pairs = chosen[displaced[chosen] >= 0]
        self.cells[displaced[pairs]], self.gains[displaced[pairs]] = left[pairs], displaced_gains[pairs]
        return np.asarray(movers[profits > 0])

    def _without_conflicts(self, profits: np.ndarray, left: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """The profitable swaps that are the best at both of their cells."""
        swaps = np.flatnonzero(profits > 0)
        swaps = swaps[np.argsort(-profits[swaps], kind="stable")]
        ranks, best = np.arange(swaps.size), np.full(self._occupants.size, swaps.size)
        for cells in (left, taken):
            np.minimum.at(best, cells[swaps], ranks)
        return np.asarray(swaps[(best[left[swaps]] == ranks) & (best[taken[swaps]] == ranks)])
