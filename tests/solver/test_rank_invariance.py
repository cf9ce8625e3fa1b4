"""The same global batch gives the same weights and the same log, however it is divided among ranks."""

import re

import numpy as np
import pytest

from tests.support import cli
from tests.support.mpi import run_ranks
from tests.support.training import messages, saved_weights, write_job

GLOBAL_BATCH = 64
COMMON = {"precision": "FP64", "weight_decay": 0.001, "display": 5, "test_interval": 10, "test_iter": 0}
VARIANTS = {
    "buckets": {"comm_batch_size": 0.0005},
    "layer_wise": {"comm_mode": "LAYER_WISE", "comm_backend": "MPI", "type": "'Adam'", "base_lr": 0.002},
    "accumulated": {"iter_size": 2, "clip_gradients": 0.5, "average_loss": 3, "test_iter": 3},
}


def write_variants(folder, images, ranks):
    batch = GLOBAL_BATCH // ranks
    return [write_job(folder / name, images, batch, **COMMON | fields) for name, fields in VARIANTS.items()]


def train_all(solvers, *flags):
    return [cli.run("train", "--cpu", "--solver", solver, *flags).stderr for solver in solvers]


def logged_values(log):
    return [
        float(value) for line in messages(log) for value in re.findall(r"(?:loss|accuracy) = (\S+)", line)
    ]


@pytest.fixture(scope="module")
def alone(tmp_path_factory, images):
    solvers = write_variants(tmp_path_factory.mktemp("alone"), images, 1)
    logs = train_all(solvers)
    return [saved_weights(solver.parent / "run_iter_20.caffemodel") for solver in solvers], logs


@pytest.mark.parametrize(
    "nodes",
    [
        (2, 2),
        pytest.param((2,), marks=pytest.mark.slow),
        pytest.param((4,), marks=pytest.mark.slow),
        pytest.param((3, 1), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_weights_and_log_do_not_depend_on_the_ranks(nodes, alone, images, tmp_path):
    solvers = write_variants(tmp_path, images, sum(nodes))
    logs, *other_ranks = run_ranks(nodes, train_all, solvers)
    for solver, log, expected_weights, expected_log in zip(solvers, logs, *alone, strict=True):
        weights = saved_weights(solver.parent / "run_iter_20.caffemodel")
        np.testing.assert_allclose(weights, expected_weights, rtol=0, atol=1e-9)
        assert len(logged_values(log)) == 15
        assert logged_values(log) == pytest.approx(logged_values(expected_log), rel=2e-5)
    assert not any(log for logs in other_ranks for log in logs)


def test_the_comparison_notices_another_seed(alone, images, tmp_path):
    train_all([write_job(tmp_path, images, GLOBAL_BATCH, **COMMON, random_seed=8)])
    assert np.abs(saved_weights(tmp_path / "run_iter_20.caffemodel") - alone[0][0]).max() > 0.01


def test_a_run_resumes_on_another_number_of_ranks(alone, images, tmp_path):
    train_all([write_job(tmp_path, images, GLOBAL_BATCH, **COMMON, max_iter=7)])
    run_ranks(2, train_all, [write_job(tmp_path, images, GLOBAL_BATCH // 2, **COMMON)], "--snapshot", "auto")
    weights = saved_weights(tmp_path / "run_iter_20.caffemodel")
    np.testing.assert_allclose(weights, alone[0][0], rtol=0, atol=1e-9)
