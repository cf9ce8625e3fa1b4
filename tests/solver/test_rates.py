import math

import pytest
from google.protobuf import text_format

from caffepy.errors import UserError
from caffepy.schema import pb
from caffepy.solver.rates import RateSchedule


def schedule(text):
    return RateSchedule(text_format.Parse(f"base_lr: 2 {text}", pb.SolverParameter()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lr_policy: 'fixed'", [2, 2, 2]),
        ("lr_policy: 'step' gamma: 0.5 stepsize: 2", [2, 2, 1, 1, 0.5]),
        ("lr_policy: 'multistep' gamma: 0.5 stepvalue: [1, 1, 4]", [2, 1, 0.5, 0.5, 0.25, 0.25]),
        ("lr_policy: 'exp' gamma: 0.5", [2, 1, 0.5]),
        ("lr_policy: 'exp10' stepsize: 2", [2, 2 / math.sqrt(10), 0.2]),
        ("lr_policy: 'inv' gamma: 1 power: 2", [2, 0.5, 2 / 9]),
        ("lr_policy: 'poly' power: 2 max_iter: 2", [2, 0.5, 0, 0]),
        ("lr_policy: 'sigmoid' gamma: 1 stepsize: 1", [2 / (1 + math.e), 1, 2 / (1 + 1 / math.e)]),
        ("lr_policy: 'sigmoid' gamma: -1000 stepsize: 1", [2, 1, 0]),
        ("lr_policy: 'cosine' max_iter: 3", [2, 1.5, 0.5, 0, 0]),
        ("lr_policy: 'fixed' warmup_iter: 2 warmup_start_lr: 1", [1, 1.5, 2, 2]),
        ("lr_policy: 'cosine' warmup_iter: 2 max_iter: 4", [0, 1, 2, 1, 0]),
        ("lr_policy: 'linear' warmup_iter: 2 max_iter: 6", [0, 1, 2, 1.5, 1, 0.5, 0, 0]),
    ],
)
def test_policies(text, expected):
    rates = schedule(text)
    assert [rates.rate(iteration) for iteration in range(len(expected))] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lr_policy is not set"),
        ("lr_policy: 'cosin'", "Did you mean 'cosine'"),
        ("lr_policy: 'step' gamma: 0.1", "needs stepsize above 0"),
        ("lr_policy: 'multistep' stepvalue: 5", "needs gamma above 0"),
        ("lr_policy: 'poly'", "needs max_iter above 0"),
    ],
)
def test_an_incomplete_policy_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        schedule(text)
