import signal

import numpy as np
import pytest

from tests.faults.running import ENDLESS, Running
from tests.support import cli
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
