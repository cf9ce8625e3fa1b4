"""Compares this checkout with another: the step time and peak memory of `caffepy train` on the CPU.

Example:
  git worktree add ../before HEAD~1
  python benchmarks/compare.py ../before
"""

import argparse
import os
import sys
from pathlib import Path

from peers import BENCH_NETS
from peers.train_command import TrainCommand
from peers.turns import print_heads, print_row, race

from caffepy.errors import UserError


def compare(name: str, args: argparse.Namespace) -> None:
    with TrainCommand(name, args.threads) as this, TrainCommand(name, args.threads, args.other) as other:
        times = race(lambda: this.step(2).seconds, lambda: other.step(2).seconds, args.rounds)
        print_row(name, *times.cells(), this.peak_rss() >> 20, other.peak_rss() >> 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=lambda path: Path(path).resolve(), help="the other checkout")
    parser.add_argument("--nets", nargs="+", choices=BENCH_NETS, default=BENCH_NETS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=12, help="turns for each checkout, at least 2")
    parser.add_argument("--quick", action="store_true", help="two rounds of lenet")
    args = parser.parse_args()
    if not (args.other / "caffepy" / "__main__.py").exists():
        parser.error(f"{args.other} is not a checkout of caffepy; make one with git worktree add")
    if args.quick:
        args.nets, args.rounds = ["lenet"], 2
    print_heads("net", "this, ms", "other, ms", "this over other (quartiles)", "this, MiB", "other, MiB")
    try:
        for name in args.nets:
            compare(name, args)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
