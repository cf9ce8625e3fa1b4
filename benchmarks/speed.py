"""Times a whole FP32 training step on the CPU in caffepy, BVLC Caffe and PyTorch, taking turns.

All three start from the same weights and batch, and their losses must agree. PyTorch is tried in each memory
layout (and compiled, with --compile) and its fastest setting is the one compared.

The floor takes each of caffepy's ops at the measured rate of a large matrix product or at the measured memory
bandwidth, whichever is slower. Winograd and the caches can beat it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from peers import (
    BENCH_NETS,
    TORCH_COMPILED,
    TORCH_EAGER,
    TRANSFORMERS,
    ZOO_NETS,
    Peer,
    benchmark_net,
    is_installed,
    write_job,
)
from peers.turns import print_heads, print_row

from caffepy.devices import DeviceRequest, open_device
from caffepy.devices.cpu.library import instruction_set
from caffepy.errors import UserError
from caffepy.program import Job, Trace
from caffepy.runtime import Runtime
from caffepy.schema import pb

TURN_SECONDS = 0.3  # a turn is as many steps as fill this, and at least one
REST_SECONDS = 0.2  # lets one peer's threads stop spinning before the next starts
CHECKED_STEPS = 3  # later losses drift apart, as rounding flips a ReLU
LOSS_TOLERANCE = 2e-3


@dataclass
class Record:
    """Times leave out the first step, which pays for start-up."""

    peer: Peer
    seconds: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    start_seconds: float = 0

    def start(self) -> "Record":
        self.losses += self.peer.step().losses
        self.start_seconds = time.perf_counter() - self.peer.started
        return self

    def take_turn(self) -> None:
        time.sleep(REST_SECONDS)
        end = time.perf_counter() + TURN_SECONDS
        seconds = []
        while time.perf_counter() < end:
            steps = self.peer.step()
            seconds += steps.seconds
            self.losses += steps.losses
        self.seconds.append(statistics.fmean(seconds))

    @property
    def median(self) -> float:
        """Of the turns' means, so that a rare long stall within each turn counts."""
        return statistics.median(self.seconds)


def shortest_time(action: Callable[[], object]) -> float:
    times = []
    for _ in range(50):  # for a few seconds, so that a busy moment does not set the floor
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def machine_rates(threads: int) -> tuple[float, float]:
    """Operations and bytes a second. The product is our own, as NumPy's may not use the widest vectors."""
    device, size = open_device(DeviceRequest("cpu", threads=threads)), 2048
    trace = Trace(Job(device.target))
    matrix = trace.full((size, size), 1)
    trace.keep(trace.gemm(matrix, matrix))
    operations = 2 * size**3 / shortest_time(Runtime(device, trace.job).load(trace.program()).run)
    memory = np.ones((2, threads, (1 << 26) // threads), np.float32)
    time.sleep(REST_SECONDS)
    with ThreadPoolExecutor(threads) as pool:
        return operations, memory.nbytes / shortest_time(lambda: list(pool.map(np.copyto, *memory)))


def race(
    job: Path, peers: list[str], args: argparse.Namespace
) -> tuple[dict[str, Record], list[tuple[int, int]]]:
    """Each framework's record, and the operations and bytes of caffepy's ops."""
    with ExitStack() as stack:

        def start(kind: str) -> Record:
            return Record(stack.enter_context(Peer(kind, job, args.threads))).start()

        records = {"caffepy": start("caffepy")}
        if "caffe" in peers:
            records["caffe"] = start("caffe")
        if "torch" in peers:
            settings = [start(kind) for kind in TORCH_EAGER + TORCH_COMPILED * args.compile]
            for record in settings * 2:
                record.take_turn()
            records["torch"], *slower = sorted(settings, key=lambda record: min(record.seconds))
            records["torch"].seconds.clear()
            for record in slower:
                record.peer.close()
        if args.busy:
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(neighbour.kill)
        for turn in range(args.rounds):
            for name, record in records.items():
                if name != "caffe" or turn < CHECKED_STEPS - 1:  # it takes longer than the others together
                    record.take_turn()
        return records, records["caffepy"].peer.ask("work")


def loss_difference(net: str, records: dict[str, Record]) -> float:
    losses = np.array([record.losses[:CHECKED_STEPS] for record in records.values()])
    difference = float(np.abs(losses / losses[0] - 1).max())
    if not difference <= LOSS_TOLERANCE:
        raise UserError(f"{net}: the losses of {', '.join(records)} disagree:\n{losses}")
    return difference


def replay_seconds_per_op(folder: Path) -> float:
    """A step's time over its ops, in a net whose ops have next to nothing to do."""
    net = pb.NetParameter()
    shapes = net.layer.add(name="data", type="Input", top=["x0", "label"]).input_param.shape
    shapes.extend([pb.BlobShape(dim=[1, 2]), pb.BlobShape(dim=[1])])
    for i in range(200):
        layer = net.layer.add(name=f"layer{i}", type="InnerProduct", bottom=[f"x{i}"], top=[f"x{i + 1}"])
        layer.inner_product_param.num_output = 2
    net.layer.add(name="loss", type="SoftmaxWithLoss", bottom=["x200", "label"], top=["loss"])
    write_job(net, folder)
    with Peer("caffepy", folder, threads=1) as peer:
        return statistics.median(peer.step(50).seconds) / len(peer.ask("work"))


def compare(args: argparse.Namespace, folder: Path) -> None:
    rate, bandwidth = machine_rates(args.threads)
    print(f"{args.threads} x {instruction_set()}: {rate / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s.")
    heads = [
        "net",
        "batch",
        "caffepy ms",
        "Caffe ms",
        "PyTorch ms",
        "PyTorch's best",
        "over Caffe",
        "over PyTorch",
    ]
    heads += ["floor ms", "time / floor", "loss difference", "first step after"]
    print_heads(*heads)
    ratios = []
    for name in args.nets:
        net = benchmark_net(name)
        write_job(net, folder)
        peers = [kind for kind in args.peers if kind != "caffe" or name not in TRANSFORMERS]
        records, work = race(folder, peers, args)
        ours, caffe, torch = (records.get(kind) for kind in ("caffepy", "caffe", "torch"))
        assert ours
        floor = sum(max(operations / rate, nbytes / bandwidth) for operations, nbytes in work)
        ratios += [torch.median / ours.median] if torch else []
        print_row(
            net.name,
            net.layer[0].input_param.shape[0].dim[0],
            *(f"{record.median * 1e3:.1f}" if record else "-" for record in (ours, caffe, torch)),
            torch.peer.kind.removeprefix("torch").strip("-") or "contiguous" if torch else "-",
            *(f"{record.median / ours.median:.2f}x" if record else "-" for record in (caffe, torch)),
            f"{floor * 1e3:.1f}",
            f"{ours.median / floor:.2f}",
            f"{loss_difference(name, records):.0e}" if len(records) > 1 else "-",
            f"{ours.start_seconds:.1f} s",
        )
    if ratios:
        print(f"\nOver PyTorch, geometric mean: {statistics.geometric_mean(ratios):.2f}x.")
    print(f"\nReplay costs at most {replay_seconds_per_op(folder) * 1e6:.2f} us an op.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = ", ".join([*BENCH_NETS, *TRANSFORMERS, *ZOO_NETS])
    parser.add_argument("nets", nargs="*", help=f"prototxts, or any of {known}; the first five by default")
    parser.add_argument("--peers", nargs="*", choices=["caffe", "torch"], help="those installed by default")
    parser.add_argument(
        "--compile", action="store_true", help="also try torch.compile: minutes, until cached"
    )
    parser.add_argument("--busy", action="store_true", help="while another process keeps one core busy")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each framework, at least 2")
    parser.add_argument("--quick", action="store_true", help="two rounds of lenet and resnet20")
    args = parser.parse_args()
    args.nets = args.nets or (BENCH_NETS[:2] if args.quick else BENCH_NETS)
    args.rounds = 2 if args.quick else max(args.rounds, 2)
    if args.peers is None:
        args.peers = [kind for kind in ("caffe", "torch") if is_installed(kind)]
    elif missing := [kind for kind in args.peers if not is_installed(kind)]:
        parser.error(f"{missing[0]} is not installed; see tools/install_bvlc_caffe, or pip install torch")
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(args, Path(folder))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
