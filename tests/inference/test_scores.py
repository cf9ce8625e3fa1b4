import numpy as np
import pytest

from caffepy.inference.scores import distances, score, warn_of_too_few_pairs


def pairs_at(cosines):
    """The distances of pairs of vectors of several lengths with these cosines."""
    cosines = np.asarray(cosines, float)
    lengths = np.arange(1, len(cosines) + 1)[:, None]
    rows = [lengths * [[1.0, 0.0]], np.stack([cosines, np.sqrt(1 - cosines**2)], axis=1) / lengths]
    return distances(np.concatenate(rows), np.arange(2 * len(cosines)).reshape(2, -1).T)


@pytest.mark.parametrize("seed", range(5))
def test_scores_follow_their_definitions(seed):
    random = np.random.default_rng(seed)
    same = random.random(203) < 0.5
    cosines = np.clip(random.normal(0.4 * same, 0.25), -0.99, 0.99) + 1e-4
    scores = score(pairs_at(cosines), same, folds=10)

    distance = 2 - 2 * cosines
    accuracies = []
    for fold in np.array_split(np.arange(203), 10):
        rest = np.setdiff1d(np.arange(203), fold)
        best = max(np.arange(0, 4, 0.01), key=lambda t: np.sum((distance[rest] < t) == same[rest]))
        accuracies.append(np.mean((distance[fold] < best) == same[fold]))
    assert (scores.accuracy, scores.std) == pytest.approx((np.mean(accuracies), np.std(accuracies)))
    assert scores.auc == pytest.approx(np.mean(cosines[same][:, None] > cosines[~same]), abs=1e-3)
    for rate, tar in scores.tar_at_far.items():
        allowed = [t for t in cosines if np.mean(cosines[~same] > t) <= float(rate)]
        assert tar == pytest.approx(np.mean(cosines[same] > min(allowed)))


def test_a_fold_does_not_choose_its_own_threshold():
    # Each half is separable, but the threshold of either calls all of the other's pairs the same thing.
    same = np.array([True, False] * 2)
    assert score(pairs_at([0.9, 0.7, 0.3, 0.1]), same, folds=2).accuracy == 0.5


def test_identical_embeddings_are_no_better_than_chance():
    scores = score(
        distances(np.zeros((1, 3)), np.zeros((20, 2), int)), np.array([True, False] * 10), folds=10
    )
    assert (scores.accuracy, scores.auc, scores.tar_at_far["0.1"]) == (0.5, 0.5, 0.0)


def test_pairs_of_one_kind_have_no_roc():
    scores = score(pairs_at([0.9] * 4), np.ones(4, bool), folds=10)
    assert (scores.accuracy, scores.auc, scores.tar_at_far) == (1.0, None, {})


@pytest.mark.parametrize("count", [7, 999, 70_000])
def test_the_roc_scores_are_those_of_the_whole_curve_with_its_ties(count):
    random = np.random.default_rng(count)
    same = np.arange(count) % 3 == 0
    distance = random.normal(2 - 0.5 * same, 0.3).round(2)
    thresholds = np.append(np.unique(distance), np.inf)
    far, tar = ((distance[kind] < thresholds[:, None]).mean(axis=1) for kind in (~same, same))

    scores = score(distance, same, folds=10)
    assert scores.auc == pytest.approx(np.trapezoid(tar, far), abs=1e-14)
    assert scores.tar_at_far == {f"{rate:g}": tar[far <= rate].max() for rate in (0.1, 0.01, 0.001)}
    assert set(zip(*scores.curve, strict=True)) <= set(zip(far, tar, strict=True))
    assert np.trapezoid(*reversed(scores.curve)) == pytest.approx(scores.auc, abs=1e-4)


@pytest.mark.parametrize(
    ("impostors", "expected"),
    [(0, "of one kind"), (30, "a FAR of 0.01 or less"), (999, "a FAR of 0.001 or less"), (1000, "")],
)
def test_rates_that_too_few_pairs_cannot_measure(impostors, expected, capsys):
    warn_of_too_few_pairs("pairs.txt", np.arange(impostors + 5) < 5)
    said = capsys.readouterr().err
    assert expected in said and bool(said) == bool(expected)
