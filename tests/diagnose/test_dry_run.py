import json
import re
import subprocess
import sys

import numpy as np
import pytest

from caffepy.devices.cpu.device import CpuDevice
from tests.support.cli import refused, run
from tests.support.layers import layer
from tests.support.paths import BENCHMARK_NETS
from tests.support.training import saved_weights, write_images, write_job

MIB = 2**20
PARTS = ("parameters", "solver_state", "activations", "workspace", "data", "tables", "test_nets", "runtime")


def deep_net(batch=16, extra=""):
    shapes = f"shape {{ dim: {batch} dim: 16 dim: 32 dim: 32 }} shape {{ dim: {batch} }}"
    fillers = 'data_filler { type: "gaussian" } data_filler { value: 1 }'
    text = extra + layer("DummyData", f"dummy_data_param {{ {shapes} {fillers} }}", "", "x0 label")
    filler = 'weight_filler { type: "msra" }'
    for index in range(1, 9):
        fields = f"convolution_param {{ num_output: 16 kernel_size: 3 pad: 1 {filler} }}"
        text += layer("Convolution", fields, f"x{index - 1}", f"x{index}", f"conv{index}")
        for kind in ("BatchNorm", "ReLU", "Dropout"):
            text += layer(kind, "", f"x{index}", f"x{index}", f"{kind}{index}")
    text += layer("InnerProduct", f"inner_product_param {{ num_output: 2 {filler} }}", "x8", "fc")
    return text + layer("SoftmaxWithLoss", "", "fc label", "loss")


def head_net(classes, fields=""):
    shapes = "dummy_data_param { shape { dim: 64 dim: 512 } shape { dim: 64 } }"
    head = f"inner_product_param {{ num_output: {classes} bias_term: false }} {fields}"
    return layer("DummyData", shapes, "", "x label") + layer(
        "InnerProductSoftmaxWithLoss", head, "x label", name="fc"
    )


@pytest.fixture
def plan(tmp_path):
    def plan(text, *flags):
        (tmp_path / "net.prototxt").write_text(text)
        device = () if "--gpu" in flags else ("--cpu",)
        return json.loads(
            run("dry-run", "--model", tmp_path / "net.prototxt", "--json", *device, *flags).stdout
        )

    return plan


def deep_job(folder, extra=""):
    return write_job(folder, "", body=deep_net(extra=extra), data="", max_iter=2, base_lr=1e-4)


def test_the_parts_add_up_to_the_peak(plan):
    report = plan(deep_net())
    assert sum(report[part] for part in PARTS) == report["peak"]
    assert report["parameters"] == 4 * (8 * (16 * 16 * 9 + 16 + 33) + 2 * 16 * 32 * 32 + 2)
    assert report["activations_unplanned"] == 2 * 4 * (9 * 16 * 16 * 32 * 32 + 16 + 32 + 1)


def test_attention_keeps_no_matrix_of_tokens_for_backward(plan):
    tokens = 512
    text = f'layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: [1, {tokens}, 2] }} }} }}'
    for block in range(8):
        text += f"""
            layer {{ name: "qkv{block}" type: "InnerProduct" bottom: "x" top: "qkv{block}"
                     inner_product_param {{ num_output: 6 axis: 2 }} }}
            layer {{ name: "attention{block}" type: "Attention" bottom: "qkv{block}" top: "x{block}" }}
            layer {{ name: "sum{block}" type: "Eltwise" bottom: "x" bottom: "x{block}" top: "x" }}"""
    text += 'layer { name: "loss" type: "Reduction" bottom: "x" top: "loss" loss_weight: 1 }'
    one_matrix = 4 * tokens**2
    # One layer's backward needs three: the weights, their gradient and that of the scores.
    assert 2 * one_matrix < plan(text)["activations"] < 4 * one_matrix


def test_inference_needs_only_a_few_blobs_at_a_time(plan):
    assert plan(deep_net(), "--phase", "TEST")["activations"] < 2.1 * MIB
    unshared = plan(deep_net(extra="mem_param { optimize_test: false }"), "--phase", "TEST")
    excluded = plan(deep_net(extra='mem_param { exclude_blob: "x2" }'), "--phase", "TEST")
    assert unshared["activations"] > 9 * MIB
    assert 3 * MIB <= excluded["activations"] < 3.1 * MIB


def test_the_largest_batch_fits_and_the_next_does_not(plan):
    batch = plan(deep_net(), "--device-memory", "200M")["max_batch_size"]
    assert plan(deep_net(batch))["peak"] <= 200 * MIB < plan(deep_net(batch + 1))["peak"]


def test_when_nothing_fits_it_says_what_to_turn_on(plan):
    report = plan(head_net(10**7), "--gpu", "0", "--device-memory", "16G")
    assert report["max_batch_size"] == 0
    assert "need_model_parallel" in report["advice"][0] and "use_unify_mem" in report["advice"][1]
    assert report["estimated"] == ["workspace", "runtime"]
    sharded = plan(head_net(10**7, "need_model_parallel: true"), "--gpu", "0", "--ranks", "8")
    assert sharded["peak"] < 16 * 1024 * MIB
    assert sharded["communicated"] < 8 * MIB
    assert plan(head_net(10**7, "use_unify_mem: true"), "--gpu", "0")["peak"] < 16 * 1024 * MIB


def test_a_hundred_million_classes_are_planned_in_little_memory_and_without_mpi(tmp_path):
    (tmp_path / "net.prototxt").write_text(head_net(10**8, "need_model_parallel: true"))
    script = """if True:
        import resource, sys
        from caffepy.cli.main import main
        sys.argv[1:] = ["dry-run", "--model", sys.argv[1], "--cpu", "--ranks", "2", "--json"]
        try:
            main()
        finally:
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], "mpi4py" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "net.prototxt"], text=True)
    report, _, last = output.strip().rpartition("\n")
    assert json.loads(report)["parameters"] == 10**8 * 512 * 4 // 2
    assert int(last.split()[0]) < 500 * 1000 and last.split()[1] == "False"


def test_an_impossible_budget_is_refused_with_one_that_trains_to_the_same_weights(tmp_path, plan):
    message = refused("train", "--cpu", "--solver", deep_job(tmp_path / "a", "mem_param { budget_mb: 1 }"))
    smallest = int(re.search(r"net.prototxt:1: .*the smallest possible is (\d+)", message)[1])
    budget = f"mem_param {{ budget_mb: {smallest} }}"
    assert plan(deep_net(extra=budget))["peak"] <= smallest * MIB < plan(deep_net())["peak"] - 8 * MIB
    for name, extra in (("plain", ""), ("budget", budget)):
        assert "Memory plan: " in run("train", "--cpu", "--solver", deep_job(tmp_path / name, extra)).stderr
    weights = (saved_weights(tmp_path / name / "run_iter_2.caffemodel") for name in ("plain", "budget"))
    np.testing.assert_array_equal(*weights)


def test_train_stops_before_allocating_when_the_device_is_too_small(tmp_path, monkeypatch):
    allocate = CpuDevice.allocate
    sizes = []
    monkeypatch.setattr(CpuDevice, "available_bytes", lambda self: 16 * MIB)
    monkeypatch.setattr(CpuDevice, "allocate", lambda self, n, **k: sizes.append(n) or allocate(self, n, **k))
    assert "mem_param { budget_mb:" in refused("train", "--cpu", "--solver", deep_job(tmp_path))
    assert sum(sizes) < 1024


def test_input_shape_stands_in_for_absent_data(tmp_path):
    solver = write_job(tmp_path, tmp_path / "images", test_iter=2, test_interval=5)
    assert "images" in refused("dry-run", "--cpu", "--solver", solver)
    guessed = json.loads(
        run("dry-run", "--cpu", "--solver", solver, "--input-shape", "3,10,10", "--json").stdout
    )
    write_images(tmp_path / "images")
    known = json.loads(run("dry-run", "--cpu", "--solver", solver, "--json").stdout)
    assert guessed["activations"] == known["activations"] and known["test_nets"] > 0


def test_the_table_and_the_plot(tmp_path):
    pytest.importorskip("matplotlib")
    flags = ("--solver", deep_job(tmp_path), "--gpu", "0,1", "--plot", tmp_path / "plan.svg")
    table = run("dry-run", *flags).stdout
    assert "each of 2 ranks (GPU, TF32)" in table and table.count("estimate") == 2 and "gradients" in table
    picture = (tmp_path / "plan.svg").read_text()
    assert "live bytes" in picture and "written in backward" in picture


@pytest.mark.parametrize(
    "net, phase, saving", [("resnet50", "TRAIN", 0.3), ("resnet50", "TEST", 0.8), ("mobileface", "TEST", 0.8)]
)
def test_savings_against_caffes_blobs(plan, net, phase, saving):
    report = plan((BENCHMARK_NETS / f"{net}.prototxt").read_text(), "--phase", phase)
    assert report["activations"] <= (1 - saving) * report["activations_unplanned"]
