"""Choosing a GPU, and what is said when that fails."""

import sys

import pytest

from caffepy.devices import DeviceRequest, gpu_count, open_device
from caffepy.devices.cuda import discovery, libraries
from caffepy.errors import UserError
from caffepy.program import Precision
from caffepy.runtime.op_checks import CHECKS, error_against_cpu
from tests.support import cli
from tests.support.cuda.fixtures import gpu, needs_wheels
from tests.support.mpi import run_python


@pytest.mark.parametrize(
    ("ids", "count", "taken"),
    [
        ((), 2, [0, 1, 0, 1]),
        ((5, 3), 8, [5, 3, 5, 3]),
        ((5, 3, 1), 8, [5, 3, 5, 3]),
        ((7, 6, 2, 1), 8, [7, 6, 2, 1]),  # as long as the job
        ((), 1, [0, 0, 0, 0]),  # Slurm, with a GPU for each task
        ((0, 1), 1, [0, 0, 0, 0]),
    ],
)
def test_ranks_of_two_nodes_take_their_gpus(ids, count, taken):
    assert [discovery.choose_gpu(ids, count, rank, 4, rank % 2, 2) for rank in range(4)] == taken


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gpu_ids": (6,)}, "no GPU 6: this node has GPUs 0 to 1 .*CUDA_VISIBLE_DEVICES=6,7"),
        ({"gpu_ids": (-1,)}, "no GPU -1"),
        ({"ranks": 3, "local_ranks": 3}, "3 ranks run on a node with 2 GPUs"),
        ({"ranks": 2, "local_ranks": 2, "gpu_ids": (1,)}, "only GPU 1 is named"),
    ],
)
def test_a_gpu_that_is_not_there(fields, message, machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    with pytest.raises(UserError, match=message):
        gpu(**fields)


def test_unset_a_gpu_is_used_in_tf32_if_there_is_one(machine, monkeypatch):
    target = open_device(DeviceRequest()).target
    assert (target.kind, target.precision) == ("cuda", Precision.TF32)
    assert open_device(DeviceRequest(precision=Precision.FP64)).target.kind == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert open_device(DeviceRequest()).target.kind == "cpu"


def test_no_driver(monkeypatch):
    monkeypatch.setattr(libraries, "has_driver", lambda: False)
    assert gpu_count() == 0
    with pytest.raises(UserError, match=r"no NVIDIA driver.*--cpu"):
        gpu()
    assert "No usable GPU: no NVIDIA driver" in cli.run("device_query").stdout
    assert "no NVIDIA driver" in cli.refused("device_query", "--self-test")


def test_a_driver_but_no_cupy(monkeypatch, capsys):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(libraries, "has_driver", lambda: True)
    monkeypatch.setattr(libraries, "cupy", libraries.cupy.__wrapped__)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(UserError, match=r"CuPy cannot be imported.*pip install .*cuda13"):
        gpu()
    assert open_device(DeviceRequest()).target.kind == "cpu"
    assert "Not using this machine's GPU" in capsys.readouterr().err


@needs_wheels
def test_a_broken_cupy_is_reported_with_the_cause():
    script = """
import sys
from caffepy.devices.cuda import libraries
sys.modules["cupy._core"] = None
libraries.cupy()
"""
    message = run_python(1, "-c", script).stderr.splitlines()[-1]
    assert "CuPy cannot be imported (import of cupy._core halted" in message and "pip install" in message


@needs_wheels
@pytest.mark.skipif(libraries.has_driver(), reason="needs a machine with no driver")
def test_the_real_cupy_with_a_driver_too_old_for_it(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(libraries, "has_driver", lambda: True)
    with pytest.raises(UserError, match=r"driver supports CUDA 0.0, but CuPy was built for 1\d\.\d"):
        gpu()


def test_no_cublas(machine):
    del machine.libraries["cublas"]
    with pytest.raises(UserError, match=r"cuBLAS is not installed; run pip install"):
        gpu()


def test_a_gpu_that_another_process_has(machine, monkeypatch):
    def refuse(gpu):
        raise machine.runtime.CUDARuntimeError(46)

    monkeypatch.setattr(machine.runtime, "setDevice", refuse)
    with pytest.raises(UserError, match=r"GPU 0 cannot be opened .*nvidia-smi"):
        gpu()


@pytest.fixture
def installed(machine, monkeypatch):
    """Makes the stand-ins pass for a card, and for the libraries of a CUDA and a cuDNN version."""
    properties = machine.runtime.getDeviceProperties(0)
    capabilities = {12: (50, 60, 61, 70, 75, 80, 90, 100), 13: (75, 80, 90, 100)}

    def install(capability, cuda, cudnn):
        card = properties | {"major": capability // 10, "minor": capability % 10}
        monkeypatch.setattr(machine.runtime, "getDeviceProperties", lambda gpu: card)
        monkeypatch.setattr(machine.nvrtc, "getSupportedArchs", lambda: capabilities[cuda])
        machine.libraries["cudnn"].version = cudnn

    return install


@pytest.mark.parametrize(
    ("card", "precision", "message"),
    [
        ((70, 13, 92000), None, r"cannot compile for .*sm_70.*uninstall.*\[cuda12\]"),
        ((70, 12, 91100), None, r"cuDNN 9.11.0 does not support .*sm_70.*nvidia-cudnn-cu12<9.11"),
        ((61, 12, 92000), None, r"cuDNN 9.20.0 does not support .*sm_61.*nvidia-cudnn-cu12<9.11"),
        ((100, 12, 90100), None, r"cuDNN 9.1.0 does not support .*sm_100.*--upgrade"),
        ((120, 13, 92000), None, r"cannot compile for .*sm_120.*--upgrade"),
        ((37, 12, 91002), None, "too old for CUDA 12; pass --cpu"),
        ((75, 13, 92000), Precision.BF16, "cannot multiply bfloat16; use precision: FP32"),
    ],
)
def test_a_card_that_cannot_be_served_is_refused_at_once(card, precision, message, installed):
    installed(*card)
    with pytest.raises(UserError, match=message):
        gpu(precision)


def test_an_old_card_multiplies_in_full_precision_when_asked_for_tf32(installed):
    installed(61, 12, 91002)
    assert error_against_cpu(CHECKS["matrix products"], gpu(Precision.TF32)) < 3e-6


def test_planning_for_a_gpu_needs_no_cuda_package():
    script = """
import sys
sys.modules["cupy"] = sys.modules["cuda"] = None
from caffepy.devices import DeviceRequest, planning_target
print(planning_target(DeviceRequest("gpu")).kind)
"""
    assert run_python(1, "-c", script).stdout == "cuda\n"


def test_device_query_lists_cards_and_libraries(machine):
    machine.nccl = None
    text = cli.run("device_query", "--gpu", "2,5").stdout
    assert [line.split()[-1] for line in text.splitlines() if line.startswith("Device id")] == ["2", "5"]
    assert "9.0.0" in text.partition("cuDNN:")[2] and "missing; run pip" in text.partition("NCCL:")[2]
    assert "no GPU 9" in cli.refused("device_query", "--gpu", "9")


@pytest.mark.slow
def test_the_self_test_passes(anywhere):
    lines = cli.run("device_query", "--self-test").stdout.splitlines()
    assert sum(line.startswith("ok") for line in lines) > 50


@pytest.mark.slow
def test_the_self_test_reports_every_failure(machine, monkeypatch):
    monkeypatch.setattr(machine.libraries["cublas"], "_multiply", lambda *arguments: None)
    result = cli.run("device_query", "--self-test", status=1)
    assert result.stdout.count("FAILED") > 9 and "ok     BF16 strided copies" in result.stdout
    assert "checks failed" in result.stderr
