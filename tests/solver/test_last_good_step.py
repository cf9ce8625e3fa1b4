"""After a failure, the snapshot is the unbroken run's, or there is none and the log says why."""

import signal
import time
from functools import partial

import numpy as np
import pytest

import caffepy
from caffepy import comm, signals
from caffepy.layer_types import Layer, registry
from caffepy.solver import undo
from tests.faults.harms import Trap
from tests.solver.test_failed_steps import IN_ORDER, float_images
from tests.solver.test_resume import WITH_BATCH_NORM
from tests.support import cli
from tests.support.cuda.fixtures import anywhere, needs_wheels  # noqa: F401
from tests.support.layers import layer
from tests.support.mpi import run_ranks
from tests.support.training import messages, saved_iterations, saved_weights, write_job

TRIPWIRE = 'python_param { module: "tests.faults.harms" layer: "Tripwire" }'
TRAPPED = WITH_BATCH_NORM.replace(
    'layer { name: "pool"', layer("Python", TRIPWIRE, "conv", "conv") + 'layer { name: "pool"'
)
# Merged, small updates wait for the end of the step, unlike those of a real classifier.
UNMERGED = 'disable_pass: "merge_updates"'
SHARDED = WITH_BATCH_NORM[: WITH_BATCH_NORM.index('layer { name: "fc"')] + layer(
    "InnerProductSoftmaxWithLoss",
    'need_model_parallel: true inner_product_param { num_output: 5 weight_filler { type: "xavier" } }',
    "pool label",
    "loss",
)


@pytest.fixture(autouse=True)
def disarm():
    yield
    Trap.phase = None


def arm(phase, iteration, harm):
    Trap.phase, Trap.iteration, Trap.harm = phase, iteration, harm


def throw(error):
    raise error


def train(solver, *flags, status=0):
    return cli.run("train", "--solver", solver, *(flags or ["--cpu"]), status=status).stderr


def assert_saved_as_unbroken(folder, iteration):
    assert saved_iterations(folder / "broken") == [iteration]
    name = f"run_iter_{iteration}.caffemodel"
    np.testing.assert_array_equal(*(saved_weights(folder / run / name) for run in ("broken", "unbroken")))


def with_bad_record(folder, value, label, batch=8, **fields):
    """Two solvers, of which the first fails at iteration 5 and the second ends there."""
    images = float_images(folder / "lmdb", value, label)
    job = partial(write_job, source=images, batch=batch, data=IN_ORDER, **{"body": WITH_BATCH_NORM} | fields)
    return job(folder / "broken"), job(folder / "unbroken", max_iter=5)


def run_both(broken, unbroken, *flags):
    train(unbroken, *flags)
    return train(broken, *flags, status=1)


@pytest.mark.parametrize(("value", "label", "passes"), [(150.0, 9, 1), (150.0, 9, 2), (np.nan, 0, 1)])
def test_a_bad_record_is_taken_out_of_the_statistics(value, label, passes, tmp_path):
    log = run_both(*with_bad_record(tmp_path, value, label, 8 // passes, iter_size=passes))
    assert "Training failed at iteration 5" in log
    assert_saved_as_unbroken(tmp_path, 5)


@needs_wheels
@pytest.mark.slow
@pytest.mark.usefixtures("anywhere")
def test_the_same_on_a_gpu(tmp_path):
    run_both(*with_bad_record(tmp_path, 150.0, 9, deterministic="true", precision="FP32"), "--gpu=0")
    assert_saved_as_unbroken(tmp_path, 5)


class Shrinking(caffepy.Layer):
    """On the last rank, at iteration 5, its top takes a shape that the next layer cannot use."""

    def forward(self, bottom, top):
        world = comm.world()
        if (world.rank, world.activity.iteration) == (world.size - 1, 5):
            top[0].reshape(3)
        top[0].data[...] = 1

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)


def run_pairs(pairs):
    if comm.world().rank == 1:
        arm("forward", 5, partial(throw, caffepy.UserError("no more")))
    return [run_both(*pair) for pair in pairs]


def test_what_fails_on_one_rank_updates_nothing_on_the_other(tmp_path):
    python = layer("Python", f'python_param {{ module: "{__name__}" layer: "Shrinking" }}', "label", "ones")
    shrinking = WITH_BATCH_NORM + python + layer("Eltwise", "", "label ones", "sum")
    cases = {
        "sharded": (0, SHARDED + layer("Python", TRIPWIRE, "label", "seen") + UNMERGED),
        "label": (9, WITH_BATCH_NORM),
        "shapes": (0, shrinking),
    }
    pairs = []
    for name, (label, body) in cases.items():
        (tmp_path / name).mkdir()
        pairs.append(with_bad_record(tmp_path / name, 150.0, label, 4, body=body))
    logs = run_ranks(2, run_pairs, pairs)[0]
    assert all("on rank 1" in log for log in logs)
    for name in cases:
        assert_saved_as_unbroken(tmp_path / name, 5)


def test_the_test_before_a_failed_step_is_taken_back_too(tmp_path):
    """A resumed run begins with that test."""
    body = WITH_BATCH_NORM.replace('"BatchNorm"', '"BatchNorm" batch_norm_param { use_global_stats: false }')
    run_both(*with_bad_record(tmp_path, 150.0, 9, body=body, test_iter=1, test_interval=5))
    assert_saved_as_unbroken(tmp_path, 5)


def test_diverged_weights_are_not_saved(images, tmp_path):
    log = train(write_job(tmp_path, images, base_lr=1e12, max_iter=100), status=1)
    assert "no snapshot is saved, since" in log and saved_iterations(tmp_path) == []


def test_a_script_cannot_go_on_with_them_but_can_restore(images, tmp_path):
    solver = caffepy.get_solver(write_job(tmp_path, images, base_lr=1e12))
    solver.snapshot()
    with pytest.raises(caffepy.UserError, match="not finite"):
        solver.step(100)
    for call in (solver.snapshot, partial(solver.step, 1)):
        with pytest.raises(caffepy.UserError, match=", since the"):
            call()
    solver.restore(tmp_path / "run_iter_0.solverstate")
    solver.step(1)
    assert solver.iter == 1


class FailsInBackward(Layer):
    """A layer that does not say that it may fail."""

    calls = 0

    def forward(self, t, bottoms):
        return [t.scale(bottoms[0], 1)]

    def backward(self, t, b):
        t.host(self.count)
        return [b.dy]

    def count(self):
        self.calls += 1
        self.require(self.calls < 4, "no more")


def test_a_half_applied_step_is_not_saved(images, tmp_path, monkeypatch):
    monkeypatch.setitem(registry._classes, "Fails", FailsInBackward)
    log = train(write_job(tmp_path, images, body=TRAPPED.replace('"Python"', '"Fails"')), status=1)
    assert "has updated only some of the weights" in log and saved_iterations(tmp_path) == []


def test_state_that_is_too_large_to_undo_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(undo, "_LARGEST_COPY", 8)
    assert "Layer 'bn' may have counted the failed batch" in run_both(*with_bad_record(tmp_path, 150.0, 9))


def test_a_snapshot_after_a_failure_removes_no_earlier_one(tmp_path):
    train(with_bad_record(tmp_path, 150.0, 9, snapshot=4, snapshot_keep=1)[0], status=1)
    assert saved_iterations(tmp_path / "broken") == [4, 5]


def trapped_job(folder, images, **fields):
    train(write_job(folder / "unbroken", images, body=TRAPPED, max_iter=3))
    return write_job(folder / "broken", images, body=TRAPPED, **fields)


def test_a_layer_that_exits_leaves_a_snapshot(images, tmp_path):
    solver = trapped_job(tmp_path, images)
    arm("backward", 3, partial(throw, SystemExit(7)))
    train(solver, status=7)
    assert_saved_as_unbroken(tmp_path, 3)


@pytest.mark.parametrize("phase", ["start", "forward"])
def test_a_stop_breaks_into_a_layer_that_hangs(phase, images, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0.1)
    solver = trapped_job(tmp_path, images)
    arm(phase, 3, lambda: (signal.raise_signal(signal.SIGTERM), time.sleep(60), pytest.fail("still waiting")))
    assert "Optimization stopped early." in messages(train(solver))
    if phase == "forward":
        assert_saved_as_unbroken(tmp_path, 3)


def test_a_script_gets_the_exception_and_can_go_on_from_the_last_good_step(images, tmp_path):
    train(write_job(tmp_path / "unbroken", images, body=TRAPPED, max_iter=6))
    solver = caffepy.get_solver(write_job(tmp_path / "broken", images, body=TRAPPED))
    arm("backward", 3, partial(throw, KeyError("mine")))
    with pytest.raises(KeyError, match="mine"):
        solver.step(5)
    assert solver.iter == 3
    solver.step(3)
    solver.snapshot()
    assert_saved_as_unbroken(tmp_path, 6)


@pytest.mark.parametrize(("method", "fields"), [("solve", {}), ("step", {"snapshot": 1000})])
def test_ctrl_c_in_a_script_is_raised_once_the_step_is_saved(method, fields, images, tmp_path):
    solver = caffepy.get_solver(trapped_job(tmp_path, images, **fields))
    arm("forward", 2, partial(signal.raise_signal, signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            solver.solve() if method == "solve" else solver.step(10)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_saved_as_unbroken(tmp_path, 3)
    solver.step(2)
    assert solver.iter == 5
