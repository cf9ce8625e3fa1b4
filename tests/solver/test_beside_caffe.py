"""The solvers and the log, compared with a real BVLC Caffe."""

import re
import subprocess

import numpy as np
import pytest

from caffepy.schema import pb
from tests.support import cli
from tests.support.paths import BVLC_CAFFE, needs_caffe
from tests.support.training import messages, saved_weights, values_of, write_images, write_job

pytestmark = needs_caffe

STEPS = 20
BATCH = 8
# One batch is the whole data set, since Caffe reads from the first record again after a restart.
DATA = """
layer {{ name: "data" type: "Data" top: "data" top: "label"
  transform_param {{ scale: 0.0078125 mean_value: 128 }}
  data_param {{ source: "{source}" backend: LMDB batch_size: {batch} }} }}
"""
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  param { lr_mult: 1 } param { lr_mult: 2 decay_mult: 0 }
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "relu" type: "PReLU" bottom: "conv" top: "conv" param { lr_mult: 0 decay_mult: 0 } }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy" top: "recall" }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" loss_weight: 0.5 }
"""
SOLVERS = {
    "SGD": {"lr_policy": "'multistep'", "gamma": 0.5, "stepvalue": [5, 12], "clip_gradients": 0.4},
    "Nesterov": {"lr_policy": "'inv'", "gamma": 0.1, "power": 0.75, "iter_size": 2},
    "AdaGrad": {"momentum": None, "lr_policy": "'step'", "gamma": 0.5, "stepsize": 7},
    "RMSProp": {"momentum": None, "base_lr": 0.002, "rms_decay": 0.95, "regularization_type": "'L1'"},
    "AdaDelta": {"base_lr": 1, "momentum": 0.95, "delta": 1e-6, "lr_policy": "'exp'", "gamma": 0.97},
    "Adam": {"base_lr": 0.003, "lr_policy": "'sigmoid'", "gamma": 0.2, "stepsize": 3},
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images") / "lmdb", count=BATCH)


def caffe(*words):
    done = subprocess.run([BVLC_CAFFE / "bin" / "caffe", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def history(path):
    return np.concatenate([values_of(blob) for blob in pb.SolverState.FromString(path.read_bytes()).history])


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", SOLVERS)
def test_each_step_from_caffes_state_is_caffes_step(kind, images, tmp_path):
    fields = {"type": f"'{kind}'", "weight_decay": 0.01, "snapshot": 1, **SOLVERS[kind]}

    def job(name, max_iter):
        return write_job(tmp_path / name, images, BATCH, BODY, DATA, max_iter=max_iter, **fields)

    def saved(name, step, suffix="caffemodel"):
        return tmp_path / name / f"run_iter_{step}.{suffix}"

    caffe("train", "-solver", job("caffe", STEPS + 1))
    errors = []
    for step in range(1, STEPS + 1):
        state = saved("caffe", step, "solverstate")
        cli.run("train", "--cpu", "--solver", job("ours", step + 1), "--snapshot", state)
        before = saved_weights(saved("caffe", step))
        ours, theirs = (saved_weights(saved(name, step + 1)) - before for name in ("ours", "caffe"))
        errors.append(relative_error(ours, theirs))
        ours, theirs = (history(saved(name, step + 1, "solverstate")) for name in ("ours", "caffe"))
        assert relative_error(ours, theirs) < 1e-3
    print(f"{kind}: median relative error {np.median(errors):.1e}, largest {max(errors):.1e}")
    assert np.median(errors) < 1e-4

    caffe("train", "-solver", job("back", STEPS + 1), "-snapshot", saved("ours", STEPS, "solverstate"))
    back, theirs = (saved_weights(saved(name, STEPS + 1)) - before for name in ("back", "caffe"))
    assert relative_error(back, theirs) < 1e-3


NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?")
PARSED = (
    "Solving",
    "Learning Rate",
    "Iteration",
    "Test ",
    "    T",
    "Snapshotting",
    "Optimization",
    "MultiStep",
)


def assert_same_lines(ours, theirs):
    assert [NUMBER.sub("#", line) for line in ours] == [NUMBER.sub("#", line) for line in theirs]
    ours, theirs = ([float(n) for line in lines for n in NUMBER.findall(line)] for lines in (ours, theirs))
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.fixture
def weights(images, tmp_path):
    caffe("train", "-solver", write_job(tmp_path, images, BATCH, BODY, DATA, max_iter=1))
    return (tmp_path / "run_iter_1.caffemodel").rename(tmp_path / "start.caffemodel")


def test_the_training_log_is_caffes(weights, tmp_path):
    fields = {"display": 2, "max_iter": 6, "average_loss": 3, "iter_size": 2, "snapshot": 4}
    fields |= {"test_iter": 2, "test_interval": 3, "test_compute_loss": "true"}
    fields |= {"lr_policy": "'multistep'", "gamma": 0.001, "stepvalue": 4}
    solver = write_job(tmp_path, write_images(tmp_path / "more", count=37), BATCH, BODY, DATA, **fields)
    words = ("train", "-solver", solver, "-weights", weights)
    ours, theirs = (
        [
            re.sub(r"\(\S+ iter/s, \S+s/", "(x iter/s, ys/", line)
            for line in messages(log)
            if line.startswith(PARSED)
        ]
        for log in (cli.run(*words, "--cpu").stderr, caffe(*words))
    )
    assert len(theirs) > 60
    assert_same_lines(ours, theirs)


def test_the_log_of_the_test_command_is_caffes(weights, tmp_path):
    words = ("test", "-model", tmp_path / "net.prototxt", "-weights", weights, "-iterations", "2")
    starts = ("Running", "Batch", "Loss", "accuracy", "loss", "recall")
    logs = cli.run(*words, "--cpu").stderr, caffe(*words)
    ours, theirs = (
        [line for line in messages(log) if line.startswith(starts) and ("=" in line or line[0].isupper())]
        for log in logs
    )
    assert len(theirs) == 23
    assert_same_lines(ours, theirs)


def test_debug_info_has_caffes_lines(weights, images, tmp_path):
    body = "\n".join(line for line in BODY.splitlines() if "Accuracy" not in line)
    fields = {"debug_info": "true", "display": 2, "max_iter": 1, "snapshot_after_train": "false"}
    words = (
        "train",
        "-solver",
        write_job(tmp_path, images, BATCH, body, DATA, **fields),
        "-weights",
        weights,
    )
    ours, theirs = (
        [line for line in messages(log) if line.startswith("    [")]
        for log in (cli.run(*words, "--cpu").stderr, caffe(*words))
    )
    assert len(theirs) > 20
    assert_same_lines(ours, theirs)
