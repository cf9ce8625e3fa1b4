"""Every layer case, on the CUDA device against the CPU."""

import functools

import numpy as np
import pytest

from caffepy.devices.cuda import tailoring
from caffepy.program import Precision
from tests.support.cuda import stand_ins
from tests.support.cuda.fixtures import gpu
from tests.support.layers import Harness, all_cases, assert_close, cpu

CASES = {case.name: case for case in all_cases()}


@functools.cache
def on_cpu(name, precision=Precision.FP32):
    return Harness(CASES[name], cpu(precision)).run()


@pytest.mark.parametrize("name", CASES)
def test_float32_launched_and_replayed(name, anywhere):
    harness = Harness(CASES[name], gpu())
    for _ in range(2):
        assert_close(harness.run(), on_cpu(name), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_bfloat16(name, anywhere):
    results = Harness(CASES[name], gpu(Precision.BF16)).run()
    # The devices round at different points, which can flip a ReLU or a maximum.
    for key, wanted in on_cpu(name, Precision.BF16).items():
        error = np.linalg.norm(results[key].astype(np.float64) - wanted)
        assert error <= (0.3 if key.startswith("gradient") else 0.05) * np.linalg.norm(wanted) + 0.05, key


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_tailored_kernels_on_hardware(name, monkeypatch):
    monkeypatch.setattr(tailoring, "WORTH_COMPILING", 0)
    assert_close(Harness(CASES[name], gpu()).run(), on_cpu(name), 1e-4)


@pytest.mark.slow
def test_tailored_kernels_under_the_stand_ins(monkeypatch):
    """One case only: the host's compiler takes a second for each binary."""
    monkeypatch.setattr(tailoring, "WORTH_COMPILING", 32)
    name = next(
        name for name, case in CASES.items() if all(f'"{x}"' in case.layers for x in ("BatchNorm", "ReLU"))
    )
    with stand_ins():
        assert_close(Harness(CASES[name], gpu()).run(), on_cpu(name), 1e-4)
