"""Times pycaffe scripts on the CPU, through the public API alone.

loop:   solver.step(1) and a read of the loss, beside `caffepy train`.
shapes: nets like MTCNN's, whose input changes shape at each pass, beside BVLC Caffe. A frame is an image
        pyramid through pnet, or four batches of crops through rnet. The outputs of the two must agree.
"""

import argparse
import itertools
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from peers import Peer, is_installed
from peers.job import NETS, write_weights
from peers.train_command import TrainCommand, write_noise_job
from peers.turns import print_heads, print_row, race

from caffepy import UserError

Frame = list[tuple[int, int, int, int]]  # the input's shape at each pass
WINDOW, SMALLEST_FACE, PYRAMID_FACTOR = 12, 20, 0.709
FRAMES_IN_A_TURN = 3
MOST_ROUNDS = 20  # more would use up the batch sizes


def pyramid(height: int, width: int) -> Frame:
    scales = (WINDOW / SMALLEST_FACE * PYRAMID_FACTOR**level for level in itertools.count())
    shapes = ((1, 3, round(height * scale), round(width * scale)) for scale in scales)
    return list(itertools.takewhile(lambda shape: min(shape[2:]) >= WINDOW, shapes))


def video() -> Iterator[Frame]:
    return itertools.repeat(pyramid(480, 640))


def photos() -> Iterator[Frame]:
    """Each has a size of its own. A level whose shape has come before is left out."""
    dice, seen = random.Random(0), set[tuple[int, int, int, int]]()
    while True:
        shapes = pyramid(dice.randint(400, 560), dice.randint(540, 740))
        yield [shape for shape in shapes if shape not in seen]
        seen.update(shapes)


def same_crops() -> Iterator[Frame]:
    return itertools.repeat([(count, 3, 24, 24) for count in (200, 7, 96, 31)])


def new_crops() -> Iterator[Frame]:
    counts = random.Random(0).sample(range(1, 257), 256)
    return ([(count, 3, 24, 24) for count in counts[first : first + 4]] for first in range(0, 256, 4))


CASES = [
    ("pnet", "recur", video),
    ("pnet", "never recur", photos),
    ("rnet", "recur", same_crops),
    ("rnet", "never recur", new_crops),
]


def time_loop(args: argparse.Namespace, folder: Path) -> None:
    name = "lenet" if args.quick else "mobileface"
    write_noise_job(name, folder)
    print_heads("net", "loop, ms", "train, ms", "time (quartiles)", "loop, MiB", "train, MiB", "memory")
    with (
        Peer("pycaffe", folder, args.threads, keep_freed_memory=False) as loop,
        TrainCommand(name, args.threads) as train,
    ):
        times = race(lambda: loop.step(2).seconds, lambda: train.step(2).seconds, args.rounds)
        peaks = loop.peak_rss(), train.peak_rss()
    print_row(name, *times.cells(), *(peak >> 20 for peak in peaks), f"{peaks[0] / peaks[1]:.2f}x")


def turn_of(peer: Peer, frames: Iterator[Frame], squares: list[float]) -> Callable[[], list[float]]:
    """Each turn adds the mean squares of its outputs to `squares`."""

    def turn() -> list[float]:
        answers = [peer.ask("forward", frame) for frame in itertools.islice(frames, FRAMES_IN_A_TURN)]
        squares.extend(square for answer in answers for square in answer["squares"])
        return [answer["seconds"] for answer in answers]

    return turn


def time_shapes(args: argparse.Namespace, folder: Path) -> None:
    if not is_installed("caffe"):
        print("\nThe changes of shape are left out: they need BVLC Caffe, from tools/install_bvlc_caffe.")
        return
    heads = ["caffepy, ms a frame", "Caffe, ms", "time (quartiles)", "caffepy, MiB", "Caffe, MiB"]
    print_heads("net", "shapes", *heads)
    for name, kind, frames in CASES:
        shutil.copy(NETS / f"{name}.prototxt", folder / "net.prototxt")
        write_weights(folder / "net.prototxt", folder / "weights.caffemodel")
        our_squares: list[float] = []
        their_squares: list[float] = []
        with (
            Peer("pycaffe", folder, args.threads, keep_freed_memory=False) as ours,
            Peer("pycaffe-bvlc", folder, args.threads) as theirs,
        ):
            turns = turn_of(ours, frames(), our_squares), turn_of(theirs, frames(), their_squares)
            times = race(*turns, args.rounds)
            if not np.allclose(our_squares, their_squares, rtol=1e-3, atol=0):
                raise UserError(f"{name}: the outputs of caffepy and of Caffe differ when shapes {kind}")
            print_row(name, kind, *times.cells(), ours.peak_rss() >> 20, theirs.peak_rss() >> 20)


def main() -> None:
    parts = {"loop": time_loop, "shapes": time_shapes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=12, help=f"turns for each, from 2 to {MOST_ROUNDS}")
    parser.add_argument("--quick", action="store_true", help="two rounds, and lenet in the loop")
    args = parser.parse_args()
    if args.rounds > MOST_ROUNDS:
        parser.error(f"--rounds is at most {MOST_ROUNDS}, or the batch sizes would recur")
    args.rounds = 2 if args.quick else args.rounds
    try:
        for part in args.parts:
            with tempfile.TemporaryDirectory() as folder:
                parts[part](args, Path(folder))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
