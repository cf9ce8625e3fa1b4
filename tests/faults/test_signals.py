import multiprocessing
import signal

import numpy as np
import pytest

from caffepy.signals import Requests
from tests.faults.running import ENDLESS, Running
from tests.support import cli, mpi
from tests.support.training import saved_iterations, saved_weights, write_job


def test_a_signal_to_one_rank_is_served_by_all_at_one_step(images, tmp_path):
    with Running(2, write_job(tmp_path, images, 4, precision="FP64", **ENDLESS)) as job:
        job.wait_for("Iteration 20 ")
        job.rank(1).send_signal(signal.SIGHUP)
        snapshot = int(job.wait_for(r"run_iter_(\d+).solverstate")[1])
        job.wait_for(f"Iteration {snapshot // 20 * 20 + 20} ")
        job.rank(1).send_signal(signal.SIGUSR1)
        assert job.finish() == 0
    assert "Optimization stopped early." in job.log
    first, last = saved_iterations(tmp_path)
    assert first == snapshot < last

    unbroken = write_job(tmp_path / "unbroken", images, 8, precision="FP64", max_iter=last)
    cli.run("train", "--cpu", "--solver", unbroken)
    name = f"run_iter_{last}.caffemodel"
    np.testing.assert_allclose(
        saved_weights(tmp_path / name), saved_weights(unbroken.parent / name), atol=1e-8
    )


@pytest.mark.parametrize(
    ("ranks", "number"),
    [
        (1, signal.SIGINT),
        pytest.param(2, signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param(2, signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_a_signal_to_the_launcher_leaves_a_snapshot(ranks, number, images, tmp_path):
    with Running(ranks, write_job(tmp_path, images, **ENDLESS)) as job:
        job.wait_for("Iteration 20 ")
        job.process.send_signal(number)
        assert job.finish() == 0
    (iteration,) = saved_iterations(tmp_path)
    assert iteration >= 20


def test_the_effects_of_signals_can_be_swapped(images, tmp_path):
    flags = ("-sigint_effect", "snapshot", "-sighup_effect", "stop")
    with Running(1, write_job(tmp_path, images, **ENDLESS), *flags) as job:
        job.wait_for("Iteration 20 ")
        job.process.send_signal(signal.SIGINT)
        snapshot = int(job.wait_for(r"run_iter_(\d+).solverstate")[1])
        job.wait_for(f"Iteration {snapshot // 20 * 20 + 20} ")
        job.process.send_signal(signal.SIGHUP)
        assert job.finish() == 0
    assert len(saved_iterations(tmp_path)) == 2


def test_a_stop_does_not_wait_for_a_long_test(images, tmp_path):
    with Running(
        1, write_job(tmp_path, images, test_iter=10**9, test_interval=5, test_initialization="false")
    ) as job:
        job.wait_for("Testing net")
        job.process.send_signal(signal.SIGTERM)
        assert job.finish() == 0
    assert "Test interrupted." in job.log
    assert saved_iterations(tmp_path) == [5]


# What `--gpu 0,1` does.
AS_TWO_RANKS = "import sys; from caffepy.comm.launcher import relaunch; relaunch(2, sys.argv[1:])"


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [[], pytest.param(["-c", AS_TWO_RANKS], marks=mpi.needs_mpi)])
def test_ctrl_c_leaves_a_snapshot_when_it_has_ended_the_logs_reader(launcher, images, tmp_path):
    if launcher and mpi.IS_OPEN_MPI:
        pytest.skip("Open MPI's launcher kills its ranks on Ctrl-C")
    solver = write_job(tmp_path, images, **ENDLESS)
    with mpi.start(1, *launcher, "-m", "caffepy", "train", "--cpu", "--solver", solver) as job:
        next(line for line in job.stderr if "lr = " in line)
        job.stdout.close()
        job.stderr.close()
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 0
    assert len(saved_iterations(tmp_path)) == 1


@pytest.mark.slow
def test_a_run_ends_although_nobody_reads_its_log(images, tmp_path):
    solver = write_job(tmp_path, images, max_iter=1000, display=1)
    with mpi.start(1, "-m", "caffepy", "train", "--cpu", "--solver", solver) as job:
        assert job.wait(90) == 0
        assert "Iteration 999" not in job.stderr.read()
    assert saved_iterations(tmp_path) == [1000]


SIGNAL_WHILE_LOADING = """
import os, signal, sys
from caffepy.cli.main import main

def signal_once(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        os.kill(os.getpid(), signal.SIGUSR1)

sys.addaudithook(signal_once)
sys.exit(main())
"""


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_signal_counts_before_the_libraries_are_loaded(ranks, images, tmp_path):
    solver = write_job(tmp_path, images, **ENDLESS)
    done = mpi.run_python(ranks, "-c", SIGNAL_WHILE_LOADING, "train", "--cpu", "--solver", solver)
    assert done.returncode == 0 and done.stderr.count("Optimization stopped early.") == 1


def test_a_worker_that_a_layer_has_forked_can_still_be_ended():
    with Requests().from_signals():
        worker = multiprocessing.get_context("fork").Process(target=end_self)
        worker.start()
        worker.join()
    assert worker.exitcode == -signal.SIGTERM


def end_self():
    signal.raise_signal(signal.SIGTERM)


def test_a_command_that_is_terminated_leaves_no_draft(images, tmp_path, monkeypatch):
    monkeypatch.setattr("caffepy.data.convert.publish", lambda draft, target: end_self())
    cli.run("convert_dataset", images, tmp_path / "copy.h5", "--backend=hdf5", status=128 + signal.SIGTERM)
    assert not list(tmp_path.iterdir())
