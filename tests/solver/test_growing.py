import numpy as np
import pytest

from caffepy.errors import UserError
from tests.support.classifiers import fused, open_solver, solver_for, whole_weights
from tests.support.mpi import run_ranks

SHARDED = "need_model_parallel: true"


def first_weights(classes, fields):
    solver = open_solver(solver_for(fused(SHARDED, classes=classes), fields, classes))
    weights = whole_weights(solver)
    solver.close()
    return weights


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A trained head of 7 classes: its weights, and the field that loads them."""
    prefix = tmp_path_factory.mktemp("stored") / "run"
    solver = open_solver(solver_for(fused(classes=7), f'max_iter: 2 snapshot_prefix: "{prefix}"', 7))
    solver.solve()
    weights = whole_weights(solver)
    solver.close()
    return weights, f'weights: "{prefix}_iter_2.caffemodel"'


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_stored_classes_fill_the_first_rows(stored, ranks):
    old, loading = stored
    arguments = (15, f'{loading} grow_weights: "f?"')  # The stored rows end inside the second shard.
    grown = run_ranks(ranks, first_weights, *arguments)[0] if ranks > 1 else first_weights(*arguments)
    fresh = first_weights(15, "")
    for name in ("fc/0", "fc/1"):
        np.testing.assert_array_equal(grown[name], np.concatenate([old[name], fresh[name][7:]]))


def test_a_head_grows_only_when_asked_to_and_never_shrinks(stored):
    with pytest.raises(UserError, match='put grow_weights: "fc"'):
        first_weights(15, stored[1])
    with pytest.raises(UserError, match=r"make them agree.*in the solver\.$"):
        first_weights(5, f'{stored[1]} grow_weights: "fc"')


def test_rows_of_single_centres_are_not_taken_for_sub_centres_in_silence(tmp_path, capfd):
    def opened(centers, fields):
        head = fused(f"margin_param {{ sub_centers: {centers} }}", "bias_term: false", classes=6)
        return open_solver(solver_for(head, fields, 6))

    solver = opened(1, f'max_iter: 1 snapshot_prefix: "{tmp_path}/run"')
    solver.solve()
    solver.close()
    growing = f'weights: "{tmp_path}/run_iter_1.caffemodel" grow_weights: "fc"'
    with pytest.raises(UserError, match="6 stored rows are not 4 for each class"):
        opened(4, growing)
    opened(3, growing).close()
    assert "are read as 2 classes with 3 sub-centres" in capfd.readouterr().err
