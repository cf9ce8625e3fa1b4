"""Shows how the ops of a training step would divide among many threads, on a machine that has few.

Each op is cut as for --threads, and its tasks are run one after another and counted. The speed-up is a
bound from that tiling: it takes a loop's tasks as equal, and leaves out memory bandwidth and waking threads.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from peers import BENCH_NETS, benchmark_net, write_job
from peers.caffepy_solver import job_solver
from peers.turns import print_heads, print_row

from caffepy.devices import DeviceRequest
from caffepy.devices.cpu import build, device
from caffepy.errors import UserError
from caffepy.program.ops import Op

SMALL_SECONDS = 100e-6  # an op that one thread does sooner gains little from waking 64
REPEATS = 2


@dataclass(frozen=True)
class Division:
    op: Op
    seconds: float
    shared_seconds: float
    tasks: int  # in its longest loop


def install_counter(folder: Path) -> ctypes.CDLL:
    """Loaded first, it is what the kernels' libraries find in place of the threads."""
    source, library = Path(__file__).with_name("count_tasks.cpp"), folder / "count_tasks.so"
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", f"-I{build.NATIVE}", source, "-o", library], check=True)
    counter = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    device.runner = lambda: counter
    return counter


def divisions(job: Path, threads: int, counter: ctypes.CDLL) -> list[Division]:
    solver = job_solver(job, DeviceRequest(mode="cpu", threads=threads))
    solver.stepper.advance()
    executable = solver.training.step.passes[0].executable
    tally = (ctypes.c_double * 4).in_dll(counter, "tally")

    def divide(index: int, op: Op) -> Division:
        executable.run(index, index + 1)
        seconds, shared_seconds, _, tasks = tally
        return Division(op, seconds, shared_seconds, int(tasks))

    steps = [[divide(index, op) for index, op in enumerate(executable.program.ops)] for _ in range(REPEATS)]
    return [min(tries, key=lambda each: each.seconds) for tries in zip(*steps, strict=True)]


def scratch_mib(ops: list[Division]) -> str:
    """Of the op that needs the most, as ops share it."""
    return f"{max(each.op.workspace.nbytes for each in ops if each.op.workspace) / 2**20:.0f}"


def report(name: str, args: argparse.Namespace, folder: Path, counter: ctypes.CDLL) -> None:
    write_job(benchmark_net(name), folder)
    few, many = divisions(folder, 2, counter), divisions(folder, args.threads, counter)
    large = [each for each in many if each.seconds > SMALL_SECONDS]
    short = [each for each in large if each.tasks < 0.75 * args.threads]
    work = sum(each.seconds for each in many)
    print_row(
        name,
        len(large),
        len(short),
        f"{sum(each.seconds for each in short) / work:.0%}",
        f"{work / sum(each.seconds for each in few):.2f}x",
        f"{work / sum(each.shared_seconds for each in many):.0f}x",
        f"{scratch_mib(few)}, {scratch_mib(many)}",
    )
    for each in sorted(many, key=lambda each: -each.shared_seconds)[: args.worst]:
        times = f"{each.seconds * 1e6:,.0f} us, {each.shared_seconds * 1e6:,.0f} shared"
        print(f"  {each.op.layer} {each.op.name}: {each.tasks} tasks, {times}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nets", nargs="*", default=BENCH_NETS, help="names or prototxts, as for speed.py")
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument(
        "--worst", type=int, default=0, help="also list this many ops that take longest when shared"
    )
    parser.add_argument("--quick", action="store_true", help="lenet alone")
    args = parser.parse_args()
    print_heads(
        "net",
        "ops over 0.1 ms",
        "of those, with tasks for under 3/4 of the threads",
        "their share of the work",
        "work, over that cut for 2 threads",
        "speed-up at most",
        f"scratch MiB at 2, {args.threads} threads",
    )
    try:
        with tempfile.TemporaryDirectory() as folder:
            counter = install_counter(Path(folder))
            for name in ["lenet"] if args.quick else args.nets:
                report(name, args, Path(folder), counter)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
