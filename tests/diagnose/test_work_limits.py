"""The steps of our nets, planned for a GPU, stay within the limits in benchmarks/work.py."""

import pytest

from benchmarks.work import CASES, gigabytes
from caffepy.diagnose.work import device_ops

# Limits that are not met, with the figure that must not grow. docs/benchmarks.md says why.
MISSED_GIGABYTES = {"mobileface": 23.65}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_ops_and_bytes(name):
    case = CASES[name]
    ops = device_ops(case.footprint().passes)
    assert len(ops) <= case.most_ops
    assert gigabytes(ops) <= MISSED_GIGABYTES.get(name, case.most_gigabytes)
