"""The dry run's counts, against what the CUDA stand-ins see launched."""

import json
from collections import Counter
from contextlib import closing

import pytest

from caffepy.devices import DeviceRequest
from caffepy.devices.cuda.segment import Segment
from caffepy.program import Precision
from caffepy.schema import read_solver
from caffepy.solver.solver import Solver
from tests.support.cli import run
from tests.support.cuda.fixtures import machine  # noqa: F401
from tests.support.layers import layer
from tests.support.training import write_job

SOURCE = layer(
    "DummyData",
    "dummy_data_param { shape { dim: 4 dim: 8 dim: 6 dim: 6 } shape { dim: 4 }"
    ' data_filler { type: "gaussian" } data_filler { value: 1 } }',
    "",
    "x label",
)
FILLER = 'bias_term: false weight_filler { type: "xavier" }'
NET = (
    SOURCE
    + layer("Convolution", f"convolution_param {{ num_output: 8 kernel_size: 3 {FILLER} }}", "x", "y", "conv")
    + layer("BatchNorm", "", "y", "y")
    + layer("PReLU", "", "y", "y")
    + layer("InnerProduct", f"inner_product_param {{ num_output: 16 {FILLER} }}", "y", "feature", "feature")
    + layer(
        "InnerProductSoftmaxWithLoss",
        f"inner_product_param {{ num_output: 40 {FILLER} }} margin_param {{ scale: 8 m2: 0.3 }}"
        " class_tile_param { classes: 24 }",
        "feature label",
        "loss",
    )
)


def report(solver, *flags):
    return json.loads(run("dry-run", "--solver", solver, "--json", *flags).stdout)


def test_the_ops_counted_are_those_launched(machine, tmp_path, monkeypatch):  # noqa: F811
    solver = write_job(tmp_path, "", body=NET, data="", precision="BF16", iter_size=2)
    planned, seen = report(solver, "--gpu", "0"), Counter()
    cublas, cudnn = machine.libraries["cublas"], machine.libraries["cudnn"]
    launch, multiply = machine.driver.launchKernel, cublas._multiply

    def count_launch(function, *rest):
        name = machine.runtime[function][0]
        seen["second launches" if name.endswith("_totals") else "ops"] += 1
        launch(function, *rest)

    def count_product(handle, a_op, b_op, m, n, k, *rest):
        seen.update(ops=1, flops=2 * m * n * k)
        multiply(handle, a_op, b_op, m, n, k, *rest)

    with closing(Solver(read_solver(solver), DeviceRequest("gpu", precision=Precision.BF16))) as running:
        monkeypatch.setattr(Segment, "_record", lambda self: None)  # so that each step launches op by op
        running.step(1)  # binds the ops, which tries cuDNN's engines
        running.runtime.device.synchronize()
        monkeypatch.setattr(machine.driver, "launchKernel", count_launch)
        monkeypatch.setattr(cublas, "_multiply", count_product)
        earlier = len(cudnn.executed)
        running.step(1)
        running.runtime.device.synchronize()
    convolutions = len(cudnn.executed) - earlier
    assert convolutions == 4 and seen["second launches"] > 0
    assert planned["device_ops"] == seen["ops"] + convolutions
    assert planned["flops"] == seen["flops"] + convolutions * 2 * (4 * 8 * 4 * 4) * (8 * 3 * 3)


def test_bytes_are_those_of_each_ops_operands(tmp_path):
    def moved(outputs):
        product = layer("InnerProduct", f"inner_product_param {{ num_output: {outputs} {FILLER} }}", "x", "y")
        source = layer("Input", "input_param { shape { dim: 5 dim: 7 } }", "", "x")
        (tmp_path / "net.prototxt").write_text(source + product)
        flags = ("--model", tmp_path / "net.prototxt", "--phase", "TEST", "--gpu", "0", "--json")
        return json.loads(run("dry-run", *flags).stdout)["bytes_moved"]

    assert moved(13) - moved(3) == 10 * (7 + 5) * 4  # ten more rows of weights, and columns of the result


def test_a_sampled_classifier_counts_only_the_rows_it_visits(tmp_path):
    def moved(rate):
        head = f"inner_product_param {{ num_output: 100000 {FILLER} }} sample_rate: {rate}"
        body = SOURCE + layer("InnerProductSoftmaxWithLoss", head, "x label", "loss")
        return report(write_job(tmp_path, "", body=body, data=""), "--cpu")["bytes_moved"]

    assert 0.1 < moved(0.1) / moved(1) < 0.2


def test_a_card_adds_a_modelled_time(tmp_path):
    solver = write_job(tmp_path, "", body=NET, data="", solver_mode="CPU")
    slow, fast = (report(solver, "--card", card) for card in ("a100", "H100"))
    assert 2e-6 * fast["device_ops"] < fast["modelled_step_seconds"] < slow["modelled_step_seconds"]
    assert fast["estimated"] and "modelled_step_seconds" not in report(solver)
    assert "a model, not a measurement" in run("dry-run", "--solver", solver, "--card", "h100").stdout
    assert "a100, h100, h200" in run("dry-run", "--solver", solver, "--card", "h1000", status=2).stderr
    assert "--cpu" in run("dry-run", "--solver", solver, "--card", "h100", "--cpu", status=2).stderr


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_stage_and_level_choose_the_layers(tmp_path, phase):
    def product(rule, outputs):
        fields = f"include {{ {rule} }} inner_product_param {{ num_output: {outputs} {FILLER} }}"
        return layer("InnerProduct", fields, "x", f"y{outputs}", f"fc{outputs}")

    (tmp_path / "net.prototxt").write_text(SOURCE + product('stage: "a"', 1) + product("min_level: 2", 2))

    def rows(*flags):
        words = ("--model", tmp_path / "net.prototxt", "--phase", phase, "--cpu", "--json", *flags)
        return json.loads(run("dry-run", *words).stdout)["parameters"] / (4 * 8 * 6 * 6)

    assert [rows(), rows("--stage", "a"), rows("--level", "2"), rows("--stage", "b,a", "--level", "3")] == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("fields", [{}, {"type": "'Adam'", "snapshot_diff": "true"}], ids=["SGD", "Adam"])
def test_snapshot_bytes_are_those_of_the_files(tmp_path, fields):
    solver = write_job(tmp_path, "", body=NET.replace("40", "4000"), data="", max_iter=1, **fields)
    run("train", "--cpu", "--solver", solver)
    written = sum(path.stat().st_size for path in tmp_path.glob("run_iter_1.*"))
    planned = report(solver, "--cpu")
    assert 0 < written - planned["snapshot_bytes"] < 4096
    assert report(solver, "--gpu", "0", "--ranks", "4")["snapshot_bytes"] == planned["snapshot_bytes"]


def test_the_host_has_room_for_unified_memory(tmp_path):
    plain = report(write_job(tmp_path, "", body=NET, data=""), "--gpu", "0")
    solver = write_job(
        tmp_path, "", body=NET.replace("margin_param", "use_unify_mem: true margin_param"), data=""
    )
    unified, on_cpu = report(solver, "--gpu", "0"), report(solver, "--cpu")
    assert unified["host_peak"] - plain["host_peak"] == unified["unified"] > 0
    assert on_cpu["host_peak"] == on_cpu["peak"]
