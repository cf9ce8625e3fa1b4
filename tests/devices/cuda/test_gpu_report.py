"""A rehearsal of tools/gpu_report."""

import argparse
import importlib
import os
import subprocess
import sys
import time

import pytest

from tests.support.cuda import environment
from tests.support.paths import ROOT

FAILS_THEN_HANGS = """
import pathlib, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
def test_fails():
    raise RuntimeError("the cause")
def test_hangs():
    pathlib.Path("hanging").touch()
    time.sleep(60)
"""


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


def test_tests_that_run_out_of_time_still_name_their_failures(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    report = importlib.import_module("gpu").Report(argparse.Namespace(minutes=8))
    (tmp_path / "test_two.py").write_text(FAILS_THEN_HANGS)
    communicate = subprocess.Popen.communicate

    def time_out_once_hanging(process, timeout):
        monkeypatch.setattr(subprocess.Popen, "communicate", communicate)
        while process.poll() is None and not (tmp_path / "hanging").exists():
            time.sleep(0.05)
        raise subprocess.TimeoutExpired(process.args, timeout)

    monkeypatch.setattr(subprocess.Popen, "communicate", time_out_once_hanging)
    assert report.stage("tests", "-m", "pytest", "-q", "--tb=line", limit=60, cwd=tmp_path) is None
    [failure] = report.failures
    assert "the cause" in failure and "stopped after 60 s" in failure


def test_without_a_gpu_it_says_so(tmp_path):
    result = gpu_report(tmp_path, {"CUDA_VISIBLE_DEVICES": ""})
    assert (
        result.returncode == 1 and "a GPU was asked for" in result.stderr and "Traceback" not in result.stderr
    )
