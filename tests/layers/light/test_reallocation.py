"""Reallocation against full tables of gains."""

import numpy as np
import pytest

from caffepy.layer_types.light.reallocation import AxisGains, reallocate


def tallied(full, home, k, unseen=()):
    """What is kept of gains for every place."""
    full = full - np.take_along_axis(full, home[:, None], 1)
    candidates = np.argsort(-full)[:, :k]
    gains = np.column_stack([np.take_along_axis(full, candidates, 1), full.mean(1)])
    candidates[list(unseen)], gains[list(unseen)] = -1, 0
    return AxisGains(full.shape[1], home, candidates, gains)


@pytest.mark.parametrize("seed", range(20))
def test_each_class_keeps_a_cell_to_itself_and_the_reported_gain_is_real(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(3, 7, 2)
    classes = rows * columns - seed % 3
    before, unseen = random.permutation(rows * columns)[:classes], random.integers(classes, size=seed % 4)
    full = [random.standard_normal((classes, places)) for places in (rows, columns)]
    # With all places but one among the candidates, the tally has lost nothing.
    axes = (
        tallied(gains, home, gains.shape[1] - 1, unseen)
        for gains, home in zip(full, np.divmod(before, columns), strict=True)
    )
    after, gain = reallocate(*axes)

    def total(cells):
        return sum(
            z[np.arange(classes), at].sum() for z, at in zip(full, np.divmod(cells, columns), strict=True)
        )

    assert np.unique(after).size == classes and after.min() >= 0 and after.max() < rows * columns
    assert 0 < gain == pytest.approx(total(after) - total(before))
    np.testing.assert_array_equal(after[unseen], before[unseen])


def test_scattered_classes_find_the_cells_that_they_prefer():
    random = np.random.default_rng(0)
    before, preferred = random.permutation(900), random.permutation(900)
    axes = (
        tallied(10 * np.eye(30)[wish] + random.uniform(0, 1, (900, 30)), home, 4)
        for wish, home in zip(np.divmod(preferred, 30), np.divmod(before, 30), strict=True)
    )
    assert np.mean(reallocate(*axes)[0] == preferred) > 0.95
