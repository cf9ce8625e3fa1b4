"""A run that is stopped and resumed equals an unbroken one, bit for bit and line for line."""

import re

import numpy as np
import pytest

import caffepy
from caffepy.schema import pb
from tests.support import cli
from tests.support.layers import layer
from tests.support.mpi import run_ranks
from tests.support.training import BODY, DATA, messages, saved_weights, write_job

NORMALISED = BODY.replace(
    'layer { name: "relu"',
    'layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }\nlayer { name: "relu"',
)
COMMON = {"display": 1, "average_loss": 4, "test_interval": 3, "test_iter": 2, "snapshot": 7, "iter_size": 2}
COMMON |= {"lr_policy": "'multistep'", "gamma": 0.5, "stepvalue": [5, 6, 12], "warmup_iter": 9}


def results_from(log, iteration):
    lines = [re.sub(r"\(\S+ iter/s.*\)", "", line) for line in messages(log) if " = " in line]
    return lines[next(i for i, line in enumerate(lines) if line.startswith(f"Iteration {iteration} ")) :]


def run_twice(folder, solver):
    """The log and weights of a whole run, and of one that takes over from its first snapshot."""
    runs = []
    for flags in ([], ["--snapshot", folder / "run_iter_7.solverstate"]):
        log = cli.run("train", "--cpu", "--solver", solver, *flags).stderr
        runs.append((log, saved_weights(folder / "run_iter_20.caffemodel")))
    return runs


def assert_equal_runs(unbroken, resumed):
    assert "Iteration 0" not in resumed[0]
    assert results_from(resumed[0], 7) == results_from(unbroken[0], 7)
    np.testing.assert_array_equal(resumed[1], unbroken[1])


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW"])
def test_every_solver_with_a_drawn_seed(kind, images, tmp_path):
    fields = {
        "type": f"'{kind}'",
        "momentum": 0 if kind in ("AdaGrad", "RMSProp") else 0.9,
        "random_seed": None,
    }
    assert_equal_runs(*run_twice(tmp_path, write_job(tmp_path, images, body=NORMALISED, **COMMON, **fields)))


@pytest.mark.parametrize("backend", ["webdataset", "recordio", "mxrecord", "hdf5"])
def test_every_source(backend, images, tmp_path):
    cli.run("convert_dataset", images, tmp_path / "shards", "--backend", backend, "--shard-size", 30)
    solver = write_job(tmp_path, tmp_path / "shards", data=DATA.replace("backend: LMDB", ""), **COMMON)
    assert_equal_runs(*run_twice(tmp_path, solver))


def test_several_ranks_that_normalise_apart(images, tmp_path):
    solver = write_job(tmp_path, images, body=NORMALISED, **COMMON)
    assert_equal_runs(*run_ranks(2, run_twice, tmp_path, solver)[0])


def test_auto_starts_from_the_weights_and_later_resumes(images, tmp_path):
    cli.run("train", "--cpu", "--solver", write_job(tmp_path / "first", images, max_iter=1))
    flags = ("--snapshot", "auto", "--weights", tmp_path / "first" / "run_iter_1.caffemodel")
    fresh, resumed, finished = (
        cli.run("train", "--cpu", "--solver", write_job(tmp_path, images, max_iter=end), *flags).stderr
        for end in (2, 4, 4)
    )
    assert "Loaded from" in fresh and "Resuming" not in fresh
    assert "Loaded from" not in resumed and "run_iter_2.solverstate" in resumed
    assert "Snapshotting" not in finished and "Optimization Done." in finished


def train(solver, *flags):
    return cli.run("train", "--cpu", "--solver", solver, *flags).stderr


@pytest.mark.parametrize(("values", "rate"), [([15], 1), ([2, 4, 6, 8], 1 / 16)])
def test_edited_stepvalues_count_from_the_start(values, rate, images, tmp_path):
    fields = {"base_lr": 1, "lr_policy": "'multistep'", "gamma": 0.5, "display": 1, "clip_gradients": 1e-3}
    train(write_job(tmp_path, images, max_iter=10, stepvalue=5, **fields))
    log = train(write_job(tmp_path, images, max_iter=11, stepvalue=values, **fields), "--snapshot=auto")
    assert f"Iteration 10, lr = {rate:g}" in messages(log)


def test_a_window_of_losses_that_is_not_full_yet(images, tmp_path):
    """Caffe's snapshots hold no losses."""
    train(write_job(tmp_path, images, max_iter=5))
    own = pb.SolverState.FromString((tmp_path / "run_iter_5.solverstate").read_bytes())
    caffes = pb.SolverState(iter=5, learned_net=own.learned_net, history=own.history)
    (tmp_path / "caffe.solverstate").write_bytes(caffes.SerializeToString())
    solver = write_job(tmp_path, images, max_iter=12, display=1, average_loss=20, snapshot=7)
    unbroken, resumed = (
        train(solver, "--snapshot", tmp_path / f"{name}.solverstate") for name in ("caffe", "run_iter_7")
    )
    assert results_from(resumed, 7) == results_from(unbroken, 7)


ONLY_TESTED = "include { phase: TEST }"


def test_a_layer_of_the_test_net_alone_keeps_the_weights_it_was_given(images, tmp_path):
    product = 'inner_product_param { num_output: 1 weight_filler { type: "xavier" } }'
    probe = layer("InnerProduct", f"{product} FIELDS", "data", "probe", "probe")
    train(write_job(tmp_path / "first", images, body=BODY + probe.replace("FIELDS", ""), random_seed=1))
    solver = write_job(tmp_path, images, body=BODY + probe.replace("FIELDS", ONLY_TESTED), **COMMON)
    unbroken = train(solver, "--weights", tmp_path / "first" / "run_iter_20.caffemodel")
    resumed = train(solver, "--snapshot", tmp_path / "run_iter_7.solverstate")
    assert results_from(resumed, 7) == results_from(unbroken, 7)


class RunningSum(caffepy.Layer):
    """Its blob moves in forward, and so differs between the ranks."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.blobs[0].data[...] += bottom[0].data.sum()
        top[0].data[...] = self.blobs[0].data


def run_each_twice(solvers):
    return [run_twice(solver.parent, solver) for solver in solvers]


def test_what_each_rank_moves_by_itself(images, tmp_path):
    def norm(fields, name="bn", top="conv"):
        return layer("BatchNorm", fields, "conv", top, name)

    def with_layers(layers):
        return BODY.replace('layer { name: "relu"', layers + 'layer { name: "relu"')

    moving = f"{ONLY_TESTED} batch_norm_param {{ use_global_stats: false }}"
    frozen = "include { phase: TRAIN } batch_norm_param { use_global_stats: true }"
    python = f'param {{ lr_mult: 0 }} python_param {{ module: "{__name__}" layer: "RunningSum" }}'
    bodies = [
        with_layers(norm(frozen) + norm(moving)),
        BODY + layer("Python", python, "label", "sum"),
        BODY + layer("Python", f"{python} {ONLY_TESTED}", "label", "sum"),
    ]
    solvers = [write_job(tmp_path / str(k), images, body=body, **COMMON) for k, body in enumerate(bodies)]
    for runs in run_ranks(2, run_each_twice, solvers)[0]:
        assert_equal_runs(*runs)
