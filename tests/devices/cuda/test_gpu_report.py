"""tools/gpu_report, rehearsed under the stand-ins. No GPU is used."""

import importlib
import os
import re
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tests.support.paths import ROOT

STAGES = ["self-test", "recipe", "iresnet50", "nets", "ops", "tests"]
# The report must do without these.
ABSENT = ["grpc_tools", "matplotlib", "onnx", "onnxruntime", "plyvel", "psutil", "pygraphviz", "webdataset"]
FAILS_THEN_HANGS = """
import pathlib, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
def test_fails():
    raise RuntimeError("the cause")
def test_hangs():
    pathlib.Path("hanging").touch()
    time.sleep(60)
"""


def gpu_report(folder, *words, root=ROOT, **variables):
    variables = os.environ | variables | {"PYTHON": sys.executable}
    command = [root / "tools" / "gpu_report", *words]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=1800)


def sections(folder):
    """The text under each heading, as {"ops: passed": ...}."""
    _, *parts = re.split(r"^## (\S+ \w+).*", (folder / "gpu_report.md").read_text(), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.fixture
def stages(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    names = ("checks", "jobs", "recipe", "speed", "stage")
    return SimpleNamespace(**{name: importlib.import_module(f"gpu_stages.{name}") for name in names})


@pytest.fixture
def stage(stages, tmp_path):
    return stages.stage.Stage("nets", time.monotonic() + 100, stages.stage.Settings(tmp_path, True, None))


@pytest.mark.slow
def test_every_stage_passes_in_a_bare_copy_of_the_project(tmp_path):
    pytest.importorskip("torch")
    copy, absent = tmp_path / "caffepy", tmp_path / "absent"
    for name in ("benchmarks", "caffepy", "models", "tests", "tools"):
        shutil.copytree(ROOT / name, copy / name)
    shutil.copy(ROOT / "pyproject.toml", copy)
    absent.mkdir()
    for name in ABSENT:
        (absent / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    path = os.pathsep.join(filter(None, [str(absent), os.environ.get("PYTHONPATH")]))

    result = gpu_report(tmp_path, "--rehearse", root=copy, PYTHONPATH=path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "not measurements of any GPU" in (tmp_path / "gpu_report.md").read_text()
    report = sections(tmp_path)
    assert list(report) == [f"{name}: passed" for name in STAGES]
    assert "Stand-in, not a GPU" in report["self-test: passed"]
    assert "on 2 of 8 GPUs" in report["recipe: passed"] and "On the CPU: " in report["recipe: passed"]
    timed = re.findall(
        r"^\| \w+ \| 4 \| (\w+) \|(.*)", report["iresnet50: passed"] + report["nets: passed"], re.M
    )
    assert [precision for precision, _ in timed] == ["BF16", "TF32"]
    assert not any(" - " in cells for _, cells in timed)
    assert len(re.findall(r"^\| .+ \| \d+% \| \d+% \|", report["ops: passed"], re.M)) == 12 + 8


def test_the_chosen_stages_run_in_order_and_go_on_after_a_failure(tmp_path):
    result = gpu_report(tmp_path, "--rehearse", "--minutes", "0", "--stages", "ops", "self-test")
    assert result.returncode == 1 and "Failed: self-test, ops." in result.stdout
    report = sections(tmp_path)
    assert list(report) == ["self-test: FAILED", "ops: FAILED"]
    assert "Stopped after 0 s" in report["ops: FAILED"]


def test_without_a_gpu_it_says_so(tmp_path):
    result = gpu_report(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and "a GPU was asked for" in result.stderr
    assert "Traceback" not in result.stderr and not (tmp_path / "gpu_report.md").exists()


def test_tests_that_run_out_of_time_still_name_their_failures(stages, stage, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_two.py").write_text(FAILS_THEN_HANGS)
    wait = stages.stage.Command.wait

    def time_out_once_hanging(command, seconds):
        monkeypatch.setattr(stages.stage.Command, "wait", wait)
        while wait(command, 0.05) is None and not (tmp_path / "hanging").exists():
            pass

    monkeypatch.setattr(stages.stage.Command, "wait", time_out_once_hanging)
    stages.checks.run_pytest(stage)
    printed = capsys.readouterr().out
    assert stage.has_failed and "the cause" in printed and "Interrupted for lack of time" in printed


@pytest.mark.parametrize(
    ("gpu_losses", "fails"),
    [
        ({0: 10.01, 100: 6.3, 200: 3.0}, False),
        ({0: 10.5, 100: 6.0}, True),
        ({0: 10.0, 100: 7.0}, True),
        ({0: 10.0, 100: float("nan")}, True),
        ({0: 10.0}, True),
    ],
)
def test_a_curve_that_leaves_the_cpus_fails(gpu_losses, fails, stages, stage):
    stages.recipe.compare_losses(stage, gpu_losses, {0: 10.0, 100: 6.0})
    assert stage.has_failed == fails


@pytest.mark.parametrize(("their_loss", "fails"), [(7.01, False), (8.0, True), (float("nan"), True)])
def test_speeds_are_compared_only_between_nets_that_agree(their_loss, fails, stages, stage, capsys):
    speed = stages.speed
    ours, theirs = (speed.Case("lenet", "TF32", name) for name in (speed.UNFUSED, speed.EAGER))
    timings = {ours: speed.Timing(0.1, 7.0, 5 << 20), theirs: speed.Timing(0.25, their_loss, 9 << 20)}
    speed.print_table(stage, ["lenet"], ["TF32"], timings)
    assert "| lenet | 4 | TF32 | - | 40 | 16 | - | 2.50 | - | 5 | 9 |" in capsys.readouterr().out
    assert stage.has_failed == fails


@pytest.mark.parametrize(
    ("gibibytes", "batch"), [(80, 256), (32, 256), (24, 128), (11, 64), (8, 64), (6, 32)]
)
def test_a_small_card_gets_smaller_jobs(gibibytes, batch, stages, tmp_path, monkeypatch):
    monkeypatch.setattr(stages.jobs, "describe", lambda gpu: SimpleNamespace(memory_bytes=gibibytes << 30))
    settings = stages.stage.Settings(tmp_path, False, None)
    assert stages.jobs.batch_size("resnet50", settings) == batch
    assert stages.jobs.face_classes(settings) == 1_000_000 * batch // 256
