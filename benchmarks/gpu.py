"""Runs the GPU tests, then times training beside PyTorch, and writes one report. tools/gpu_report starts it.

Both frameworks use bfloat16 and a batch that is already on the GPU. PyTorch is channels-last, with autocast,
cudnn.benchmark and fused SGD. Whatever fails is listed, and the rest goes on.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from peers import benchmark_net, write_job
from peers.job import SOLVER

from caffepy import files, log
from caffepy.devices import require_gpus
from caffepy.devices.cuda.discovery import describe
from caffepy.errors import UserError

ROOT = Path(__file__).resolve().parents[1]
SECONDS_TO_STOP = 15  # pytest waits ten for a worker that hangs
# The batch of each net, and the speed aimed at as a multiple of eager PyTorch's.
NETS = {
    "lenet": (1024, None),
    "resnet20": (256, 2.0),
    "face20": (256, 1.25),
    "mobileface": (256, 2.0),
    "resnet50": (256, 1.25),
}
HEAD = """
layer {{ name: "data" type: "Input" top: "data" top: "label"
  input_param {{ shape {{ dim: [{batch}, 512] }} shape {{ dim: {batch} }} }} }}
layer {{ name: "feature" type: "InnerProduct" bottom: "data" top: "feature"
  inner_product_param {{ num_output: 512 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "head" type: "InnerProductSoftmaxWithLoss" bottom: "feature" bottom: "label" top: "loss"
  inner_product_param {{ num_output: {classes} bias_term: false
    weight_filler {{ type: "gaussian" std: 0.01 }} }}
  margin_param {{ scale: 64 m2: 0.5 }} }}
"""


@dataclass
class Job:
    name: str
    folder: Path
    batch: int
    goal: float | None = None
    results: dict[str, dict[str, float]] = field(default_factory=dict)


def stop(process: "subprocess.Popen[str]") -> str:
    """Ends it with any ranks that it started, and gives its output. pytest names its failures only if it is
    interrupted first."""
    with suppress(ProcessLookupError):
        try:
            os.killpg(process.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=SECONDS_TO_STOP)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    return "".join(process.communicate())


class Report:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.deadline = time.monotonic() + args.minutes * 60 - SECONDS_TO_STOP - 5
        self.notes: list[str] = []
        self.failures: list[str] = []

    def python(self, *words: object, limit: float, cwd: Path = ROOT) -> tuple[bool, str]:
        """Whether it succeeded, and what it printed: on success, to stdout alone."""
        if (limit := min(limit, self.deadline - time.monotonic())) <= 0:
            return False, "not started: the time was up; raise --minutes"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, *map(str, words)]
        with subprocess.Popen(command, cwd=cwd, text=True, start_new_session=True, **pipes) as process:
            try:
                stdout, stderr = process.communicate(timeout=limit)
            except BaseException as error:
                output = stop(process)
                if not isinstance(error, subprocess.TimeoutExpired):
                    raise
                return False, f"{output}\nstopped after {limit:.0f} s"
        return not process.returncode, stdout + stderr * bool(process.returncode)

    def stage(self, name: str, *words: object, limit: float, cwd: Path = ROOT) -> str | None:
        log.info(name)
        succeeded, output = self.python(*words, limit=limit, cwd=cwd)
        if not succeeded:
            self.failures.append(f"### {name}\n\n````\n{output.strip()}\n````")
        return output if succeeded else None

    def check(self) -> None:
        test = [] if self.args.rehearse else ["--self-test"]
        query = self.stage("device_query", "-m", "caffepy", "device_query", "--gpu", 0, *test, limit=90) or ""
        self.notes.append(
            "```\n" + "\n".join(x for x in query.splitlines() if not x.startswith("ok ")) + "\n```"
        )
        if not self.args.rehearse:
            workers = ["-n", 4] if importlib.util.find_spec("xdist") else []
            words = ["-m", "pytest", "-m", "gpu", "-q", "--tb=line", "-rfE", *workers]
            output = self.stage("pytest -m gpu", *words, limit=self.args.minutes * 22)
            self.notes.append(f"`pytest -m gpu`: {output.splitlines()[-1] if output else 'FAILED'}")

    def worker(self, kind: str, seconds: float) -> list[object]:
        return [
            ROOT / "benchmarks/peers/gpu_worker.py",
            kind,
            seconds,
            "cpu" if self.args.rehearse else "cuda",
        ]

    def measure(self, job: Job, kind: str) -> None:
        words = self.worker(kind, 0 if self.args.rehearse else 1.5)
        if output := self.stage(
            f"{job.name} in {kind}", *words, limit=self.args.minutes * 12, cwd=job.folder
        ):
            job.results[kind] = json.loads(output.splitlines()[-1])

    def compare_losses(self, job: Job) -> None:
        losses = {kind: result["first_loss"] for kind, result in job.results.items()}
        if losses and not np.ptp(list(losses.values())) <= 0.05 * min(losses.values()):
            self.failures.append(f"### {job.name}: the first losses differ\n\n{losses}")


def write_jobs(report: Report, folder: Path) -> list[Job]:
    jobs, rehearse = [], report.args.rehearse
    for name, (batch, goal) in list(NETS.items())[: 1 if rehearse else None]:
        job = Job(name, folder / name, 4 if rehearse else batch, goal)
        job.folder.mkdir()
        try:
            write_job(benchmark_net(name, job.batch), job.folder)
            jobs.append(job)
        except UserError as error:
            report.notes.append(f"{name} was left out: {error}")
    classes = 1000 if rehearse else 1_000_000 if describe(0).memory_bytes > 36 << 30 else 200_000
    head, random = Job(f"ArcFace head, {classes:,} classes", folder, 512), np.random.default_rng(1)
    (folder / "net.prototxt").write_text(HEAD.format(batch=head.batch, classes=classes))
    (folder / "solver.prototxt").write_text(SOLVER)
    data = random.standard_normal((head.batch, 512), np.float32)
    np.savez(folder / "batch.npz", data=data, label=random.integers(classes, size=head.batch))
    return [*jobs, head]


def table(jobs: list[Job]) -> str:
    kinds = ("caffepy", "torch", "torch-compiled")
    rows = [
        "| job | batch | caffepy, samples/s | PyTorch eager | compiled | times eager | goal | times compiled "
        "| caffepy, MiB | eager, MiB |",
        "| --- |" + " ---: |" * 9,
    ]
    for job in jobs:
        ours, eager, compiled = results = [job.results.get(kind) for kind in kinds]
        speeds = [each and f"{job.batch / each['seconds']:,.0f}" for each in results]
        ratios = [ours and each and f"{each['seconds'] / ours['seconds']:.2f}" for each in (eager, compiled)]
        memory = [each and f"{each['bytes'] / 2**20:,.0f}" for each in (ours, eager)]
        cells = [job.name, job.batch, *speeds, ratios[0], job.goal, ratios[1], *memory]
        rows.append("| " + " | ".join(str(cell or "-") for cell in cells) + " |")
    return "\n".join(rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu_report", description=__doc__)
    parser.add_argument("--output", default="gpu_report.md", metavar="FILE")
    parser.add_argument("--minutes", type=float, default=8, help="the time allowed in all (default: 8)")
    parser.add_argument(
        "--rehearse",
        "--quick",
        action="store_true",
        help="check this script: tiny jobs, PyTorch on the CPU, no tests",
    )
    report = Report(parser.parse_args())
    require_gpus()
    files.write_text(report.args.output, "unfinished\n")
    peers = ["torch"] if importlib.util.find_spec("torch") else []
    if not peers:
        report.notes.append("PyTorch is not installed, so there is nothing to compare with.")
    if report.args.rehearse:
        report.notes.append("**A rehearsal. These figures are not measurements of any GPU.**")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        jobs = write_jobs(report, Path(folder))
        to_compile = jobs if peers and not report.args.rehearse else []
        # torch.compile fills its cache while the tests run. Nothing is timed until both are over.
        words, limit = report.worker("torch-compiled", 0), report.args.minutes * 12
        warming = [
            pool.submit(report.python, *words, limit=limit, cwd=job.folder) for job in to_compile[::-1]
        ]
        report.check()
        for each in warming:
            each.cancel()
        pool.shutdown()
        for job in jobs:
            for kind in ("caffepy", *peers):
                report.measure(job, kind)
        for job in to_compile[::-1]:
            report.measure(job, "torch-compiled")
    for job in jobs:
        report.compare_losses(job)
    verdict = f"## Failures: {len(report.failures)}"
    text = "\n\n".join(["# GPU report", *report.notes, table(jobs), verdict, *report.failures]) + "\n"
    files.write_text(report.args.output, text)
    print(text)
    return 1 if report.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        sys.exit(f"gpu_report: {error}")
