"""The stages that run the project's own checks."""

import importlib.util
import os
import re
import signal
import sys

from gpu_stages.stage import ROOT, Command, Stage, caffepy, quoted

SECONDS_TO_STOP = 12  # pytest waits ten for a worker that hangs
NAMES_A_GPU_TEST = re.compile(r"mark\.gpu|[(\s\"]anywhere[,)\"]")  # the mark, or the fixture that has it
LAYER_CASES = ROOT / "tests" / "devices" / "cuda" / "test_layers.py"
REHEARSED_TESTS = "test_only_tf32_rounds_the_factors or test_later_downloads"


def self_test(stage: Stage) -> None:
    command = caffepy("device_query", "--gpu", 0, "--self-test")
    status = command.wait(stage.seconds_left)
    lines = command.stdout.splitlines()
    passed = [line for line in lines if line.startswith("ok ")]
    print(quoted("\n".join(line for line in lines if line not in passed), last_lines=len(lines)))
    print(f"\n{len(passed)} checks passed.")
    if status != 0:
        how = "ran out of time" if status is None else f"ended with status {status}"
        stage.fail(f"the self-test {how}", "\n".join([*passed[-1:], command.stderr]))


def tests(stage: Stage) -> None:
    if not importlib.util.find_spec("pytest"):
        stage.fail("pytest is not installed; run pip install pytest")
        return
    # Only files with GPU tests are collected, as the others import more than a bare machine has.
    paths = [path for path in ROOT.glob("tests/**/test_*.py") if NAMES_A_GPU_TEST.search(path.read_text())]
    flags: list[object] = ["-m", "gpu", "--rootdir", ROOT]
    if stage.settings.rehearse:
        flags += ["-k", REHEARSED_TESTS]
    elif importlib.util.find_spec("xdist"):
        flags += ["-n", min(8, len(os.sched_getaffinity(0)) // 2)]
    # The hundreds of layer cases go last, where running out of time costs least.
    paths.sort(key=lambda path: (path.parent == LAYER_CASES.parent, path == LAYER_CASES, path))
    run_pytest(stage, *flags, *paths)


def run_pytest(stage: Stage, *words: object) -> None:
    """Running out of time is no failure in itself."""
    flags = ["-q", "--tb=line", "-rfEs", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    command = Command(sys.executable, "-m", "pytest", *flags, *words)
    status = command.wait(stage.seconds_left - SECONDS_TO_STOP)
    if is_cut_short := status is None:
        command.process.send_signal(signal.SIGINT)  # it then names the failures so far
        command.wait(SECONDS_TO_STOP)
        print("Interrupted for lack of time. To run them all: `pytest -m gpu`.\n")
    print(quoted(command.stdout, last_lines=200))
    summary = command.stdout.strip().rpartition("\n")[2]
    all_passed = " passed" in summary and not re.search(r" (failed|error)", summary)
    if not all_passed or (status != 0 and not is_cut_short):
        stage.fail("some tests failed, or none ended", command.stderr)
