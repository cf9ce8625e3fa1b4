"""Times `Net.forward` on the CPU beside onnxruntime, which runs the net's ONNX export, taking turns.

Both get the same images from Python, and their scores must agree. onnxruntime has all its optimisations on.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from peers import BENCH_NETS, ZOO_NETS, benchmark_net
from peers.job import with_batch_size
from peers.turns import print_heads, print_row, race

import caffepy
from caffepy.schema import pb, to_text

TURN_SECONDS = 0.15  # a turn is as many passes as fill this, and at least one
TOLERANCE = 1e-3  # of the largest score; a deep net with random weights magnifies rounding


def write_trained_weights(net: pb.NetParameter, folder: Path) -> None:
    """The fillers' weights, with the statistics that BatchNorm finds in one batch of noise."""
    (folder / "train.prototxt").write_text(to_text(with_batch_size(net, 4)))
    caffepy.set_random_seed(1)
    training = caffepy.Net(folder / "train.prototxt", caffepy.TRAIN)
    images = training.blobs["data"].data
    images[...] = np.random.default_rng(1).uniform(-1, 1, images.shape)
    training.forward()
    training.save(folder / "weights.caffemodel")


def write_deployed(name: str, batch_size: int, folder: Path) -> str:
    """Writes net.prototxt, weights.caffemodel and net.onnx. Gives the name of the scores."""
    net = benchmark_net(name, batch_size)
    write_trained_weights(net, folder)
    scores = net.layer.pop().bottom[0]
    del net.layer[0].top[1], net.layer[0].input_param.shape[1]  # the labels
    (folder / "net.prototxt").write_text(to_text(net))
    flags = ["--model=net.prototxt", "--weights=weights.caffemodel", f"--blob={scores}", "--output=net.onnx"]
    command = [sys.executable, "-m", "caffepy", "export", "--cpu", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise caffepy.UserError(f"{name} cannot be exported:\n{done.stderr}")
    return str(scores)


def turn_of(forward: Callable[[], object]) -> Callable[[], list[float]]:
    def turn() -> list[float]:
        forward()  # uncounted, as the other peer has emptied the caches
        moments = [time.perf_counter()]
        while moments[-1] < moments[0] + TURN_SECONDS:
            forward()
            moments.append(time.perf_counter())
        return list(np.diff(moments))

    return turn


def compare(name: str, args: argparse.Namespace, folder: Path) -> None:
    scores = write_deployed(name, args.batch_size, folder)
    net = caffepy.Net(folder / "net.prototxt", caffepy.TEST, weights=folder / "weights.caffemodel")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(folder / "net.onnx", options, providers=["CPUExecutionProvider"])
    images = np.random.default_rng(2).uniform(-1, 1, net.blobs["data"].shape).astype(np.float32)

    def ours() -> np.ndarray:
        return net.forward(data=images)[scores]

    def theirs() -> np.ndarray:
        return np.asarray(session.run(None, {"data": images})[0])

    expected = theirs()
    difference = float(np.abs(ours() - expected).max() / np.abs(expected).max())
    if not difference <= TOLERANCE:
        raise caffepy.UserError(f"{name}: the scores differ by {difference:.1e} of the largest")
    times = race(turn_of(theirs), turn_of(ours), args.rounds)
    print_row(Path(name).stem, *times.cells(), f"{difference:.0e}")


def main() -> None:
    known = ", ".join((*BENCH_NETS, *ZOO_NETS))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "nets", nargs="*", default=["mobileface", "face20", "resnet50"], help=f"{known}, or a prototxt"
    )
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15, help="turns for each, at least 2")
    parser.add_argument("--quick", action="store_true", help="two rounds of lenet")
    args = parser.parse_args()
    if args.quick:
        args.nets, args.rounds = ["lenet"], 2
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    caffepy.set_mode_cpu()
    caffepy.init_log(1)
    print_heads("net", "onnxruntime, ms", "caffepy, ms", "speed (quartiles)", "difference")
    try:
        for name in args.nets:
            with tempfile.TemporaryDirectory() as folder:
                compare(name, args, Path(folder))
    except caffepy.UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
