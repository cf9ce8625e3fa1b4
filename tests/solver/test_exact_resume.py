"""A run that is stopped and resumed equals an unbroken one, bit for bit and line for line."""

import re

import numpy as np
import pytest

from tests.support import cli
from tests.support.mpi import run_ranks
from tests.support.training import BODY, DATA, messages, saved_weights, write_job

NORMALISED = BODY.replace(
    'layer { name: "relu"',
    'layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }\nlayer { name: "relu"',
)
COMMON = {"display": 1, "average_loss": 4, "test_interval": 3, "test_iter": 2, "snapshot": 7, "iter_size": 2}
COMMON |= {"lr_policy": "'multistep'", "gamma": 0.5, "stepvalue": [5, 6, 12], "warmup_iter": 9}


def results_from(log, iteration):
    lines = [re.sub(r"\(\S+ iter/s.*\)", "", line) for line in messages(log) if " = " in line]
    return lines[next(i for i, line in enumerate(lines) if line.startswith(f"Iteration {iteration} ")) :]


def run_twice(folder, solver):
    """The log and weights of a whole run, and of one that takes over from its first snapshot."""
    runs = []
    for flags in ([], ["--snapshot", folder / "run_iter_7.solverstate"]):
        log = cli.run("train", "--cpu", "--solver", solver, *flags).stderr
        runs.append((log, saved_weights(folder / "run_iter_20.caffemodel")))
    return runs


def assert_equal_runs(unbroken, resumed):
    assert "Iteration 0" not in resumed[0]
    assert results_from(resumed[0], 7) == results_from(unbroken[0], 7)
    np.testing.assert_array_equal(resumed[1], unbroken[1])


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW"])
def test_every_solver_with_a_drawn_seed(kind, images, tmp_path):
    fields = {
        "type": f"'{kind}'",
        "momentum": 0 if kind in ("AdaGrad", "RMSProp") else 0.9,
        "random_seed": None,
    }
    assert_equal_runs(*run_twice(tmp_path, write_job(tmp_path, images, body=NORMALISED, **COMMON, **fields)))


@pytest.mark.parametrize("backend", ["webdataset", "recordio", "mxrecord", "hdf5"])
def test_every_source(backend, images, tmp_path):
    cli.run("convert_dataset", images, tmp_path / "shards", "--backend", backend, "--shard-size", 30)
    solver = write_job(tmp_path, tmp_path / "shards", data=DATA.replace("backend: LMDB", ""), **COMMON)
    assert_equal_runs(*run_twice(tmp_path, solver))


def test_several_ranks_that_normalise_apart(images, tmp_path):
    solver = write_job(tmp_path, images, body=NORMALISED, **COMMON)
    assert_equal_runs(*run_ranks(2, run_twice, tmp_path, solver)[0])


def test_auto_starts_from_the_weights_and_later_resumes(images, tmp_path):
    cli.run("train", "--cpu", "--solver", write_job(tmp_path / "first", images, max_iter=1))
    flags = ("--snapshot", "auto", "--weights", tmp_path / "first" / "run_iter_1.caffemodel")
    fresh, resumed, finished = (
        cli.run("train", "--cpu", "--solver", write_job(tmp_path, images, max_iter=end), *flags).stderr
        for end in (2, 4, 4)
    )
    assert "Loaded from" in fresh and "Resuming" not in fresh
    assert "Loaded from" not in resumed and "run_iter_2.solverstate" in resumed
    assert "Snapshotting" not in finished and "Optimization Done." in finished
