"""A net's loss and outputs, and their mean over batches and ranks."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from caffepy import comm
from caffepy.program import Shape

Weight = float | np.ndarray  # of a whole output, or of each of its elements


class Scores(NamedTuple):
    loss: float
    outputs: dict[str, np.ndarray]


class Mean:
    """An output whose shape varies, as in a short last batch, is averaged in its commonest shape alone."""

    def __init__(self, first: Scores | None = None) -> None:
        self._loss = self._weight = 0.0
        self._totals: dict[tuple[str, Shape], tuple[np.ndarray, Weight]] = {}
        if first:
            self.add(first, 1)

    def add(self, scores: Scores, weight: float, counts: Mapping[str, np.ndarray] | None = None) -> None:
        """An output that is in `counts` is weighed by its count instead."""
        self._loss += weight * scores.loss
        self._weight += weight
        for name, values in scores.outputs.items():
            own: Weight = counts[name].astype(np.float64) if counts and name in counts else weight
            self._add_total((name, values.shape), own * values.astype(np.float64), own)

    def over_ranks(self) -> Scores:
        whole = Mean()
        for part in comm.world().allgather_object(self):
            whole._loss += part._loss
            whole._weight += part._weight
            for key, (total, weight) in part._totals.items():
                whole._add_total(key, total, weight)
        # Of the entries with one name, the heaviest comes last and stays.
        entries = sorted(whole._totals.items(), key=lambda entry: (entry[0][0], np.sum(entry[1][1])))
        outputs = {
            name: np.asarray(total / np.where(weight, weight, 1)) for (name, _), (total, weight) in entries
        }
        return Scores(whole._loss / whole._weight, outputs)

    def _add_total(self, key: tuple[str, Shape], total: np.ndarray, weight: Weight) -> None:
        earlier_total, earlier_weight = self._totals.get(key, (0.0, 0.0))
        self._totals[key] = (total + earlier_total, weight + earlier_weight)
