import os
import re
import signal
import socket
import subprocess
import sys
import time

import pytest

from tests.faults.running import ENDLESS, Running, long_case
from tests.support import mpi
from tests.support.training import BODY, DATA, saved_iterations, write_images, write_job

HOST = socket.gethostname()

FAILING_LAYER = """
import os
import caffe

class Failing(caffe.Layer):
    calls = 0

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.calls += 1
        if self.calls == 8 and os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
            raise ValueError("no more")
"""


@pytest.mark.slow
def test_a_stopped_rank_ends_the_job(images, tmp_path):
    with Running(2, write_job(tmp_path, images, comm_timeout=3, **ENDLESS)) as job:
        job.wait_for("Iteration 100 ")
        job.rank(1).send_signal(signal.SIGSTOP)
        start = time.monotonic()
        assert job.finish() == 1
        print(f"ended {time.monotonic() - start:.1f} s after the stop, with comm_timeout: 3")
    assert f"No heartbeat from rank 1 (on {HOST})" in job.errors
    # The stop lands in a step, or in the display after one.
    assert re.search(r"Waiting in (ReduceBucket|an allgather).*, training at iteration \d{3}", job.errors)


@pytest.mark.slow
def test_an_exception_in_one_ranks_python_layer_ends_the_job(images, tmp_path):
    (tmp_path / "failing.py").write_text(FAILING_LAYER)
    layer = """layer { name: "mine" type: "Python" bottom: "label" top: "mine"
                 python_param { module: "failing" layer: "Failing" } }"""
    solver = write_job(tmp_path, images, body=BODY + layer, snapshot=5)
    with Running(2, solver, env={"PYTHONPATH": f"{tmp_path}{os.pathsep}{mpi.ROOT}"}) as job:
        assert job.finish() == 1
    assert job.errors.count(f"rank 1 (on {HOST}), training at iteration 7") == 1
    assert "no more" in job.errors and "failing.py" in job.errors
    assert saved_iterations(tmp_path) == [5, 7]


def test_a_corrupt_record_on_one_rank_ends_the_job(tmp_path):
    images = write_images(tmp_path / "lmdb", records={93: b"\xff\xff\xff"})
    solver = write_job(tmp_path, images, data=DATA.replace("shuffle: true", ""), snapshot=2)
    with Running(2, solver) as job:
        assert job.finish() == 1
    assert job.errors.count(f"rank 1 (on {HOST}), training at iteration 5") == 1
    assert str(images) in job.errors and "93" in job.errors
    assert saved_iterations(tmp_path) == [2, 4, 5]


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ({"base_lr": 0.5}, "base_lr"),
        pytest.param({"body": BODY.replace("0.2", "0.3")}, "layer 'drop'", marks=pytest.mark.slow),
        pytest.param({"count": 50}, "data of layer 'data'", marks=pytest.mark.slow),
    ],
)
def test_ranks_with_different_inputs_find_out_before_the_first_step(difference, message, tmp_path):
    command = [*mpi.launcher(2)[:1]]
    for rank, fields in enumerate(({}, dict(difference))):
        folder = tmp_path / str(rank)
        folder.mkdir()
        write_images(folder / "lmdb", fields.pop("count", 103))
        write_job(folder, "lmdb", net="'net.prototxt'", snapshot_prefix=f"'{tmp_path}/run'", **fields)
        command += ["-np", "1", "-wdir", folder, sys.executable, "-m", "caffepy", "train", "--cpu"]
        command += ["--solver", "solver.prototxt", ":"]
    done = subprocess.run(command[:-1], env=mpi.environment(), capture_output=True, text=True, timeout=90)
    assert done.returncode == 1
    assert done.stderr.count("differs between rank 0 and rank 1") == 1 and message in done.stderr
    assert "Iteration" not in done.stderr


@long_case
@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_is_reported_and_earlier_snapshots_stay_whole(images, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], check=True)
    try:
        fields = {"snapshot": 3, "snapshot_prefix": f"'{disk}/run'"}
        with Running(2, write_job(tmp_path, images, **fields, **ENDLESS)) as job:
            assert job.finish() == 1
        assert job.errors.count("No space left on device") == 1 and str(disk) in job.errors
        saved = saved_iterations(disk)
        assert len(saved) > 5 and len(list(disk.iterdir())) == 2 * len(saved)

        subprocess.run(["mount", "-o", "remount,size=4m", disk], check=True)
        with Running(
            2, write_job(tmp_path, images, max_iter=saved[-1] + 1, **fields), "--snapshot=auto"
        ) as job:
            assert job.finish() == 0
        assert f"Resuming from {disk}/run_iter_{saved[-1]}.solverstate" in job.log
    finally:
        subprocess.run(["umount", disk], check=True)
