import time

import numpy as np
import pytest

from tests.faults.running import ENDLESS, Running, long_case
from tests.support import cli, network
from tests.support.training import saved_weights, write_job

pytestmark = [long_case, pytest.mark.skipif(not network.AVAILABLE, reason="needs root, iproute2 and MPICH")]


@pytest.fixture
def link():
    with network.two_nodes() as link:
        yield link
        assert not link.processes()


@pytest.mark.parametrize("ranks", [(2, 2), (3, 1)], ids=str)
def test_two_nodes_over_tcp_give_the_weights_of_one_rank(ranks, link, images, tmp_path):
    steps = 200
    fields = {"precision": "FP64", "max_iter": steps}
    cli.run("train", "--cpu", "--solver", write_job(tmp_path / "one", images, 64, **fields))
    with Running(link.launcher(ranks), write_job(tmp_path / "two", images, 16, **fields)) as job:
        assert job.finish() == 0, job.log
    one, two = (saved_weights(tmp_path / name / f"run_iter_{steps}.caffemodel") for name in ("one", "two"))
    print(f"{link.bytes_sent():,} bytes sent; weights differ by {np.abs(one - two).max():.1e} at most")
    np.testing.assert_allclose(two, one, rtol=0, atol=1e-9)
    assert link.bytes_sent() > steps * one.nbytes


def test_a_cut_link_ends_the_job_on_both_sides(link, images, tmp_path):
    with Running(link.launcher((2, 2)), write_job(tmp_path, images, comm_timeout=20, **ENDLESS)) as job:
        job.wait_for("Iteration 100 ")
        link.cut()
        start = time.monotonic()
        assert job.finish(timeout=20) != 0
        print(f"ended {time.monotonic() - start:.1f} s after the cut, with comm_timeout: 20")
    assert "No heartbeat from ranks 2, 3" in job.errors and "Waiting in ReduceBucket" in job.errors
