"""What saving and resuming a large classifier cost in caffepy and in BVLC Caffe.

Memory is the process's peak above that of the same run without a snapshot. Caffe's time to save ends when the
operating system has the data; caffepy's includes checksums and waiting for the disk.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from peers.process import CAFFE_PYTHON, ROOT

FEATURES = 256
NET = """
layer {{ name: "data" type: "DummyData" top: "x" top: "label"
  dummy_data_param {{ shape {{ dim: 2 dim: {features} }} shape {{ dim: 2 }} }} }}
layer {{ name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
  inner_product_param {{ num_output: {classes} weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }}
"""
SOLVER = 'net: "net" base_lr: 0.1 lr_policy: "fixed" momentum: 0.9 solver_mode: CPU snapshot_prefix: "run"'


def train(program: list[str], folder: Path, fields: str, *flags: str) -> tuple[float, str]:
    """The peak memory in MiB, and the log."""
    (folder / "solver").write_text(f"{SOLVER} {fields}")
    with open(folder / "log", "w+") as log:
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        command = [*program, "train", "-solver", "solver", *flags]
        process = subprocess.Popen(command, cwd=folder, env=environment, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    text = (folder / "log").read_text()
    if process.returncode:
        sys.exit(text)
    return usage.ru_maxrss / 1024, text


def seconds_between(log: str, first: str, last: str) -> float:
    stamps = (re.findall(rf"^I\d+ (\S+) .*\] {words}", log, re.MULTILINE)[0] for words in (first, last))
    start, end = (datetime.strptime(stamp, "%H:%M:%S.%f") for stamp in stamps)
    return (end - start).total_seconds() % 86400


def measure(program: list[str], classes: int) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "net").write_text(NET.format(features=FEATURES, classes=classes))
        plain, _ = train(program, folder, "max_iter: 1 snapshot_after_train: false")
        saving, log = train(program, folder, "max_iter: 1")
        resuming, _ = train(
            program, folder, "max_iter: 2 snapshot_after_train: false", "-snapshot", "run_iter_1.solverstate"
        )
    seconds = seconds_between(log, "Snapshotting to", "Optimization Done")
    return f"{plain:.0f} | {saving - plain:+.0f} | {resuming - plain:+.0f} | {seconds:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20,000 classes instead of 200,000")
    classes = 20_000 if parser.parse_args().quick else 200_000
    programs = {"caffepy": [sys.executable, "-m", "caffepy"]}
    if CAFFE_PYTHON.exists():
        programs["Caffe"] = [str(CAFFE_PYTHON.with_name("caffe"))]

    print(
        f"{classes:,} x {FEATURES} weights ({classes * FEATURES * 4 / 2**20:.0f} MiB), and as much history\n"
    )
    print("| | training, MiB | saving, MiB | resuming, MiB | saving, s |\n| --- | --- | --- | --- | --- |")
    for name, program in programs.items():
        print(f"| {name} | {measure(program, classes)} |")


if __name__ == "__main__":
    main()
