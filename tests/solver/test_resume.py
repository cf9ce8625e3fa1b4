"""Stopping and resuming through `caffepy train`."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from caffepy.layer_types import Layer, registry
from caffepy.program import Role, Tensor, dtypes
from caffepy.schema import pb
from caffepy.weights import read_state, read_weights, stored
from tests.support import cli
from tests.support.cuda.fixtures import anywhere, needs_wheels  # noqa: F401
from tests.support.paths import BVLC_CAFFE, ROOT, needs_caffe
from tests.support.training import BODY, DATA, messages, saved_iterations, write_images, write_job

LAYERS = ("conv", "bn", "relu", "fc")
WITH_BATCH_NORM = BODY.replace(
    'layer { name: "relu"',
    'layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }\nlayer { name: "relu"',
)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images") / "lmdb")


def train(solver, *flags):
    return messages(cli.run("train", "--cpu", "--solver", solver, *flags).stderr)


def values(folder, iteration, suffix=""):
    """All the weights and history of a snapshot."""
    layers = read_weights(folder / f"run_iter_{iteration}.caffemodel{suffix}")
    history = read_state(folder / f"run_iter_{iteration}.solverstate{suffix}").history
    blobs = [*(blob for name in LAYERS if name in layers for blob in layers[name]), *history]
    return np.concatenate([blob.read().ravel() for blob in blobs])


@pytest.mark.parametrize(
    "fields",
    [
        {"lr_policy": "'multistep'", "gamma": 0.5, "stepvalue": [3, 15], "iter_size": 2},
        {"type": "'Nesterov'", "snapshot_format": "HDF5"},
        {"type": "'AdaGrad'", "momentum": None, "snapshot_diff": "true"},
        {"type": "'RMSProp'", "momentum": None, "snapshot_diff": "true", "snapshot_format": "HDF5"},
        {"type": "'AdaDelta'", "precision": "FP64"},
        {"type": "'Adam'", "precision": "BF16"},
        {"type": "'AdamW'", "weight_decay": 0.1},
    ],
    ids=lambda fields: fields.get("type", "SGD").strip("'"),
)
def test_a_resumed_run_is_the_unbroken_one_even_without_a_seed(images, tmp_path, fields):
    fields = {"random_seed": None, "snapshot": 7, "test_iter": 2, "test_interval": 5, **fields}
    fields |= {"display": 2, "average_loss": 9 if "type" in fields else 4}
    suffix = ".h5" * ("snapshot_format" in fields)
    unbroken, resumed = tmp_path / "unbroken", tmp_path / "resumed"
    whole_log = train(write_job(unbroken, images, body=WITH_BATCH_NORM, **fields))
    solver = write_job(resumed, images, body=WITH_BATCH_NORM, **fields)
    for path in unbroken.glob("run_iter_7.*"):
        shutil.move(path, resumed)
    log = train(solver, "--snapshot", "auto")

    np.testing.assert_array_equal(values(resumed, 20, suffix), values(unbroken, 20, suffix), strict=True)
    whole_scores, scores = (
        re.findall(r"(?:loss|accuracy) = \S+", " ".join(lines)) for lines in (whole_log, log)
    )
    assert len(scores) == 19 and scores == whole_scores[-19:]


@needs_wheels
@pytest.mark.usefixtures("anywhere")
def test_a_gpu_resumes_exactly_and_the_cpu_can_take_over(images, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "CHUNK_VALUES", 40)
    fields = {"max_iter": 3, "snapshot": 2, "deterministic": "true", "precision": "FP32"}
    state, ends = tmp_path / "0" / "run_iter_2.solverstate", []
    for run, flags in enumerate(
        [("--gpu=0",), ("--gpu=0", "--snapshot", state), ("--cpu", "--snapshot", state)]
    ):
        cli.run("train", "--solver", write_job(tmp_path / str(run), images, **fields), *flags)
        ends.append(values(tmp_path / str(run), 3))
    np.testing.assert_array_equal(ends[1], ends[0])
    np.testing.assert_allclose(ends[2], ends[0], atol=1e-5)


class StepCounter(Layer):
    top_count = 0

    def setup(self, bottoms):
        self.state["steps"] = Tensor.allocate("steps", (2,), dtypes.INT64, Role.SOLVER_STATE)
        return []

    def forward(self, t, bottoms):
        return []

    def after_step(self, runtime, iteration):
        runtime.memory.write(
            self.state["steps"], np.add(runtime.memory.read(self.state["steps"]), [1, 2**55 + 1])
        )


def test_layer_state_carries_on(images, tmp_path, monkeypatch):
    monkeypatch.setitem(registry._classes, "StepCounter", StepCounter)
    body = BODY + 'layer { name: "count" type: "StepCounter" bottom: "label" }'
    for max_iter in (2, 5):
        train(write_job(tmp_path, images, body=body, max_iter=max_iter), "--snapshot", "auto")
    data, counter = read_state(tmp_path / "run_iter_5.solverstate").header.run.layer
    assert data.position == 5 * 8
    assert np.frombuffer(counter.array[0].values, np.int64).tolist() == [5, 5 * (2**55 + 1)]


def test_auto_starts_afresh_then_falls_back_past_damage(images, tmp_path):
    solver = write_job(tmp_path, images, snapshot=5, snapshot_keep=3)
    assert any("starting afresh" in line for line in train(solver, "--snapshot", "auto"))
    assert saved_iterations(tmp_path) == [10, 15, 20]
    expected, newest = values(tmp_path, 20), tmp_path / "run_iter_20.caffemodel"
    newest.write_bytes(newest.read_bytes().replace(expected[:1].tobytes(), bytes(4)))

    message = cli.refused(
        "train", "--cpu", "--solver", solver, "--snapshot", newest.with_suffix(".solverstate")
    )
    assert message.startswith(f"{newest}: was damaged")
    assert f"Resuming from {tmp_path}/run_iter_15.solverstate" in train(solver, "--snapshot", "auto")
    np.testing.assert_array_equal(values(tmp_path, 20), expected)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"type": "'AdaGrad'", "momentum": None}, "saved by the SGD solver, but this one is AdaGrad"),
        ({"body": WITH_BATCH_NORM}, "has 5 history blobs, but SGD needs 8"),
        ({"body": BODY.replace("num_output: 5", "num_output: 6")}, "has shape (5, 36) for fc/0"),
        ({"body": BODY.replace('name: "fc"', 'name: "fc2"')}, "has no weights for 'fc2'"),
    ],
)
def test_another_net_or_solver_type_cannot_resume(images, tmp_path, change, message):
    train(write_job(tmp_path, images, max_iter=1))
    solver = write_job(tmp_path, images, **change)
    assert message in cli.refused("train", "--cpu", "--solver", solver, "--snapshot", "auto")
    assert saved_iterations(tmp_path) == [1]


def test_weights_that_overflow_in_the_last_update_are_not_saved(images, tmp_path):
    solver = write_job(tmp_path, images, max_iter=1, base_lr=1e38, weight_decay=1e3)
    assert "conv" in cli.refused("train", "--cpu", "--solver", solver)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.prototxt", "solver.prototxt"]


def test_snapshot_diff_holds_the_last_step(images, tmp_path):
    train(write_job(tmp_path, images, max_iter=2, snapshot=1, snapshot_diff="true"))
    before, after = (
        pb.NetParameter.FromString((tmp_path / f"run_iter_{step}.caffemodel").read_bytes()).layer[1].blobs[0]
        for step in (1, 2)
    )
    assert any(after.diff)
    np.testing.assert_allclose(after.diff, np.subtract(before.data, after.data), atol=1e-7)


@needs_caffe
def test_hdf5_snapshots_go_to_caffe_and_back(images, tmp_path):
    """At a rate of 0 and a momentum of 1, a step just subtracts the history, whoever takes it."""
    train(write_job(tmp_path, images, max_iter=3, snapshot_format="HDF5"))
    still = {
        "base_lr": 0,
        "momentum": 1,
        "snapshot_format": "HDF5",
        "data": DATA.replace("shuffle: true", ""),
    }
    solver = write_job(tmp_path, images, max_iter=4, **still)
    command = [BVLC_CAFFE / "bin" / "caffe", "train", "-solver", solver, "-snapshot"]
    done = subprocess.run([*command, tmp_path / "run_iter_3.solverstate.h5"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]
    train(write_job(tmp_path, images, max_iter=5, **still), "--snapshot", "auto")

    weights, history = np.split(values(tmp_path, 3, ".h5"), 2)
    np.testing.assert_allclose(values(tmp_path, 5, ".h5"), [*(weights - 2 * history), *history], atol=1e-6)


def test_the_two_files_of_a_snapshot_are_not_confused(images, tmp_path):
    words = ("train", "--cpu", "--solver", write_job(tmp_path, images))
    stem = ROOT / "tests/releases/0.1.0/snapshots/sgd/run_iter_3"
    assert "pass them to --weights" in cli.refused(*words, "--snapshot", f"{stem}.caffemodel")
    assert "resume with --snapshot" in cli.refused(*words, "--weights", f"{stem}.solverstate")
