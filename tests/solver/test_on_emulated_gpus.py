"""The loop on the CUDA device, over stand-ins for NVIDIA's libraries. No GPU is used."""

import json
import re

import pytest

from tests.solver.test_failed_steps import overflowing_job
from tests.support import cli, cuda
from tests.support.training import saved_iterations, write_job

pytestmark = pytest.mark.slow


def on_two_gpus(*words, status=0):
    return cli.spawn(*words, "--gpu", "0,1", status=status, env=cuda.environment(), timeout=300).stderr


def values(log):
    return [float(value) for value in re.findall(r"(?:loss|accuracy) = (\S+)", log)]


def test_two_gpus_started_without_mpirun_log_what_one_cpu_does(images, tmp_path):
    fields = {"precision": "FP32", "max_iter": 4, "display": 2, "average_loss": 2}
    fields |= {"test_iter": 0, "test_interval": 4, "test_initialization": "false"}
    expected = cli.run("train", "--cpu", "--solver", write_job(tmp_path, images, 8, **fields)).stderr
    log = on_two_gpus("train", "--solver", write_job(tmp_path, images, 4, **fields))
    assert "the first of 2 ranks" in log and "Using CPU" not in log
    assert len(values(log)) == 7 and values(log) == pytest.approx(values(expected), rel=1e-3)


def test_a_failure_that_is_seen_late_is_still_traced(tmp_path):
    solver = overflowing_job(tmp_path, 4, snapshot=4)
    log = on_two_gpus("train", "--solver", solver, status=1)
    assert log.count("at iteration 5") == 1 and "the output of layer 'gain'" in log
    assert saved_iterations(tmp_path) == [4, 5]


def test_steps_are_timed(images, tmp_path):
    trace = tmp_path / "trace.json"
    on_two_gpus("time", "--solver", write_job(tmp_path, images, 4), "--iterations", 1, "--trace", trace)
    kinds = {(event["pid"], event["cat"]) for event in json.loads(trace.read_text())["traceEvents"]}
    assert kinds >= {(rank, kind) for rank in (0, 1) for kind in ("forward", "backward", "wait", "transfer")}
