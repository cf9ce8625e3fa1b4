"""Scores of embedding pairs, by the protocol of LFW and insightface."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_THRESHOLDS = np.arange(0, 4, 0.01)
_FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001)


@dataclass(frozen=True)
class Scores:
    """The ROC curve, and what is read off it, needs pairs of both kinds; without them it is empty."""

    accuracy: float
    std: float
    threshold: float  # The cosine above which a pair is one person: the mean of the folds' choices.
    far: NDArray[np.float64]
    tar: NDArray[np.float64]

    @property
    def auc(self) -> float | None:
        return float(np.trapezoid(self.tar, self.far)) if len(self.far) else None

    @property
    def tar_at_far(self) -> dict[str, float]:
        """The best true accept rate among the thresholds that stay within each false accept rate."""
        rates = _FALSE_ACCEPT_RATES if len(self.far) else ()
        return {f"{rate:g}": float(self.tar[self.far <= rate].max()) for rate in rates}

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("accuracy", "std", "threshold", "auc", "tar_at_far")}

    def as_scalars(self) -> dict[str, float]:
        auc = {} if self.auc is None else {"auc": self.auc}
        tars = {f"tar_at_far_{rate}": tar for rate, tar in self.tar_at_far.items()}
        return {"accuracy": self.accuracy, **auc, **tars}

    def __str__(self) -> str:
        parts = [f"accuracy = {self.accuracy:.5f} +- {self.std:.5f}"]
        if self.auc is not None:
            parts.append(f"AUC = {self.auc:.5f}")
        parts += [f"TAR = {tar:.4f} at FAR {rate}" for rate, tar in self.tar_at_far.items()]
        return ", ".join(parts)


def score(first: NDArray[Any], second: NDArray[Any], same: NDArray[np.bool_], folds: int) -> Scores:
    """Pair i is row i of `first` and of `second`. Each fold is judged by the others' best threshold."""
    distance = np.square(_unit_rows(first) - _unit_rows(second)).sum(axis=1)
    parts = np.array_split(np.arange(len(same)), min(folds, len(same)))
    hits = np.array([_hits_by_threshold(distance[part], same[part]) for part in parts])
    chosen = (hits.sum(axis=0) - hits).argmax(axis=1)
    accuracies = hits[np.arange(len(parts)), chosen] / [len(part) for part in parts]
    cosine = 1 - _THRESHOLDS[chosen].mean() / 2
    return Scores(float(accuracies.mean()), float(accuracies.std()), float(cosine), *_roc(distance, same))


def _unit_rows(rows: NDArray[Any]) -> NDArray[np.float64]:
    wide = rows.astype(np.float64)
    unit: NDArray[np.float64] = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-300)
    return unit


def _hits_by_threshold(distance: NDArray[np.float64], same: NDArray[np.bool_]) -> NDArray[np.intp]:
    true_accepts = np.searchsorted(np.sort(distance[same]), _THRESHOLDS)
    false_accepts = np.searchsorted(np.sort(distance[~same]), _THRESHOLDS)
    return true_accepts + np.count_nonzero(~same) - false_accepts


def _roc(distance: NDArray[np.float64], same: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
    if same.all() or not same.any():
        return np.empty(0), np.empty(0)
    thresholds = np.append(np.unique(distance), np.inf)
    far, tar = (
        np.searchsorted(np.sort(distance[kind]), thresholds) / np.count_nonzero(kind)
        for kind in (~same, same)
    )
    return far, tar
