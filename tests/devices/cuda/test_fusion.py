"""When cuDNN's fused engines take over the work after a convolution."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from caffepy.devices.cuda import fusion
from caffepy.devices.cuda.cudnn import Constant
from caffepy.program import Job, Precision
from caffepy.program.ops import ConvGeometry, Direction
from caffepy.runtime.op_checks import TOLERANCES, CheckTrace, error_against_cpu
from tests.support.cuda import stand_ins
from tests.support.cuda.cudnn import FUSING_ENGINES, Engine
from tests.support.cuda.fixtures import gpu
from tests.support.cuda.machine import Machine

pytestmark = pytest.mark.usefixtures("no_earlier_choices")
CHANNELS = 64
[FUSING] = FUSING_ENGINES


@pytest.fixture(autouse=True)
def small_convolutions_are_fused(monkeypatch):
    monkeypatch.setattr(fusion, "WORTH_FUSING", 1)


def convolved(t, *, bias, x=None):
    """As a matrix with a row for each pixel."""
    x, w = x or t.input(2, CHANNELS, 5, 4), t.input(CHANNELS, CHANNELS, 1, 1)
    terms = t.input(CHANNELS, dtype=t.real) if bias else None
    return t.rows(t.conv(Direction.FORWARD, ConvGeometry(), x, w, t.like(x), terms), 1)


def biased(t):
    return [convolved(t, bias=True)]


def activated(t, *operands, bias=True, keeps_input=False, **scalars):
    x = convolved(t, bias=bias)
    y = t.like(x, reuse=True)
    given = {name: t.input(CHANNELS, dtype=t.real) for name in operands}
    given |= {name: t.input(*x.shape) for name in {"residual", "addend"} & {*operands}}
    t.kernel("affine_forward", x.shape, x=x, y=y, activated=True, **given, **scalars)
    return [y, x] if keeps_input else [y]


def normalized(t, *, bias=False):
    x, moments = convolved(t, bias=bias), t.empty((2, CHANNELS), np.dtype(np.float64))
    t.kernel("batch_moments", x.shape, x=x, moments=moments, share=0.5)
    return [x, moments.narrow(0, 0, 1), moments.narrow(0, 1, 1)]


# Each with the launches of our own kernels that are left.
FUSED = {
    "bias": (biased, 0),
    "ReLU": (activated, 0),
    "leaky ReLU of a residual": (lambda t: activated(t, "a", "b", "residual", bias=False, leak=0.25), 0),
    "PReLU whose input is kept": (lambda t: activated(t, "slope", keeps_input=True), 0),
    "ReLU, then a shortcut": (lambda t: activated(t, "addend"), 0),
    "statistics": (normalized, 1),
    "statistics after a bias": (partial(normalized, bias=True), 2),
}


def last_run(check, machine, precision=Precision.TF32, **fields):
    """The engine that ran last, and how many of our kernels a run launches. The results must be the CPU's."""
    device = gpu(precision, **fields)
    assert error_against_cpu(check, device) < TOLERANCES[precision]
    machine.runtime.counts.clear()
    error_against_cpu(check, device)
    launched_and_captured = 2
    return machine.libraries["cudnn"].executed[-1], machine.runtime.counts[
        "kernel launches"
    ] / launched_and_captured


@pytest.mark.parametrize("precision", [Precision.TF32, Precision.BF16], ids=lambda each: each.name)
@pytest.mark.parametrize("name", FUSED)
def test_a_fused_engine_takes_over(name, precision, machine):
    check, launches = FUSED[name]
    assert last_run(check, machine, precision) == ("fusing", launches)


@pytest.mark.parametrize(
    ("check", "engine"),
    [
        (activated, replace(FUSING, milliseconds=3.5)),
        (activated, replace(FUSING, name="refuses to run")),
        (activated, replace(FUSING, name="refuses capture")),
        (activated, replace(FUSING, workspace=1 << 30)),
        (activated, replace(FUSING, pointwise={Constant.POINTWISE_ADD: lambda x, bias: x})),
        (normalized, replace(FUSING, clears_sums=False)),
    ],
    ids=["slower", "failing", "outside graphs", "greedy", "drops the bias", "adds to old sums"],
)
def test_an_engine_that_is_no_better_is_passed_over(check, engine, machine):
    machine.libraries["cudnn"].fusing_engines = [engine]
    assert last_run(check, machine)[0] == "tensor core"


def test_the_fastest_engine_that_keeps_nan_wins(machine):
    hides_nan = Engine("hides NaN", 0.5, pointwise={Constant.POINTWISE_RELU_FWD: np.fmax})
    machine.libraries["cudnn"].fusing_engines = [hides_nan, FUSING, Engine("quick", 1)]
    assert last_run(activated, machine) == ("quick", 0)


def test_fp32_keeps_its_own_statistics(machine):
    assert last_run(normalized, machine, Precision.FP32) == ("atomic", 2)


def test_nothing_is_fused_in_a_deterministic_run(machine):
    assert last_run(activated, machine, deterministic=True) == ("plain", 2)


def test_a_variable_turns_fusion_off(machine, monkeypatch):
    monkeypatch.setenv("CAFFEPY_CUDNN_FUSION", "0")
    assert last_run(activated, machine) == ("tensor core", 2)


def test_a_result_that_lies_on_the_convolution_s_input_is_written_by_our_kernel(machine):
    def check(t):
        images = t.scale(t.input(2, CHANNELS, 5, 4), 2)
        x, y = convolved(t, bias=True, x=images), t.rows(images, 1)
        t.kernel("affine_forward", x.shape, x=x, y=y, activated=True)
        return [y]

    assert last_run(check, machine) == ("fusing", 2)


def test_a_trial_writes_to_memory_of_its_own_and_a_second_process_skips_it():
    def engines_run_by_compiling():
        with stand_ins(Machine()) as machine:
            device = gpu(Precision.TF32)
            t, memory = CheckTrace(Job(device.target)), device.allocate(1 << 24)
            normalized(t)
            places = {x.buffer: index << 20 for index, x in enumerate(x for op in t.ops for x in op.tensors)}
            device.compile(t.ops, lambda x: memory.address + places[x.buffer])
            assert not device.download(memory.address, 1 << 24).any() and not device.context.gpu.has_retired
            return set(machine.libraries["cudnn"].executed)

    assert "fusing" in engines_run_by_compiling()
    assert not engines_run_by_compiling()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [Precision.TF32, Precision.BF16], ids=lambda each: each.name)
@pytest.mark.parametrize("name", FUSED)
def test_on_hardware_whichever_path_wins_is_right(name, precision):
    assert error_against_cpu(FUSED[name][0], gpu(precision)) < TOLERANCES[precision]
