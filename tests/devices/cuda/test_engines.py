"""Which of cuDNN's engines is chosen. The stand-in's are listed in tests/support/cuda/cudnn.py."""

import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest

from caffepy.devices.cuda import cache, engines
from caffepy.program import Job, Precision
from caffepy.program.ops import Conv, ConvGeometry
from caffepy.runtime.op_checks import CHECKS, TOLERANCES, CheckTrace, convolutions, error_against_cpu
from tests.support.cuda import stand_ins
from tests.support.cuda.cudnn import ENGINES
from tests.support.cuda.fixtures import gpu
from tests.support.cuda.machine import Machine

pytestmark = pytest.mark.usefixtures("no_earlier_choices")
# For an H100, cuDNN offers the engines that real nets use only at such widths, and not at the self-test's.
WIDE = {
    "3x3": ((64, 64, 3, 3), ConvGeometry(pad=(1, 1))),
    "3x3, stride 2": ((128, 64, 3, 3), ConvGeometry((2, 2), (1, 1))),
    "1x1, stride 2": ((128, 64, 1, 1), ConvGeometry((2, 2))),
    "depthwise": ((64, 1, 3, 3), ConvGeometry(pad=(1, 1), groups=64)),
}


def executed(precision, offered=ENGINES, **fields):
    with stand_ins(Machine()) as machine:
        cudnn = machine.libraries["cudnn"]
        cudnn.engines = offered
        assert error_against_cpu(CHECKS["convolution 3x3"], gpu(precision, **fields)) < TOLERANCES[precision]
        return cudnn.executed


@pytest.mark.parametrize(
    ("precision", "deterministic", "chosen"),
    [
        (Precision.TF32, False, "tensor core"),  # the fastest in a graph, though the slowest to launch
        (Precision.FP32, False, "atomic"),
        (Precision.TF32, True, "plain"),  # the first, though not the fastest
    ],
)
def test_the_choice_keeps_precision_and_determinism(precision, deterministic, chosen):
    assert set(executed(precision, deterministic=deterministic)[-27:]) == {chosen}


def test_a_second_process_does_not_time_the_engines_again():
    assert len(executed(Precision.TF32)) > 27
    assert executed(Precision.TF32) == ["tensor core"] * 27


def test_a_layer_whose_shape_keeps_changing_takes_the_first_engine_untimed(machine, tmp_path):
    device, cudnn = gpu(Precision.TF32), machine.libraries["cudnn"]
    memory, tried = device.allocate(1 << 20), []
    for width in (5, 6, 7, 8, 9, 5):
        t = CheckTrace(Job(device.target))
        convolutions(t, (1, 8, 5, width), (8, 8, 3, 3), ConvGeometry())
        cudnn.executed.clear()
        device.compile([next(op for op in t.ops if isinstance(op, Conv))], lambda tensor: memory.address)
        tried.append("tensor core" in cudnn.executed)
    assert tried == [True, True, True, False, False, False]
    assert len(list(tmp_path.rglob("*.engine"))) == 3


def test_with_no_usable_engine_the_patches_take_over(capsys):
    assert not executed(Precision.FP32, ENGINES[:5])
    assert "no cuDNN engine takes its conv_forward" in capsys.readouterr().err


def test_an_engine_that_cannot_be_captured_is_better_than_none(capsys):
    assert set(executed(Precision.FP32, ENGINES[:6])) == {"refuses capture"}
    assert "cannot be captured" in capsys.readouterr().err


@pytest.mark.parametrize("precision", [Precision.TF32, Precision.BF16], ids=lambda each: each.name)
@pytest.mark.parametrize(
    ("name", "place"),
    [
        pytest.param("1x1, stride 2", stand_ins, marks=pytest.mark.slow),
        *(pytest.param(name, nullcontext, marks=pytest.mark.gpu, id=f"{name}-hardware") for name in WIDE),
    ],
)
def test_every_engine_that_could_win_is_right(name, place, precision, monkeypatch):
    filters, geometry = WIDE[name]
    check = partial(convolutions, image=(8, 64, 14, 14), filters=filters, geometry=geometry)
    try_out, runnable = engines.Engines._try_out, []

    def rigged(self, *arguments, timed):
        costs = try_out(self, *arguments, timed=True)
        running = [index for index, cost in enumerate(costs) if cost < math.inf]
        runnable.append(len(running))
        return [index != running[turn % len(running)] for index in range(len(costs))]

    monkeypatch.setattr(engines.Engines, "_try_out", rigged)
    monkeypatch.setattr(engines, "cached", lambda key, suffix, make: make())
    with place():
        device, turn = gpu(precision), 0
        while turn < max(runnable, default=1):
            monkeypatch.setattr(device.resources.engines, "_chosen", {})
            assert error_against_cpu(check, device) < TOLERANCES[precision], f"candidate {turn}"
            turn += 1
    assert turn > 1


def test_the_memory_of_a_trial_is_given_back_at_once(machine):
    device = gpu()
    t = CheckTrace(Job(device.target))
    CHECKS["convolution 3x3"](t)
    convolution = next(op for op in t.ops if isinstance(op, Conv))
    memory = device.allocate(max(tensor.nbytes for tensor in convolution.tensors))
    before = machine.runtime.memory.used()
    device.compile([convolution], lambda tensor: memory.address)
    assert machine.libraries["cudnn"].executed and machine.runtime.memory.used() == before


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert cache.cached("key", ".bin", lambda: b"value") == b"value"


def test_of_those_that_start_together_one_compiles(tmp_path, monkeypatch):
    def make():
        time.sleep(0.05)
        return uuid.uuid4().bytes

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: cache.cached("key", ".bin", make), range(8)))) == 1
