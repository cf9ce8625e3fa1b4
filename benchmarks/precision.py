"""Times a whole training step on the CPU in BF16, beside our own FP32 and PyTorch's autocast, taking turns.

All start from the same weights and batch, and their first losses must agree. PyTorch is channels-last.
A ratio is the median over the rounds, with its quartiles.
"""

import argparse
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from peers import BENCH_NETS, Peer, benchmark_net, is_installed, write_job
from peers.turns import print_heads, print_row
from speed import Record

from caffepy.devices.cpu.library import instruction_set
from caffepy.errors import UserError

BF16, FP32, AUTOCAST = "caffepy-bf16", "caffepy", "torch-channels-last-bf16"
LOSS_TOLERANCE = 5e-2


def race(job: Path, kinds: list[str], args: argparse.Namespace) -> tuple[dict[str, list[float]], float]:
    """Each peer's seconds a step in each round, and how far the first losses lie from FP32's."""
    with ExitStack() as stack:
        records = {kind: Record(stack.enter_context(Peer(kind, job, args.threads))).start() for kind in kinds}
        losses = {kind: record.losses[0] for kind, record in records.items()}
        difference = max(abs(loss / losses[FP32] - 1) for loss in losses.values())
        if not all(abs(loss / losses[FP32] - 1) <= LOSS_TOLERANCE for loss in losses.values()):
            raise UserError(f"the first losses disagree: {losses}")
        seconds: dict[str, list[float]] = {kind: [] for kind in kinds}
        for kind, record in [*records.items()] * args.rounds:
            record.seconds.clear()
            record.take_turn()
            seconds[kind].append(record.median)
        return seconds, difference


def speed_over(theirs: list[float], ours: list[float]) -> str:
    ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.2f}x ({low:.2f} to {high:.2f})"


def compare(args: argparse.Namespace, folder: Path) -> None:
    kinds = [BF16, FP32] + [AUTOCAST] * (is_installed("torch") and not args.alone)
    print(f"{args.threads} x {instruction_set()}")
    print_heads("net", "BF16 ms", "FP32 ms", "autocast ms", "over FP32", "over autocast", "loss difference")
    for name in args.nets:
        net = benchmark_net(name)
        write_job(net, folder)
        seconds, difference = race(folder, kinds, args)
        medians = {kind: f"{1e3 * statistics.median(seconds[kind]):.1f}" for kind in kinds}
        ratios = {kind: speed_over(seconds[kind], seconds[BF16]) for kind in kinds}
        print_row(
            net.name,
            *(medians.get(kind, "-") for kind in (BF16, FP32, AUTOCAST)),
            *(ratios.get(kind, "-") for kind in (FP32, AUTOCAST)),
            f"{difference:.0e}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("nets", nargs="*", help="as for speed.py")
    parser.add_argument("--alone", action="store_true", help="leave out PyTorch")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9, help="turns for each peer, at least 2")
    parser.add_argument("--quick", action="store_true", help="two rounds of lenet")
    args = parser.parse_args()
    args.nets = args.nets or (BENCH_NETS[:1] if args.quick else BENCH_NETS)
    args.rounds = 2 if args.quick else max(args.rounds, 2)
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(args, Path(folder))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
