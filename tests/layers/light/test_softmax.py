"""The light softmax: its loss, predictions, tallies and table."""

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.program import Precision
from caffepy.weights import read_weights
from tests.layers.cases.metric import CASES, LABELS
from tests.support.classifiers import open_solver, solver_for, whole_weights
from tests.support.layers import Case, Harness, assert_close, cpu, layer
from tests.support.references import assert_like_torch, named

CLASSES, ROWS, COLUMNS = 37, 7, 6
TABLE = {"blob fc/5": np.random.default_rng(0).permutation(ROWS * COLUMNS)[:CLASSES].astype(float)}


def logits(values):
    """Those of the rows, and those of the columns in each row."""
    x, (rows, row_bias, columns, column_bias, embedding) = (
        values["input x"],
        (values[f"blob fc/{i}"] for i in range(5)),
    )
    return x @ rows.T + row_bias, x[:, None] * (1 + embedding) @ columns.T + column_bias


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def test_against_torch():
    def loss(torch, x, label, rows, row_bias, columns, column_bias, embedding, table):
        entropy, x, cell = (
            torch.nn.functional.cross_entropy,
            x[label >= 0],
            table.long()[label[label >= 0].long()],
        )
        row, column = cell // COLUMNS, cell % COLUMNS
        return entropy(x @ rows.T + row_bias, row) + entropy(
            x * (1 + embedding[row]) @ columns.T + column_bias, column
        )

    assert_like_torch(named(CASES, "37 classes"), loss, values=TABLE)


@pytest.mark.parametrize("beam", [1, 3, 99])
def test_the_prediction_is_the_likeliest_class_in_the_likeliest_rows(beam):
    layers = layer(
        "LightSoftmax", f"light_softmax_param {{ num_output: 37 beam: {beam} }}", tops="y p", name="fc"
    )
    harness = Harness(Case("", layers, {"x": (200, 3)}, has_backward=False), cpu(Precision.FP64))
    values = harness.values() | TABLE
    rows, columns = map(softmax, logits(values))
    rows[rows < np.sort(rows)[:, -min(beam, ROWS), None]] = 0
    joint = (rows[..., None] * columns).reshape(200, -1)[:, TABLE["blob fc/5"].astype(int)]
    assert_close(harness.run(values), {"top y": joint.argmax(1), "top p": joint.max(1)}, 1e-9)


def test_the_tallies_hold_the_loss_that_other_places_would_have_saved():
    harness = Harness(named(CASES, "37 classes"), cpu(Precision.FP64))
    first = harness.values() | TABLE
    passes = [first, first | {"input x": first["input x"][::-1]}]
    for values in passes:
        harness.run(values)
    labels = np.tile(LABELS, 2)
    homes = np.divmod(TABLE["blob fc/5"].astype(int), COLUMNS)
    by_row, by_column = (np.concatenate(z) for z in zip(*map(logits, passes), strict=True))
    by_column = by_column[np.arange(labels.size), homes[0][labels.astype(int)]]
    for tally, home, z in zip(harness.graph.layers[-1].tallies, homes, (by_row, by_column), strict=True):
        taken = tally.take(harness.runtime, home)
        assert set(np.flatnonzero(taken.candidates[:, 0] >= 0)) == {0, 3, 20, 36}
        for label in (0, 3, 20, 36):
            own = z[labels == label]
            gains, candidates = (own - own[:, home[label], None]).sum(0), np.argsort(-own[0])[:4]
            np.testing.assert_array_equal(taken.candidates[label], candidates)
            np.testing.assert_allclose(taken.gains[label], [*gains[candidates], gains.mean()], atol=1e-9)
        assert not tally.take(harness.runtime, home).gains.any()


def test_a_table_from_a_damaged_file_is_reported():
    harness = Harness(named(CASES, "37 classes"), cpu())
    with pytest.raises(UserError, match=r"layer 'fc': class .* is outside the table"):
        harness.run(harness.values() | {"blob fc/5": np.full(CLASSES, 42)})


def test_the_table_travels_with_the_weights_and_a_resumed_run_equals_an_unbroken_one(tmp_path):
    head = layer(
        "LightSoftmaxWithLoss",
        "light_softmax_param { num_output: 53 reallocate_interval: 7 }",
        "feature label",
        "loss",
        "fc",
    )
    results = []
    for snapshot in (None, f"{tmp_path}/run_iter_10.solverstate"):
        solver = open_solver(solver_for(head, f'snapshot: 10 snapshot_prefix: "{tmp_path}/run"'), snapshot)
        solver.solve()
        results.append(whole_weights(solver))
        solver.close()
    assert_close(*results, 0)
    earlier, table = (read_weights(tmp_path / f"run_iter_{i}.caffemodel")["fc"][5].read() for i in (10, 20))
    np.testing.assert_array_equal(table, results[0]["fc/5"])
    assert np.unique(table).size == 53 and (table != earlier).any() and (earlier != np.arange(53)).any()
