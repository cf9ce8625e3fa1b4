"""Scores of embedding pairs, by the protocol of LFW and insightface."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy import logs
from caffepy.data.samples import blocks

# What `score` needs for each pair: its distance, a sorted copy, and a flag.
BYTES_A_PAIR = 17
FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001)

_THRESHOLDS = np.arange(0, 4, 0.01)
_CACHED_VALUES = 1 << 14  # of embeddings at a time, so that the temporaries stay in cache.
_CURVE_STEPS = 2000

_Distances = NDArray[np.float64]


@dataclass(frozen=True)
class Scores:
    """The ROC curve, and what is read off it, needs pairs of both kinds; without them it is empty."""

    accuracy: float
    std: float
    threshold: float  # The cosine above which a pair is one person: the mean of the folds' choices.
    auc: float | None = None
    # The best true accept rate among the thresholds that stay within each false accept rate.
    tar_at_far: dict[str, float] = field(default_factory=dict)
    curve: tuple[list[float], list[float]] = ([], [])  # Enough false and true accept rates to draw it.

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("accuracy", "std", "threshold", "auc", "tar_at_far")}

    @staticmethod
    def scalar_names() -> list[str]:
        """Those that `as_scalars` gives for a set with pairs of both kinds."""
        tars = {f"{rate:g}": 0.0 for rate in FALSE_ACCEPT_RATES}
        return list(Scores(0, 0, 0, auc=0, tar_at_far=tars).as_scalars())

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


def distances(embeddings: NDArray[Any], pairs: NDArray[np.integer[Any]]) -> _Distances:
    """The squared distance between the two rows that each pair names, once both have length 1."""
    result = np.empty(len(pairs))
    for block in blocks(len(pairs), max(1, _CACHED_VALUES // embeddings.shape[1])):
        first, second = (unit_rows(embeddings[rows]) for rows in pairs[block].T)
        result[block] = np.square(first - second).sum(axis=1)
    return result


def score(
    distance: _Distances, same: NDArray[np.bool_], folds: int, rates: Sequence[float] = FALSE_ACCEPT_RATES
) -> Scores:
    """Each fold is judged by the others' best threshold."""
    count = min(folds, len(same))
    parts = list(zip(np.array_split(distance, count), np.array_split(same, count), strict=True))
    hits = np.array([_hits_by_threshold(*_sorted_by_kind(*part)) for part in parts])
    chosen = (hits.sum(axis=0) - hits).argmax(axis=1)
    accuracies = hits[np.arange(count), chosen] / [len(flags) for _, flags in parts]
    cosine = 1 - _THRESHOLDS[chosen].mean() / 2
    scores = Scores(float(accuracies.mean()), float(accuracies.std()), float(cosine))
    genuine, impostor = _sorted_by_kind(distance, same)
    if not (len(genuine) and len(impostor)):
        return scores
    tars = {f"{rate:g}": _tar_at_far(genuine, impostor, rate) for rate in rates}
    return replace(scores, auc=_auc(genuine, impostor), tar_at_far=tars, curve=_curve(genuine, impostor))


def share_of(count: int, rate: float) -> int:
    """Rounded down, with the rate as it was typed: in floats, 0.29 of 100 is 28."""
    return int(count * Fraction(str(rate)))


def unit_rows(rows: NDArray[Any]) -> NDArray[np.float64]:
    wide = rows.astype(np.float64)
    wide /= np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-300)
    return wide


def _sorted_by_kind(distance: _Distances, same: NDArray[np.bool_]) -> tuple[_Distances, _Distances]:
    """Those of the genuine pairs, which show one person, and those of the impostor pairs."""
    genuine, impostor = distance[same], distance[~same]
    genuine.sort()
    impostor.sort()
    return genuine, impostor


def _hits_by_threshold(genuine: _Distances, impostor: _Distances) -> NDArray[np.intp]:
    return genuine.searchsorted(_THRESHOLDS) + len(impostor) - impostor.searchsorted(_THRESHOLDS)


def _auc(genuine: _Distances, impostor: _Distances) -> float:
    """The chance that a genuine pair is closer than an impostor pair. A tie counts half."""
    halves_won = sum(
        int(genuine.searchsorted(impostor[block], side).sum())
        for block in blocks(len(impostor))
        for side in ("left", "right")
    )
    return halves_won / (2 * len(genuine) * len(impostor))


def _tar_at_far(genuine: _Distances, impostor: _Distances, rate: float) -> float:
    allowed = share_of(len(impostor), rate)
    return int(genuine.searchsorted(impostor[allowed])) / len(genuine)


def _curve(genuine: _Distances, impostor: _Distances) -> tuple[list[float], list[float]]:
    """The points just before and after impostor pairs are accepted, spread evenly on a logarithmic axis."""
    places = np.geomspace(1, len(impostor), _CURVE_STEPS).round().astype(int) - 1
    thresholds = np.unique(impostor[places])
    thresholds = np.append(np.stack([thresholds, np.nextafter(thresholds, np.inf)], axis=1), np.inf)
    far, tar = ((kind.searchsorted(thresholds) / len(kind)).tolist() for kind in (impostor, genuine))
    return far, tar


def warn_of_too_few_pairs(
    name: str, same: NDArray[np.bool_], rates: Sequence[float] = FALSE_ACCEPT_RATES
) -> None:
    impostors = len(same) - int(np.count_nonzero(same))
    if impostors in (0, len(same)):
        logs.warning(f"{name}: all its pairs are of one kind, so there is no AUC or TAR; add the other kind.")
    elif unfounded := [rate for rate in rates if not share_of(impostors, rate)]:
        needed = ceil(1 / Fraction(str(min(unfounded))))
        logs.warning(
            f"{name}: {impostors:,} impostor pairs cannot measure a FAR of {max(unfounded):g} or less, so "
            f"the TAR there is the one with no false accept; give at least {needed:,}."
        )
