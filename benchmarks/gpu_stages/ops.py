"""Finds the slowest ops of a BF16 step, and how near each comes to the card's bandwidth."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial

from peers.caffepy_solver import job_solver
from peers.turns import print_heads, print_row

from caffepy.devices import open_device
from caffepy.devices.cuda import libraries
from caffepy.diagnose.work import bytes_moved, device_ops, flops
from caffepy.program.ops import Op
from caffepy.runtime import Executable
from caffepy.solver.solver import Solver
from gpu_stages.jobs import job_folder
from gpu_stages.stage import Stage
from gpu_stages.trainers import gpu_request, turn_fusion_off

NETS = ("iresnet50", "resnet50", "mobileface")
WARM_STEPS, TIMED_STEPS = 2, 3
KINDS_LISTED, OPS_LISTED = 12, 8
SECONDS_FOR_A_NET = 12


def slowest_ops(stage: Stage) -> None:
    turn_fusion_off()  # it joins ops, and here each runs by itself
    bandwidth = copy_bandwidth(1 << (20 if stage.settings.rehearse else 30))
    print(f"A copy on the card moves {bandwidth / 1e9:,.0f} GB/s, counting bytes read and written.")
    print("Each op is launched and waited for by itself, which adds some microseconds to its time.")
    for name in NETS[:1] if stage.settings.rehearse else NETS:
        if name != NETS[0] and stage.seconds_left < SECONDS_FOR_A_NET:
            print(f"\nThere was no time for {name}.")
            continue
        with closing(job_solver(job_folder(name, stage.settings), gpu_request("BF16"))) as solver:
            print_tables(name, time_ops(solver), bandwidth)


def seconds_of(action: Callable[[], object], wait: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    wait()
    return time.perf_counter() - start


def copy_bandwidth(nbytes: int) -> float:
    device, cuda = open_device(gpu_request("BF16")), libraries.cupy().runtime
    source, target = device.allocate(nbytes), device.allocate(nbytes)
    stream = cuda.streamCreateWithPriority(cuda.streamNonBlocking, 0)
    device.synchronize()

    def copy() -> None:
        cuda.memcpyAsync(target.address, source.address, nbytes, cuda.memcpyDefault, stream)

    return 2 * nbytes / min(seconds_of(copy, lambda: cuda.streamSynchronize(stream)) for _ in range(10))


def time_ops(solver: Solver) -> dict[Op, float]:
    """The ops run in the step's order, so each meets the values and the cache that it would in training."""
    laps: dict[Op, list[float]] = defaultdict(list)

    def run(executable: Executable) -> None:
        wait = solver.runtime.device.synchronize
        wait()
        for index, op in enumerate(executable.program.ops):
            laps[op].append(seconds_of(partial(executable.run, index, index + 1), wait))

    for _ in range(WARM_STEPS + TIMED_STEPS):
        solver.stepper.advance(run)
    solver.stepper.check()
    ops = device_ops(each.program for each in solver.training.step.passes)
    return {op: statistics.median(laps[op][WARM_STEPS:]) for op in ops}


def print_tables(name: str, seconds: dict[Op, float], bandwidth: float) -> None:
    step_seconds = sum(seconds.values())
    print(f"\n### {name}: {len(seconds)} ops, {1e3 * step_seconds:.1f} ms")

    def total(ops: list[Op]) -> float:
        return sum(seconds[op] for op in ops)

    def print_ops(first: object, second: object, ops: list[Op]) -> None:
        nbytes, operations = sum(map(bytes_moved, ops)), sum(map(flops, ops))
        shares = f"{total(ops) / step_seconds:.0%}", f"{nbytes / total(ops) / bandwidth:.0%}"
        teraflops = f"{operations / total(ops) / 1e12:.0f}" if operations else "-"
        print_row(first, second, f"{1e3 * total(ops):.2f}", *shares, teraflops)

    kinds: dict[str, list[Op]] = defaultdict(list)
    for op in seconds:
        kinds[op.name].append(op)
    heads = "ms", "of the step", "of the bandwidth", "TFLOP/s"
    print_heads("kind of op", "launches", *heads)
    for ops in sorted(kinds.values(), key=total, reverse=True)[:KINDS_LISTED]:
        print_ops(ops[0].name, len(ops), ops)
    print_heads("op", "layer", *heads)
    for op in sorted(seconds, key=seconds.__getitem__, reverse=True)[:OPS_LISTED]:
        print_ops(op.name, op.layer, [op])
