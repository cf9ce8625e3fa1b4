"""Every case against finite differences, BVLC Caffe's recorded values, and our own other paths."""

from functools import cache

import numpy as np
import pytest

from caffepy.program import Precision
from tests.layers.record import RECORDED
from tests.support.bvlc import results_of
from tests.support.layers import Harness, all_cases, assert_close, cpu


def over(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.name)


@cache
def recorded():
    return {
        key: value
        for path in RECORDED.glob("*.npz")
        if path.stem != "drawn"
        for key, value in np.load(path).items()
    }


def test_case_names_are_unique():
    names = [case.name for case in all_cases()]
    assert len(names) == len(set(names))


@over(case for case in all_cases() if case.has_backward and case.true_gradient)
def test_gradients_match_finite_differences(case):
    harness = Harness(case, cpu(Precision.FP64))
    values = harness.values()
    results = harness.run(values)
    differentiated = [name for name in values if f"gradient of {name}" in results]
    assert differentiated
    step = 1e-6
    for name in differentiated:
        for trial in range(3):
            direction = case.draw(f"direction {trial}", values[name].shape)
            above, below = (
                harness.objective(values | {name: values[name] + s * direction}) for s in (step, -step)
            )
            slope = np.sum(results[f"gradient of {name}"] * direction)
            assert slope == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-6), name


@over(case for case in all_cases() if case.in_caffe)
def test_results_match_caffe(case):
    assert_close(Harness(case, cpu()).run(), results_of(case, recorded()), 1e-4)


@over(all_cases())
def test_float32_matches_float64_without_passes_or_reuse(case):
    plain = Harness(case, cpu(Precision.FP64), passes=False, reuse=False)
    assert_close(Harness(case, cpu()).run(), plain.run(), 1e-4)


@over(all_cases())
def test_bfloat16_stays_near_float32(case):
    exact, rounded = Harness(case, cpu()).run(), Harness(case, cpu(Precision.BF16)).run()
    # Rounding can flip a ReLU or a maximum, so single elements may be far off.
    for name, wanted in exact.items():
        error = np.linalg.norm(rounded[name].astype(np.float64) - wanted)
        assert error <= (0.3 if name.startswith("gradient") else 0.05) * np.linalg.norm(wanted) + 0.05, name
