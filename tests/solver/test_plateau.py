"""The plateau policy: when the rate drops, over a resume, after a failure, and on several ranks."""

import re

import numpy as np
import pytest

from caffepy.schema import pb
from tests.solver.test_failed_steps import IN_ORDER, float_images
from tests.support import cli
from tests.support.cuda import stand_ins
from tests.support.mpi import run_ranks
from tests.support.training import saved_weights, write_job

WINDOWS = [2, 4, 3]
FIELDS = {"lr_policy": "'plateau'", "gamma": 0.5, "plateau_winsize": WINDOWS}
FIELDS |= {"base_lr": 0.004, "average_loss": 3, "max_iter": 30, "precision": "FP64"}


def train(solver, *flags):
    return cli.run("train", "--solver", solver, *(flags or ["--cpu"])).stderr


def drops_in(log):
    return [int(iteration) for iteration in re.findall(r"Plateau Status: Iteration (\d+)", log)]


def drops_for(losses):
    lowest, event, drops = np.inf, 0, []
    for iteration, loss in enumerate(losses):
        if loss < lowest:
            lowest, event = loss, iteration
        if len(drops) < len(WINDOWS) and iteration >= event + WINDOWS[len(drops)]:
            drops.append(event := iteration)
    return drops


@pytest.fixture(scope="module")
def unbroken(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plateau")
    return folder, train(write_job(folder, images, display=1, snapshot=1, **FIELDS))


def test_the_rate_drops_after_each_window_with_no_new_lowest_loss(unbroken):
    _, log = unbroken
    drops = drops_for(map(float, re.findall(r"iters\), loss = (\S+)", log)))
    assert drops_in(log) == drops and len(drops) == 3 and drops[-1] > sum(WINDOWS)
    rates = [float(rate) for rate in re.findall(r", lr = (\S+)", log)]
    assert rates == pytest.approx([0.004 / 2 ** np.searchsorted(drops, step, "right") for step in range(30)])


def test_a_drop_acts_on_the_update_whose_loss_decided_it(unbroken, images, tmp_path):
    folder, log = unbroken
    fields = {"lr_policy": "'multistep'", "plateau_winsize": None, "stepvalue": drops_in(log)}
    train(write_job(tmp_path, images, **FIELDS | fields))
    weights = (saved_weights(each / "run_iter_30.caffemodel") for each in (folder, tmp_path))
    np.testing.assert_allclose(*weights, rtol=0, atol=1e-9)


@pytest.mark.parametrize("after_the_second_drop", [-1, 0, 1])
def test_a_resumed_run_is_the_same(after_the_second_drop, unbroken, images, tmp_path):
    folder, log = unbroken
    state = folder / f"run_iter_{drops_in(log)[1] + after_the_second_drop}.solverstate"
    train(write_job(tmp_path, images, **FIELDS), "--cpu", "--snapshot", state)
    assert np.array_equal(*(saved_weights(each / "run_iter_30.caffemodel") for each in (folder, tmp_path)))


@pytest.mark.slow
def test_two_ranks_decide_as_one(unbroken, images, tmp_path):
    folder, log = unbroken
    first, _ = run_ranks(2, train, write_job(tmp_path, images, batch=4, **FIELDS))
    assert drops_in(first) == drops_in(log)
    weights = (saved_weights(each / "run_iter_30.caffemodel") for each in (folder, tmp_path))
    np.testing.assert_allclose(*weights, rtol=0, atol=1e-9)


@pytest.mark.slow
def test_under_the_cuda_stand_ins(unbroken, images, tmp_path):
    with stand_ins():
        log = train(write_job(tmp_path, images, **FIELDS | {"precision": "FP32"}), "--gpu", "0")
    assert drops_in(log) == drops_in(unbroken[1])


def test_the_loss_of_a_failed_step_does_not_count(tmp_path):
    source = float_images(tmp_path / "lmdb", 150.0, odd_label=99)
    solver = write_job(tmp_path, source, data=IN_ORDER, **FIELDS | {"plateau_winsize": [1] * 9})
    log = cli.run("train", "--cpu", "--solver", solver, status=1).stderr
    state = pb.SolverState.FromString((tmp_path / "run_iter_5.solverstate").read_bytes())
    assert "at iteration 5" in log and state.iter_last_event == 4
    assert state.current_step == len(drops_in(log))


@pytest.mark.parametrize("windows", [None, [4, 0]])
def test_it_needs_windows(windows, images, tmp_path):
    solver = write_job(tmp_path, images, **FIELDS | {"plateau_winsize": windows})
    assert "needs a plateau_winsize above 0" in cli.refused("train", "--cpu", "--solver", solver)
