import numpy as np
import pytest

import caffepy
from caffepy.schema import read_solver
from caffepy.weights import read_weights
from tests.solver.test_resume import WITH_BATCH_NORM
from tests.support.cli import refused, run
from tests.support.training import messages, saved_weights, write_job

DUMMY = """layer {{ name: "data" type: "DummyData" top: "data" top: "label"
  dummy_data_param {{ shape {{ dim: [8, 3, 8, 8] }} shape {{ dim: 8 }} }} }}"""


def train(solver, *flags):
    return run("train", "--cpu", "--solver", solver, *flags).stderr


def dry_run(solver, *flags):
    return run("dry-run", "--cpu", "--solver", solver, *flags).stderr


def in_epochs(folder, source, **fields):
    usual = {"max_iter": None, "max_epochs": 1.5, "warmup_epochs": 0.25, "warmup_start_lr": 0.001}
    return write_job(folder, source, **usual | {"iter_size": 2} | fields)


def test_epochs_train_as_their_iterations_do(images, tmp_path):
    steps = {"lr_policy": "'multistep'", "gamma": 0.5}
    solver = in_epochs(tmp_path / "epochs", images, stepepoch=[0.5, 1], **steps)
    assert not messages(train(solver), "W")
    # An epoch is 103 / 16 iterations.
    fields = {"max_iter": 10, "warmup_iter": 2, "warmup_start_lr": 0.001, "stepvalue": [4, 7], "iter_size": 2}
    train(write_job(tmp_path / "iterations", images, **fields, **steps))
    ends = [saved_weights(tmp_path / name / "run_iter_10.caffemodel") for name in ("epochs", "iterations")]
    np.testing.assert_array_equal(*ends)

    assert caffepy.get_solver(solver).param.max_iter == 10
    assert "max_epochs gives max_iter: 3" in dry_run(solver, "--ranks", 4, "--device-memory", "150M")
    assert not read_solver(solver, ["max_iter=2"]).HasField("max_epochs")


@pytest.mark.parametrize(
    "fields",
    [{"lr_policy": "'poly'", "power": 2}, {"lr_policy": "'multistep'", "gamma": 0.1, "stepepoch": 1}],
)
def test_a_dry_run_without_the_data_finds_no_fault_with_epochs(fields, tmp_path):
    solver = in_epochs(tmp_path, tmp_path / "absent", **fields)
    assert not messages(dry_run(solver, "--input-shape", "3,10,10"), "W")


def test_a_finding_names_the_field_that_was_written(images, tmp_path):
    (warning,) = messages(dry_run(in_epochs(tmp_path, images, warmup_epochs=2)), "W")
    assert warning.endswith("lower warmup_epochs.")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"max_iter": 3}, "both are given"),
        ({"max_epochs": "nan"}, "max_epochs must be finite"),
        ({"stepepoch": -1}, "stepepoch must be finite"),
        ({"max_epochs": 1e308}, "more than 2,147,483,647 iterations"),
        ({"data": DUMMY}, "can be counted; give max_iter"),
        ({"freeze": "'cnov'"}, "freeze 'cnov' matches no layer with weights. Did you mean 'conv'"),
    ],
)
def test_refusals(fields, problem, images, tmp_path):
    solver = in_epochs(tmp_path, images, **fields)
    message = refused("dry-run", "--cpu", "--solver", solver)
    assert message.startswith(f"{solver}:") and problem in message


def test_frozen_layers_keep_their_weights_and_statistics(images, tmp_path):
    solver = write_job(tmp_path, images, body=WITH_BATCH_NORM, max_iter=3, weight_decay=0.1)
    train(solver)
    start = tmp_path / "run_iter_3.caffemodel"
    start.with_suffix(".solverstate").unlink()
    settings = ["max_iter=4", "freeze=['con?','b*']", "bn.batch_norm_param.moving_average_fraction=0.9"]
    log = train(solver, "--weights", start, *(f"--set={each}" for each in settings))
    assert not messages(log, "W")
    before, after = read_weights(start), read_weights(tmp_path / "run_iter_4.caffemodel")
    unchanged = {
        name
        for name in before
        if all(np.array_equal(a.read(), b.read()) for a, b in zip(before[name], after[name], strict=True))
    }
    assert unchanged == {"conv", "bn"}
