"""How each command's processor time and peak memory grow, from a usual size to ten times that.

The nets are tiny, so that only the cost of the axis shows. Every run has a fresh folder and one thread.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from typing import NamedTuple

from growth_jobs import AXES, CAFFEPY, Axis
from peers.process import ROOT

# A process inherits its parent's peak of memory, so a small one stands between this script and the job.
METER = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
sys.exit(status != 0)"""
HEADS = ["job", "axis", "size", "seconds", "ratio", "MiB", "bytes for each more", "of those, planned"]


class Cost(NamedTuple):
    seconds: float  # of all the job's processes
    peak: float  # in bytes, of the largest
    planned: float | None  # the dry run's host_peak


def output_of(words: list[str]) -> str:
    folders = {name: os.path.abspath(name) for name in ("CAFFEPY_STORE", "CAFFEPY_CACHE_DIR")}
    settings = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", **folders}
    done = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return done.stdout


def measure(axis: Axis, size: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        words = axis.prepare(size)
        seconds, peak = map(float, output_of([sys.executable, "-c", METER, *words]).split())
        if "train" not in words:
            return Cost(seconds, peak, None)
        plan = output_of([*CAFFEPY, "dry-run", "--solver", "solver.prototxt", "--json"])
        return Cost(seconds, peak, json.loads(plan)["host_peak"])


def row(axis: Axis, scale: float) -> list[str]:
    size = max(1, round(axis.usual * scale))
    usual, large = measure(axis, size), measure(axis, 10 * size)
    return [
        axis.job,
        axis.name,
        f"{size:,}",
        f"{usual.seconds:.1f}, {large.seconds:.1f}",
        f"{large.seconds / usual.seconds:.1f}",
        f"{usual.peak / 2**20:,.0f}, {large.peak / 2**20:,.0f}",
        f"{round((large.peak - usual.peak) / (9 * size)):,}",
        f"{(large.planned - usual.planned) / (9 * size):,.0f}" if large.planned and usual.planned else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows whose 'job: axis' holds one of these")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--quick", action="store_const", dest="scale", const=0.01, help="--scale 0.01")
    args = parser.parse_args()
    print(f"| {' | '.join(HEADS)} |\n{'| --- ' * len(HEADS)}|")
    for axis in AXES:
        if any(word in f"{axis.job}: {axis.name}" for word in args.words or [""]):
            print(f"| {' | '.join(row(axis, args.scale))} |", flush=True)


if __name__ == "__main__":
    main()
