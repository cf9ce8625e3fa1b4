import json
import re

import numpy as np
import pytest

import caffepy
from caffepy import comm
from caffepy.solver import averages
from caffepy.weights import read_weights
from tests.solver.test_failed_steps import overflowing_job
from tests.solver.test_last_good_step import SHARDED
from tests.solver.test_resume import WITH_BATCH_NORM
from tests.support import cuda
from tests.support.cli import refused, run, spawn
from tests.support.mpi import run_ranks
from tests.support.training import messages, saved_weights, write_job

FIELDS = {"ema_decay": 0.75, "max_iter": 4, "snapshot": 1, "test_iter": 0, "test_interval": 2}


def job(folder, images, batch=8, body=WITH_BATCH_NORM, **fields):
    return write_job(folder, images, batch, body, **FIELDS | fields)


def train(solver, *flags, status=0):
    return run("train", "--cpu", "--solver", solver, *flags, status=status).stderr


def saved(folder, name):
    return saved_weights(folder / f"run_iter_{name}.caffemodel")


def stored_values(path):
    return [blob.read().tolist() for layer in read_weights(path).values() for blob in layer]


def last_loss(log):
    return float(re.findall(r"\bloss = (\S+) \(", log)[-1])


@pytest.mark.parametrize("precision", ["FP32", "BF16"])
def test_averages_follow_the_formula_and_are_tested(precision, images, tmp_path, monkeypatch):
    monkeypatch.setattr(averages, "_PIECE", 50)
    solver = job(tmp_path, images, precision=precision)
    caffepy.get_solver(solver).snapshot()
    log = train(solver)
    assert [line for line in messages(log, "W") if "held out" not in line] == []
    expected = saved(tmp_path, 0)
    for iteration in range(5):
        expected = 0.75 * expected + 0.25 * saved(tmp_path, iteration)
        np.testing.assert_allclose(saved(tmp_path, f"{iteration}_ema"), expected, rtol=1e-5, atol=1e-7)

    plain = train(job(tmp_path / "plain", images, precision=precision, ema_decay=None))
    np.testing.assert_array_equal(saved(tmp_path / "plain", 4), saved(tmp_path, 4))
    of_the_file = train(solver, "--weights", tmp_path / "run_iter_4_ema.caffemodel", "--set", "max_iter=0")
    assert last_loss(log) == last_loss(of_the_file) != last_loss(plain)


def test_they_start_from_the_weights_that_a_script_gives(images, tmp_path):
    solver = caffepy.get_solver(job(tmp_path, images, base_lr=0))
    solver.snapshot()
    solver.net.params["fc"][1].data[...] = 5
    solver.step(1)
    assert saved(tmp_path, "1_ema")[-5:].tolist() == [5] * 5


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_resume_is_exact_and_old_averages_are_pruned(form, images, tmp_path):
    logs = {}
    for name, stops in {"unbroken": [4], "broken": [3, 4]}.items():
        solver = job(tmp_path / name, images, snapshot_keep=1, snapshot_format=form)
        for stop in stops:
            logs[name] = train(solver, "--snapshot", "auto", "--set", f"max_iter={stop}")
    (unbroken,), (broken,) = (list((tmp_path / name).glob("*_ema.*")) for name in logs)
    assert last_loss(logs["broken"]) == last_loss(logs["unbroken"])
    assert stored_values(broken) == stored_values(unbroken)


def test_a_failed_step_is_not_averaged(tmp_path):
    log = train(overflowing_job(tmp_path, 8, snapshot=4), "--set", "ema_decay=0.75", status=1)
    assert "at iteration 5" in log
    expected = 0.75 * saved(tmp_path, "4_ema") + 0.25 * saved(tmp_path, 5)
    np.testing.assert_allclose(saved(tmp_path, "5_ema"), expected, rtol=1e-5, atol=1e-7)


def train_with_a_break(solver):
    train(solver, "--set", "max_iter=3")
    comm.world().barrier()
    return train(solver, "--snapshot", "auto")


@pytest.mark.slow
def test_two_ranks_with_a_sharded_head_keep_what_one_does(images, tmp_path):
    body = SHARDED.replace('type: "BatchNorm"', 'type: "BatchNorm" batch_norm_param { sync: true }')
    fields = {"precision": "FP64", "max_iter": None, "max_epochs": 0.3, "snapshot_best": "'test/loss'"}
    alone = train(job(tmp_path / "one", images, 8, body, **fields))
    together = run_ranks(2, train_with_a_break, job(tmp_path / "two", images, 4, body, **fields))[0]
    assert last_loss(together) == pytest.approx(last_loss(alone), rel=1e-5)
    one, two = (sorted((tmp_path / name).glob("*.caffemodel")) for name in ("one", "two"))
    assert [path.name for path in one] == [path.name for path in two] and len(one) == 10
    for first, second in zip(one, two, strict=True):
        np.testing.assert_allclose(saved_weights(first), saved_weights(second), rtol=0, atol=1e-9)


@pytest.mark.slow
def test_an_emulated_gpu_keeps_what_the_cpu_does(images, tmp_path):
    fields = {"precision": "FP32", "max_iter": 2}
    on_cpu = train(job(tmp_path / "cpu", images, **fields))
    solver = job(tmp_path / "gpu", images, **fields)
    on_gpu = spawn("train", "--gpu", 0, "--solver", solver, env=cuda.environment(), timeout=300).stderr
    assert last_loss(on_gpu) == pytest.approx(last_loss(on_cpu), rel=1e-3)
    np.testing.assert_allclose(*(saved(tmp_path / name, "2_ema") for name in ("cpu", "gpu")), atol=1e-4)


def test_the_dry_run_counts_them(images, tmp_path):
    plan = ("dry-run", "--cpu", "--json", "--solver", job(tmp_path, images))
    with_them, without = (json.loads(run(*plan, "--set", f"ema_decay={d}").stdout) for d in (0.9, 0))
    weights = 4 * (112 + 9 + 4 + 185)  # bytes of conv, bn, relu and fc
    for key in ("snapshot_bytes", "solver_state"):
        assert with_them[key] - without[key] == weights
    assert "below 1" in refused(*plan, "--set", "ema_decay=1")
