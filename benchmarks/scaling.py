"""Measures how training scales over ranks on the CPU, and the fixed costs of a step and of starting.

Every rank has one thread, and the contestants take turns. "Side by side" is two separate jobs at once: what
the machine itself allows two busy processes. Times are medians. Two ranks go at the pace of the slower
core, so their fastest steps are compared too. The network part needs root, to make two network namespaces.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from peers import benchmark_net, is_installed, write_job
from peers.process import HERE, KEEP_FREED_MEMORY, ROOT

sys.path.append(str(ROOT))

from caffepy.devices import DeviceRequest, open_device
from caffepy.program import Job, Trace
from caffepy.runtime import Runtime
from tests.support import mpi, network

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


class Team:
    """The ranks of one job, which sleep between orders."""

    def __init__(self, launcher: Sequence[str], job: Path, *settings: str) -> None:
        self._log = tempfile.NamedTemporaryFile("w+", dir=job, delete=False)  # noqa: SIM115
        self._process = subprocess.Popen(
            [*launcher, sys.executable, HERE / "ranked_worker.py", *settings],
            cwd=job,
            env=mpi.environment(ONE_THREAD | (KEEP_FREED_MEMORY if settings[0] == "torch" else {})),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def order(self, name: str, count: int = 1) -> "Team":
        print(json.dumps([name, count]), file=self._process.stdin, flush=True)
        return self

    def results(self) -> list[tuple[float, Any]]:
        """The seconds and the value of each repetition."""
        assert self._process.stdout
        if not (answer := self._process.stdout.readline()):
            raise SystemExit(f"a job stopped; its log ends:\n{Path(self._log.name).read_text()[-2000:]}")
        return [(seconds, value) for seconds, value in json.loads(answer)]

    def seconds(self) -> list[float]:
        return [seconds for seconds, _ in self.results()]

    def close(self) -> None:
        self._process.communicate()
        self._log.close()


@contextmanager
def job_for(name: str, batch_size: int | None) -> Iterator[tuple[Path, ExitStack]]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        write_job(benchmark_net(name, batch_size), Path(folder))
        yield Path(folder), stack


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def two_ranks(name: str, batch_size: int | None, rounds: int) -> None:
    kinds = {"caffepy": ("caffepy",)}
    if is_installed("torch"):
        kinds["PyTorch DDP"] = ("torch", "channels_last")
    with job_for(name, batch_size) as (job, stack):
        contests = {}
        for kind, settings in kinds.items():
            alone, beside, pair = (Team(mpi.launcher(ranks), job, *settings) for ranks in (1, 1, 2))
            contests |= {(kind, "one"): [alone], (kind, "apart"): [alone, beside], (kind, "two"): [pair]}
            for team in (alone, beside, pair):
                stack.callback(team.close)
        for teams in contests.values():
            teams[-1].order("step").results()
        times = defaultdict(list)
        for _ in range(rounds):
            for contest, teams in contests.items():
                running = [team.order("step") for team in teams]
                times[contest].append(max(team.seconds()[0] for team in running))
    for kind in kinds:
        one, apart, two = (median(times[kind, contest]) for contest in ("one", "apart", "two"))
        against = f"{two / median(times['caffepy', 'two']):.2f}x"
        row(
            name,
            kind,
            *(f"{1000 * t:.0f}" for t in (one, apart, two)),
            f"{one / two:.0%}",
            f"{min(times[kind, 'one']) / min(times[kind, 'two']):.0%}",
            f"{apart / two:.0%}",
            against,
        )


def across_a_link(name: str, batch_size: int | None, rounds: int) -> None:
    with network.two_nodes() as link, job_for(name, batch_size) as (job, stack):
        teams = {
            mode: Team(link.launcher((1, 1)), job, "caffepy", mode) for mode in ("LAYER_WISE", "BATCH_WISE")
        }
        for team in teams.values():
            stack.callback(team.close)
            team.order("step").results()
        for rate in ("bare", "1gbit"):
            if rate != "bare":
                link.limit(rate)
            alone, waits, steps, buckets = defaultdict(list), defaultdict(list), defaultdict(list), {}
            for _ in range(rounds):
                for mode, team in teams.items():
                    seconds, (buckets[mode], *_) = zip(*team.order("reduce", 3).results(), strict=True)
                    alone[mode] += seconds
                    waits[mode].append(team.order("wait").results()[0][1])
                    steps[mode] += team.order("step").seconds()
            for mode in teams:
                total, wait, step = median(alone[mode]), median(waits[mode]), median(steps[mode])
                saved, hidden = 1 - total / median(alone["LAYER_WISE"]), max(0, 1 - wait / total)
                times = (f"{1000 * total:.1f}", f"{saved:.0%}", f"{1000 * wait:.1f}", f"{hidden:.0%}")
                row(rate, mode, buckets[mode], *times, f"{1000 * step:.0f}")


def seconds_to_first_step(name: str) -> float:
    """From starting `caffepy train` until its first step begins."""
    with job_for(name, None) as (job, _):
        with (job / "solver.prototxt").open("a") as solver:
            solver.write("max_iter: 1 snapshot_after_train: false")
        start = time.perf_counter()
        with mpi.start(1, "-m", "caffepy", "train", "--solver", "solver.prototxt", cwd=job) as process:
            next(line for line in process.stderr if "] Learning Rate Policy" in line)
            seconds = time.perf_counter() - start
            process.kill()
    return seconds


def replay_microseconds(threads: int, ops: int = 2000) -> float:
    """The time of an op that has next to nothing to do."""
    device = open_device(DeviceRequest("cpu", threads=threads))
    trace = Trace(Job(device.target))
    x = trace.full((16,), 1)
    for _ in range(ops - 1):
        x = trace.combine(1, x, shift=1)
    trace.keep(x)
    executable = Runtime(device, trace.job).load(trace.program())
    laps = []
    for _ in range(50):
        start = time.perf_counter()
        executable.run()
        laps.append(time.perf_counter() - start)
    assert executable.read(x)[0] == ops
    return 1e6 * median(laps) / ops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of resnet20, face20, network and fixed (default: all)")
    parser.add_argument("--quick", action="store_true", help="small batches and few rounds")
    args = parser.parse_args()
    parts = args.parts or ["resnet20", "face20", "network", "fixed"]
    batch_size = 4 if args.quick else None

    if nets := [part for part in parts if part not in ("network", "fixed")]:
        times = ("1 rank, ms", "side by side, ms", "2 ranks, ms")
        shares = ("of 1 rank's speed", "the same, by fastest steps", "of side by side")
        header("net", "framework", *times, *shares, "step over caffepy's")
        for name in nets:
            two_ranks(name, batch_size, rounds=2 if args.quick else 15 if name == "face20" else 41)
    if "network" in parts and network.AVAILABLE:
        columns = ("buckets", "communication, ms", "saved", "waited for, ms", "hidden", "step, ms")
        header("mobileface, link", "comm_mode", *columns)
        across_a_link("mobileface", batch_size, rounds=2 if args.quick else 9)
    if "fixed" in parts:
        threads = len(os.sched_getaffinity(0))
        header("fixed cost", "time")
        start = median(seconds_to_first_step("resnet50") for _ in range(1 if args.quick else 3))
        row("start to first step, resnet50", f"{start:.2f} s")
        row(f"replay of one op, {threads} threads", f"{replay_microseconds(threads):.2f} us")


if __name__ == "__main__":
    main()
