"""The bfloat16 code of each instruction set. test_cpu_products.py tries more shapes, on the best one."""

import itertools

import numpy as np
import pytest

from caffepy.devices import DeviceRequest, open_device
from caffepy.devices.cpu.library import instruction_sets
from caffepy.program import Job, Role, Tensor, Trace
from caffepy.program.dtypes import BFLOAT16
from caffepy.program.ops import ConvGeometry
from caffepy.runtime import Runtime
from tests.devices.test_cpu_products import check_conv, check_gemm
from tests.support.instruction_sets import marks_for


@pytest.fixture(
    params=[pytest.param(each, marks=marks_for(each)) for each in instruction_sets()], autouse=True
)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("CAFFEPY_CPU_ISA", request.param)


def through_bfloat16(values):
    device = open_device(DeviceRequest(mode="cpu", threads=1))
    runtime = Runtime(device, Job(device.target))
    given, trace = Tensor.allocate("given", values.shape, values.dtype, Role.DATA), Trace(runtime.job)
    result = trace.cast(trace.cast(given, BFLOAT16), values.dtype)
    trace.keep(result)
    executable = runtime.load(trace.program())
    runtime.memory.write(given, values)
    executable.run()
    return executable.read(result)


def test_kernels_round_to_the_nearest_with_ties_to_even():
    upper_halves = [0x0000, 0x3F80, 0x3F81, 0x3FFF, 0x7F7F, 0x7F80, 0x7FFF, 0x4049, 0xBF80, 0xFF80, 0xFFFF]
    lower_halves = [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF]
    bits = [upper << 16 | lower for upper in upper_halves for lower in lower_halves if upper or not lower]
    values = np.array(bits, np.uint32).view(np.float32)  # 61, so that whole vectors and a tail have some
    with np.errstate(invalid="ignore"):
        expected = values.astype(BFLOAT16).astype(np.float32)
    np.testing.assert_array_equal(through_bfloat16(values), expected)


@pytest.mark.parametrize("shape", [(30, 70, 64), (13, 33, 41), (60, 300, 1300), (2, 300, 260)])
def test_matrix_products_round_once(shape):
    rng = np.random.default_rng(0)
    for transposed in itertools.product([False, True], repeat=2):
        check_gemm(rng, BFLOAT16, *shape, transposed, threads=1)


@pytest.mark.parametrize(
    ("x_shape", "filters", "taps", "stride", "groups"),
    [
        pytest.param((3, 9, 9, 64), 128, 1, 1, 1, id="pointwise"),
        pytest.param((3, 9, 8, 40), 70, 1, 2, 1, id="strided pointwise"),
        pytest.param((2, 9, 9, 41), 41, 3, 1, 41, id="depthwise"),
        pytest.param((8, 14, 14, 35), 37, 3, 1, 1, id="Winograd"),
        pytest.param((2, 5, 5, 70), 21, 3, 3, 1, id="direct, in two blocks"),
    ],
)
def test_convolutions_round_once(x_shape, filters, taps, stride, groups):
    geometry = ConvGeometry((stride, stride), (taps // 2, taps // 2), groups=groups)
    check_conv(np.random.default_rng(1), BFLOAT16, x_shape, filters, (taps, taps), geometry, threads=2)
