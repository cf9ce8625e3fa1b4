"""Short trainings on the CUDA device, on one rank and on several, against one rank on the CPU."""

import gc
import json
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from caffepy import comm
from caffepy.devices import DeviceRequest, gpu_count
from caffepy.devices.cuda import context, cublas, fusion, libraries
from caffepy.schema import read_solver
from caffepy.solver.solver import Solver
from tests.support import cli
from tests.support.cuda import environment
from tests.support.cuda.fixtures import gpu
from tests.support.layers import layer
from tests.support.mpi import run_python, run_ranks
from tests.support.teachers import source, write_teacher
from tests.support.training import BODY, saved_weights, write_images, write_job

GLOBAL_BATCH = 24
COMMON = {"max_iter": 6, "precision": "FP64", "comm_batch_size": 0.0003, "test_interval": 3, "test_iter": 0}
# Every kind of collective inside the step, and unified memory.
SHARDED = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" use_unify_mem: true
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" batch_norm_param { sync: true } }
layer { name: "relu" type: "PReLU" bottom: "conv" top: "conv" }
layer { name: "feature" type: "InnerProduct" bottom: "conv" top: "feature"
  inner_product_param { num_output: 8 weight_filler { type: "xavier" } } }
layer { name: "head" type: "InnerProductSoftmaxWithLoss" bottom: "feature" bottom: "label" top: "loss"
  inner_product_param { num_output: 203 bias_term: false weight_filler { type: "gaussian" std: 0.1 } }
  need_model_parallel: true sample_rate: 0.5 margin_param { scale: 8 m2: 0.3 }
  class_tile_param { classes: 32 } }
"""
TEACHER = (
    source((1, 3, 8, 8))
    + layer("Convolution", "convolution_param { num_output: 2 kernel_size: 3 }", "data", "conv")
    + layer("BatchNorm", "", "conv", "conv")
    + layer("InnerProduct", "inner_product_param { num_output: 5 }", "conv", "logits")
)
TAUGHT = (
    BODY
    + layer("Teacher", 'teacher_param { TEACHER blob: "logits" }', "data", "taught")
    + layer("KnowledgeDistillation", "", "fc taught", "kd")
)
CONVOLUTION = 'num_output: 4 kernel_size: 3 weight_filler { type: "msra" }'
# What cuDNN can fuse: statistics, which the ranks then share, and a bias with an activation.
FUSIBLE = (
    layer("Convolution", f"convolution_param {{ {CONVOLUTION} bias_term: false }}", "data", "conv")
    + layer("BatchNorm", "batch_norm_param { sync: true }", "conv", "norm")
    + layer("Convolution", f"convolution_param {{ {CONVOLUTION} }}", "norm", "second", "second")
    + layer("PReLU", "", "second", "leaked")
    + layer(
        "InnerProduct",
        'inner_product_param { num_output: 5 weight_filler { type: "xavier" } }',
        "leaked",
        "fc",
    )
    + layer("SoftmaxWithLoss", "", "fc label", "loss")
)
JOBS = {
    "hierarchical": {},
    "sharded": {"body": SHARDED},
    "taught": {"body": TAUGHT},
    "nccl": {"body": SHARDED, "comm_backend": "NCCL", "comm_mode": "LAYER_WISE"},
    "mpi": {"body": SHARDED, "comm_backend": "MPI", "iter_size": 2},
}
slow, on_hardware = pytest.mark.slow, pytest.mark.gpu


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images") / "db")


@pytest.fixture(scope="module")
def write(tmp_path_factory, images):
    teacher = write_teacher(tmp_path_factory.mktemp("teacher"), TEACHER)

    def write_one(name, ranks=1, **fields):
        fields = COMMON | JOBS[name] | fields
        fields["body"] = fields.get("body", BODY).replace("TEACHER", teacher)
        return write_job(tmp_path_factory.mktemp(name), images, GLOBAL_BATCH // ranks, **fields)

    return write_one


@pytest.fixture(scope="module")
def on_cpu(write):
    return dict(zip(JOBS, train([write(name, comm_backend=None) for name in JOBS], "--cpu"), strict=True))


def train(solvers, *flags):
    for solver in solvers:
        cli.run("train", "--solver", solver, *flags)
    comm.world().barrier()
    return [saved_weights(solver.parent / "run_iter_6.caffemodel") for solver in solvers]


def train_on_gpus(solvers):
    return train(solvers, "--gpu", "all" if comm.world().size > 1 else "0")


def variables(place):
    if place == "hardware":
        return environment(real=True) if gpu_count() == 1 else None
    return environment(reverse=place == "reversed")


@pytest.mark.parametrize(
    ("nodes", "place"),
    [
        (2, "forward"),
        pytest.param((2, 2), "reversed", marks=slow),
        pytest.param(3, "reversed", marks=slow),
        pytest.param((3, 1), "forward", marks=slow),
        pytest.param((2, 2), "forward", marks=slow),
        pytest.param(2, "hardware", marks=on_hardware),
        pytest.param((2, 2), "hardware", marks=on_hardware),
    ],
    ids=str,
)
def test_ranks_on_gpus_equal_one_on_the_cpu(nodes, place, write, on_cpu):
    ranks = int(np.sum(nodes))
    # Simulated nodes share the real GPUs, so each rank is given its own where there are enough.
    fields = {"device_id": list(range(ranks))} if place != "hardware" or gpu_count() >= ranks else {}
    if not fields and gpu_count() > 1:
        pytest.skip("needs one GPU, or one for each rank")
    solvers = [write(name, ranks, solver_mode="GPU", **fields) for name in JOBS]
    results = run_ranks(nodes, train, solvers, env=variables(place), timeout=300)[0]
    for name, weights in zip(JOBS, results, strict=True):
        np.testing.assert_allclose(weights, on_cpu[name], rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("FP32", 1e-4), ("TF32", 1e-2), pytest.param("BF16", 5e-2, marks=slow)]
)
def test_one_gpu_in_each_precision(precision, tolerance, anywhere, write, on_cpu):
    [weights] = train_on_gpus([write("hierarchical", precision=precision)])
    np.testing.assert_allclose(weights, on_cpu["hierarchical"], rtol=0, atol=tolerance)


@slow
@pytest.mark.parametrize("rule", ["Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW"])
def test_each_update_rule_with_clipping(rule, anywhere, write):
    fields = {
        "type": f"'{rule}'",
        "clip_gradients": 0.5,
        "weight_decay": 0.01,
        "test_interval": None,
        "test_iter": None,
    }
    fields |= {"momentum": 0} if rule in ("AdaGrad", "RMSProp") else {}
    [expected] = train([write("hierarchical", **fields)], "--cpu")
    np.testing.assert_allclose(*train_on_gpus([write("hierarchical", **fields)]), expected, rtol=0, atol=1e-9)


def test_deterministic_runs_repeat_bit_for_bit(anywhere, write):
    first, second = train_on_gpus(
        [write("sharded", precision="TF32", deterministic="true") for _ in range(2)]
    )
    assert np.array_equal(first, second)


def test_a_steady_step_is_one_graph_and_waits_for_nothing(machine, write):
    solver = Solver(read_solver(write("hierarchical", precision="TF32")), DeviceRequest("gpu"))
    for step in range(7):
        if step == 3:
            machine.runtime.counts.clear()
        solver.stepper.advance()
    assert machine.runtime.counts == {"graph launches": 4}
    solver.close()


def test_the_dry_run_counts_what_the_device_allocates(machine, write):
    solver = write("hierarchical", precision="TF32")
    planned = json.loads(cli.run("dry-run", "--solver", solver, "--gpu", "0", "--json").stdout)
    with closing(Solver(read_solver(solver), DeviceRequest("gpu"))) as running:
        running.step(4)
        gc.collect()
        running.runtime.device.available_bytes()  # frees what has been dropped
        held = machine.runtime.memory.used() - cublas.WORKSPACE_BYTES
    assert held == pytest.approx(planned["peak"] - planned["runtime"], rel=0.01)


@slow
def test_time_reports_layers_and_buckets(write, tmp_path):
    words = ("-m", "caffepy", "time", "--solver", write("hierarchical", 2), "--gpu", "all", "--iterations", 3)
    result = run_python(2, *words, "--trace", tmp_path / "trace.json", env=environment())
    assert result.returncode == 0 and "conv" in result.stderr + result.stdout, result.stderr
    assert "ReduceBucket" in (tmp_path / "trace.json").read_text()


def test_a_bad_label_stops_a_gpu_run_with_its_message(anywhere, tmp_path, images):
    solver = write_job(tmp_path, images, body=BODY.replace("num_output: 5", "num_output: 3"))
    assert "label" in cli.refused("train", "--solver", solver, "--gpu", "0")
    assert not list(tmp_path.glob("*.caffemodel"))


@pytest.mark.parametrize(
    "place", [pytest.param("forward", marks=slow), pytest.param("hardware", marks=on_hardware)]
)
def test_two_ids_start_two_ranks(place, write, on_cpu):
    if place == "hardware" and gpu_count() < 2:
        pytest.skip("needs two GPUs")
    solver = write("hierarchical", 2)
    result = run_python(1, "-m", "caffepy", "train", "--solver", solver, "--gpu", "1,0", env=variables(place))
    assert result.returncode == 0 and "Using GPU 1" in result.stderr, result.stderr
    weights = saved_weights(solver.parent / "run_iter_6.caffemodel")
    np.testing.assert_allclose(weights, on_cpu["hierarchical"], rtol=0, atol=1e-9)


def train_fused(solver):
    """Also gives the engines that ran in the last pass."""
    with mock.patch.object(fusion, "WORTH_FUSING", 1):
        [weights] = train_on_gpus([solver])
    return weights, set(libraries.shared_library("cudnn").executed[-5:])


@slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_ranks_with_fused_engines_equal_one_on_the_cpu(ranks, write):
    fields = {"body": FUSIBLE, "precision": "TF32"}
    weights, engines = run_ranks(
        ranks, train_fused, write("hierarchical", ranks, **fields), env=environment()
    )[0]
    [wanted] = train([write("hierarchical", **fields)], "--cpu")
    np.testing.assert_allclose(weights, wanted, rtol=0, atol=1e-2)
    assert "fusing" in engines


def test_two_ranks_on_one_gpu_are_refused(write):
    words = ("-m", "caffepy", "train", "--solver", write("hierarchical", 2), "--gpu", "3,3")
    result = run_python(2, *words, env=environment())
    assert result.returncode == 1
    assert result.stderr.count("ranks 0 and 1 both use the GPU at 0000:03:00.0") == 1, result.stderr


def without_nccl(solvers):
    with mock.patch.object(libraries, "nccl", lambda: None):
        weights = train_on_gpus(solvers[:1])
        with pytest.raises(Exception, match=r"NCCL is not installed.*comm_backend: MPI"):
            comm.backends.open_collectives(comm.world(), gpu(gpu_ids=(comm.world().rank,)))
    return weights


@slow
def test_without_nccl_mpi_still_works(write, on_cpu):
    [weights] = run_ranks(2, without_nccl, [write("mpi", 2)], env=environment())[0]
    np.testing.assert_allclose(weights, on_cpu["mpi"], rtol=0, atol=1e-9)


def without_waiting(solvers, waiter):
    """Drops the waits of the main stream for NCCL's, or those of NCCL's for the main one."""
    follow = context.Stream.follow

    def faulty(self, other):
        if (self is self._context.main) != (waiter == "main"):
            follow(self, other)

    with mock.patch.object(context.Stream, "follow", faulty):
        return train_on_gpus(solvers)


@slow
@pytest.mark.parametrize(("waiter", "place"), [("main", "forward"), ("nccl", "reversed")])
def test_a_planted_fault_in_the_waits_around_buckets_is_caught(waiter, place, write, on_cpu):
    [weights] = run_ranks(2, without_waiting, [write("hierarchical", 2)], waiter, env=variables(place))[0]
    assert not np.allclose(weights, on_cpu["hierarchical"], rtol=0, atol=1e-4)
