"""Times single matrix products beside NumPy's BLAS, and single convolutions beside PyTorch's oneDNN.

Everything runs on one thread and is timed in that thread's CPU time, best of a few tries taken in turns.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import ctypes
import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from caffepy.devices import DeviceRequest, open_device
from caffepy.program import Job, Role, Tensor, Trace
from caffepy.program.ops import ConvGeometry, Direction
from caffepy.runtime import Runtime

Action = Callable[[], object]

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

# m, n, k of c = a b'
MATRICES = {
    "square": (1024, 1024, 1024),
    "classifier tile": (512, 1024, 256),
    "InnerProduct, batch 32": (32, 4096, 4096),
    "InnerProduct, batch 1": (1, 4096, 4096),
}
# batch, channels, size, filters, taps, stride, groups and, if there is one, dilation
CONVOLUTIONS = {
    "3x3, 16 channels": (128, 16, 32, 16, 3, 1, 1),
    "3x3, 64 channels": (8, 64, 56, 64, 3, 1, 1),
    "3x3, 256 channels": (32, 256, 14, 256, 3, 1, 1),
    "3x3, 512 channels, 7x7 map": (8, 512, 7, 512, 3, 1, 1),
    "3x3 stride 2": (16, 128, 28, 256, 3, 2, 1),
    "3x3, dilation 2": (2, 256, 41, 256, 3, 1, 1, 2),
    "3x3, dilation 12": (2, 512, 41, 512, 3, 1, 1, 12),
    "3x3, dilation 24": (2, 512, 41, 512, 3, 1, 1, 24),
    "5x5": (16, 48, 27, 128, 5, 1, 1),
    "7x7 stride 2, 3 channels": (8, 3, 224, 64, 7, 2, 1),
    "1x1": (8, 256, 56, 64, 1, 1, 1),
    "1x1, 3 groups": (16, 240, 28, 60, 1, 1, 3),
    "3x3, 32 groups of 4": (8, 128, 56, 128, 3, 1, 32),
    "3x3, 32 groups of 16": (8, 512, 14, 512, 3, 1, 32),
    "3x3 depthwise": (32, 128, 28, 128, 3, 1, 128),
    "5x5 depthwise": (32, 240, 14, 240, 5, 1, 240),
}


def random(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def compiled(record: Callable[..., Tensor], *arrays: np.ndarray) -> Action:
    """Runs what `record(trace, *tensors)` records, on tensors that hold the arrays."""
    device = open_device(DeviceRequest(mode="cpu", threads=1))
    runtime = Runtime(device, Job(device.target))
    tensors = [Tensor.allocate("operand", array.shape, array.dtype, Role.DATA) for array in arrays]
    trace = Trace(runtime.job)
    trace.keep(record(trace, *tensors))
    executable = runtime.load(trace.program())
    for tensor, array in zip(tensors, arrays, strict=True):
        runtime.memory.write(tensor, array)
    return executable.run


def matrix_products(m: int, n: int, k: int) -> Iterator[tuple[Action, Action]]:
    """An InnerProduct's three products: ours and NumPy's."""
    x, w, y = random(m, k), random(n, k), random(m, n)
    yield compiled(lambda t, x, w: t.gemm(x, w.T), x, w), partial(np.matmul, x, w.T, out=y.copy())
    yield compiled(lambda t, y, w: t.gemm(y, w), y, w), partial(np.matmul, y, w, out=x.copy())
    yield compiled(lambda t, y, x: t.gemm(y.T, x), y, x), partial(np.matmul, y.T, x, out=w.copy())


def convolutions(
    batch: int, channels: int, size: int, filters: int, taps: int, stride: int, groups: int, dilation: int = 1
) -> Iterator[tuple[Action, ...]]:
    """The three directions: ours, and PyTorch's in both layouts."""
    import torch

    geometry = ConvGeometry((stride,) * 2, (taps // 2 * dilation,) * 2, (dilation,) * 2, groups)
    out = (size - 1) // stride + 1
    arrays = [
        random(batch, channels, size, size),
        random(filters, channels // groups, taps, taps),
        random(batch, filters, out, out),
    ]

    def ours(direction: Direction) -> Action:
        return compiled(lambda t, x, w, y: t.conv(direction, geometry, x, w, y), *arrays)

    def theirs(direction: Direction, layout: torch.memory_format) -> Action:
        x, w, y = (torch.from_numpy(array).contiguous(memory_format=layout) for array in arrays)
        rest = (None, geometry.stride, geometry.pad, geometry.dilation, False, (0, 0), groups)
        if direction == Direction.FORWARD:
            return partial(torch.ops.aten.convolution, x, w, *rest)
        wanted = (direction == Direction.BACKWARD_DATA, direction == Direction.BACKWARD_WEIGHTS, False)
        return partial(torch.ops.aten.convolution_backward, y, x, w, *rest, wanted)

    for direction in Direction:
        yield (
            ours(direction),
            theirs(direction, torch.channels_last),
            theirs(direction, torch.contiguous_format),
        )


def cell(actions: tuple[Action, ...], tries: int) -> str:
    best = [np.inf] * len(actions)
    for _ in range(tries):
        for index, action in enumerate(actions):
            start = time.thread_time()
            action()
            best[index] = min(best[index], time.thread_time() - start)
    return f"{best[0] * 1e3:.1f} ms, {min(best[1:]) / best[0]:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases with this in their name")
    parser.add_argument("--quick", action="store_true", help="two tries instead of five")
    args = parser.parse_args()
    libc = ctypes.CDLL(None)  # PyTorch allocates its results, so keep freed memory from faulting again
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
    cases = {name: matrix_products(*shape) for name, shape in MATRICES.items()}
    if importlib.util.find_spec("torch"):
        cases |= {name: convolutions(*shape) for name, shape in CONVOLUTIONS.items()}
    print("| our time, and speed over the peer | forward | backward-data | backward-weights |")
    print("| --- | --- | --- | --- |")
    for name, products in cases.items():
        if args.only in name:
            cells = [cell(actions, 2 if args.quick else 5) for actions in products]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
