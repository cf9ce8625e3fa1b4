"""A net's loss and outputs, and their mean over batches and ranks."""

from typing import NamedTuple

import numpy as np

from caffepy import comm
from caffepy.program import Shape


class Scores(NamedTuple):
    loss: float
    outputs: dict[str, np.ndarray]


class Mean:
    """An output whose shape varies, as in a short last batch, is averaged in its commonest shape alone."""

    def __init__(self, first: Scores | None = None) -> None:
        self._loss = self._weight = 0.0
        self._totals: dict[tuple[str, Shape], tuple[np.ndarray, float]] = {}
        if first:
            self.add(first, 1)

    def add(self, scores: Scores, weight: float) -> None:
        self._loss += weight * scores.loss
        self._weight += weight
        for name, values in scores.outputs.items():
            self._add_total((name, values.shape), weight * values.astype(np.float64), weight)

    def over_ranks(self) -> Scores:
        whole = Mean()
        for part in comm.world().allgather_object(self):
            whole._loss += part._loss
            whole._weight += part._weight
            for key, (total, weight) in part._totals.items():
                whole._add_total(key, total, weight)
        # Of the entries with one name, the heaviest comes last and stays.
        entries = sorted(whole._totals.items(), key=lambda entry: (entry[0][0], entry[1][1]))
        outputs = {name: np.asarray(total / weight) for (name, _), (total, weight) in entries}
        return Scores(whole._loss / whole._weight, outputs)

    def _add_total(self, key: tuple[str, Shape], total: np.ndarray, weight: float) -> None:
        earlier_total, earlier_weight = self._totals.get(key, (0.0, 0.0))
        self._totals[key] = (total + earlier_total, weight + earlier_weight)
