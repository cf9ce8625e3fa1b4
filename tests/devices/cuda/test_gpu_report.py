"""A rehearsal of tools/gpu_report."""

import os
import subprocess
import sys

import pytest

from tests.support.cuda import environment
from tests.support.paths import ROOT


def gpu_report(folder, variables, *words):
    variables = os.environ | variables | {"PYTHON": sys.executable}
    command = [ROOT / "tools" / "gpu_report", *words]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_a_rehearsal_trains_in_both_frameworks_and_says_what_it_is(tmp_path):
    pytest.importorskip("torch")
    result = gpu_report(tmp_path, environment(), "--rehearse")
    assert result.returncode == 0, result.stdout + result.stderr
    report = (tmp_path / "gpu_report.md").read_text()
    assert "not measurements of any GPU" in report and "Stand-in, not a GPU" in report
    [row] = [line.split(" | ") for line in report.splitlines() if "ArcFace" in line]
    assert "-" not in (row[2], row[3], row[5])


@pytest.mark.slow
def test_it_goes_on_after_a_failure_and_lists_them_all(tmp_path):
    result = gpu_report(tmp_path, environment(), "--rehearse", "--minutes", "0")
    assert result.returncode == 1
    assert "### device_query" in result.stdout and "classes in caffepy" in result.stdout


def test_without_a_gpu_it_says_so(tmp_path):
    result = gpu_report(tmp_path, {"CUDA_VISIBLE_DEVICES": ""})
    assert (
        result.returncode == 1 and "a GPU was asked for" in result.stderr and "Traceback" not in result.stderr
    )
