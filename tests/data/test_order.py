import numpy as np
import pytest

from caffepy.data.order.hashing import hashed, permuted
from caffepy.data.order.orders import Balanced, Shuffled, Windowed

SIZES = np.array([37, 0, 5, 120, 64, 1, 90])


def epoch(order, number):
    return order.at(np.arange(number * order.length, (number + 1) * order.length))


@pytest.mark.parametrize("length", [1, 2, 3, 16, 17, 1000, 4097])
def test_each_epoch_is_a_permutation(length):
    order = Shuffled(length, seed=1)
    for number in (0, 1, 10**9):
        assert sorted(epoch(order, number)) == list(range(length))


def test_epochs_and_seeds_give_unrelated_orders():
    orders = [epoch(Shuffled(5000, seed), number) for seed in (1, 2) for number in (0, 1)]
    correlations = np.corrcoef([np.arange(5000), *orders, np.roll(orders[0], 1)])
    assert np.abs(correlations - np.eye(6)).max() < 0.06


def test_small_permutations_are_evenly_spread():
    keys = hashed(0, "test", np.arange(12000))
    first, second = (permuted(np.full(12000, place), 4, keys) for place in (0, 1))
    counts = np.unique(4 * first + second, return_counts=True)[1]
    assert len(counts) == 12
    assert np.abs(counts - 1000).max() < 130


@pytest.mark.parametrize("global_batch", [1, 7, 64, 67, 96, 1024])
@pytest.mark.parametrize("window", [1, 10, 1000])
def test_windowed_epochs_hold_each_sample_once(global_batch, window):
    order = Windowed(SIZES, 3, global_batch, window)
    for number in range(3):
        assert sorted(epoch(order, number)) == list(range(SIZES.sum()))
    assert (epoch(order, 0) != epoch(order, 1)).any()


def test_a_rank_reads_few_shards_and_nearly_front_to_back():
    order = Windowed(np.full(64, 400), 5, global_batch=8, window=20)
    steps = epoch(order, 0).reshape(-1, 8)
    assert len(set(steps[:, :2].ravel() // 400)) == 16
    places = steps[:, 0] % 400 - np.arange(len(steps)) % 400
    assert 0 < np.abs(places).max() < 20


def test_resampling_repeats_shards_and_has_the_set_length():
    order = Windowed(np.full(10, 50), 0, global_batch=4, window=10, epoch_size=500)
    visits = np.bincount(epoch(order, 0), minlength=500).reshape(10, 50)
    assert visits.sum() == 500
    assert (visits == visits[:, :1]).all()
    assert visits.max() > 1
    assert len(set(np.concatenate([epoch(order, number) for number in range(10)]))) == 500


def test_short_epochs_reach_all_parts_of_a_large_shard_equally():
    order = Windowed(np.array([1000]), 0, global_batch=4, window=10, epoch_size=100)
    visits = np.bincount(order.at(np.arange(60_000)) // 100, minlength=10)
    assert np.abs(visits - 6000).max() < 2000


def test_balanced_batches_have_distinct_classes_and_distinct_images():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(11) * 3, np.arange(11) + 4))
    batches = (
        Balanced(labels.copy(), 1, global_batch=12, per_class=4).at(np.arange(12 * 300)).reshape(-1, 3, 4)
    )
    assert (labels[batches] == labels[batches][..., :1]).all()
    assert all(len(set(labels[batch].ravel())) == 3 and len(set(batch.ravel())) == 12 for batch in batches)
    assert set(batches.ravel()) == set(range(len(labels)))
    assert np.ptp(np.unique(labels[batches[..., 0]], return_counts=True)[1]) < 25


def test_a_small_class_repeats_its_images():
    labels = np.array([0, 0, 1, 1, 1, 1])
    batch = Balanced(labels.copy(), 0, global_batch=8, per_class=4).at(np.arange(8))
    assert sorted(batch) == [0, 0, 1, 1, 2, 3, 4, 5]
