"""Small programs that exercise every kind of op at awkward shapes, for comparing a device with the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from caffepy.devices import Device, DeviceRequest, open_device
from caffepy.program import Job, Precision, Role, Shape, Tensor, Trace, dtypes
from caffepy.program.ops import ConvGeometry, Direction, Gemm, Join
from caffepy.runtime.runtime import Runtime

# Of the largest error, as a share of the largest value.
TOLERANCES = {Precision.FP64: 1e-11, Precision.FP32: 1e-4, Precision.TF32: 3e-3, Precision.BF16: 2e-2}
_RUNS = 3  # a GPU launches the first op by op, captures the second, and replays the third


class CheckTrace(Trace):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.inputs: list[Tensor] = []

    def input(self, *shape: int, dtype: np.dtype | None = None, shift: int = 0) -> Tensor:
        """Random values, new for each run. `shift` moves them off alignment by that many elements."""
        like = self.empty(shape, dtype)
        whole = Tensor.allocate("input", (like.size + shift,), like.dtype, Role.DATA)
        self.inputs.append(whole)
        return whole.strided(shape, like.strides, shift)


Check = Callable[[CheckTrace], list[Tensor]]


def error_against_cpu(check: Check, device: Device) -> float:
    """The largest error of any result, relative to that result's largest value. NaN counts as infinite."""
    cpu = open_device(DeviceRequest("cpu", precision=device.target.precision))
    errors = [
        np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1e-3)
        for got, wanted in zip(_results(check, device), _results(check, cpu), strict=True)
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def _results(check: Check, device: Device) -> list[np.ndarray]:
    runtime = Runtime(device, Job(device.target, seed=1))
    t = CheckTrace(runtime.job)
    outputs = check(t)
    for output in outputs:
        t.keep(output)
    executable, random, results = runtime.load(t.program()), np.random.default_rng(0), []
    for _ in range(_RUNS):
        for tensor in t.inputs:
            runtime.memory.write(tensor, random.uniform(-1, 2, tensor.shape))
        executable.run()
        results += [executable.read(output).astype(np.float64) for output in outputs]
    return results


def loops(t: CheckTrace, rows: int, cols: int, shift: int = 0) -> list[Tensor]:
    """One kernel of each skeleton."""
    x, z = t.input(rows, cols, shift=shift), t.input(rows, cols)
    padded = t.full((rows, cols + 1), 0)
    t.copy(x, padded.narrow(1, 1, cols))
    return [t.combine(2, x, -1, z), padded, t.sum_columns(x, z), t.sum_rows(x, z)]


def copies(t: CheckTrace) -> list[Tensor]:
    image, long_row = t.input(2, 5, 7, 3), t.input(5000, dtype=dtypes.INT32)
    return [t.row_major(image), t.cast(long_row, t.storage), t.cast(image, t.real)]


def matrix_products(t: CheckTrace, m: int, n: int, k: int) -> list[Tensor]:
    a, b = t.input(m, k + 3).narrow(1, 1, k), t.input(k, n)
    a_turned, b_turned = t.input(k, m).T, t.input(n, k).T
    total = t.scale(t.input(m, n + 2), 0.5)
    inside = total.narrow(1, 1, n)
    t.gemm(a_turned, b, addend=inside, out=inside)
    return [
        t.gemm(a, b, alpha=0.5),
        t.gemm(a, b_turned, bias=t.input(n, dtype=t.real), addend=t.input(m, n)),
        t.gemm(a_turned, b_turned, dtype=t.real),
        total,
    ]


def batched_products(t: CheckTrace, batch: int, m: int, n: int, k: int) -> list[Tensor]:
    """Packed, turned and broadcast factors, and matrices whose rows take turns, as attention's heads do."""

    def product(a: Tensor, b: Tensor, c: Tensor, **terms: Tensor) -> Tensor:
        t.emit(Gemm(a, b, c, 0.5, addend=terms.get("addend"), bias=terms.get("bias")))
        return c

    def interleaved(x: Tensor) -> Tensor:
        return x.permute((1, 0, 2))

    a, b, bias = t.input(batch, m, k), t.input(batch, n, k).permute((0, 2, 1)), t.input(n, dtype=t.real)
    shape, total = (batch, m, n), t.scale(t.input(m, batch, n), 0.5)
    product(a, t.input(k, n), interleaved(total), addend=interleaved(total), bias=bias)
    return [
        product(a, b, t.empty(shape), addend=t.input(*shape), bias=bias),
        product(
            t.input(k, m).T.broadcast(a.shape, 1), interleaved(t.input(k, batch, n)), t.empty(shape, t.real)
        ),
        total,
    ]


def convolutions(t: CheckTrace, image: Shape, filters: Shape, geometry: ConvGeometry) -> list[Tensor]:
    """Each direction three times: plain, with an addend, and adding to its own output."""
    sides = zip(image[2:], filters[2:], geometry.stride, geometry.pad, geometry.dilation, strict=True)
    out = [
        (size + 2 * pad - gap * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, pad, gap in sides
    ]
    given = {"x": t.input(*image), "w": t.input(*filters), "y": t.input(image[0], filters[0], *out)}
    results = []
    for direction, written in zip(Direction, "yxw", strict=True):
        shape = given[written].shape
        bias = t.input(filters[0], dtype=t.real) if direction == Direction.FORWARD else None
        for addend in (None, t.input(*shape), t.scale(t.input(*shape), 0.5)):
            since = len(t.ops)
            result = t.conv(direction, geometry, **given | {written: t.empty(shape)}, bias=bias)
            results.append(
                t.add(result, addend) if addend and not t.fold_addend(result, addend, since) else result
            )
    return results


def side_stream(t: CheckTrace) -> list[Tensor]:
    x, w = t.scale(t.input(24, 40), 2), t.input(40, 16)
    t.aside = True
    beside = t.scale(t.gemm(x, w), 0.5)
    t.aside = False
    meanwhile = t.gemm(t.multiply(x, x), w)
    t.emit(Join())
    return [t.add(beside, meanwhile)]


def unified_memory(t: CheckTrace) -> list[Tensor]:
    w = t.input(40, 16)
    w.buffer.managed = True
    return [t.gemm(t.input(24, 40), w), t.sum_rows(w)]


def _convolving(image: Shape, filters: Shape, geometry: ConvGeometry) -> Check:
    return partial(convolutions, image=image, filters=filters, geometry=geometry)


CHECKS: dict[str, Check] = {
    "loops, aligned": partial(loops, rows=70, cols=64),
    "loops, misaligned": partial(loops, rows=33, cols=45, shift=1),
    "loops, one column": partial(loops, rows=5000, cols=1),
    "loops, one row": partial(loops, rows=1, cols=9001),
    "loops, large": partial(loops, rows=2100, cols=256),
    "strided copies": copies,
    "matrix products": partial(matrix_products, m=33, n=24, k=50),
    "matrix by vector": partial(matrix_products, m=17, n=1, k=9),
    "vector by vector": partial(matrix_products, m=1, n=7, k=1),
    "batched products": partial(batched_products, batch=5, m=9, n=16, k=11),
    "convolution 3x3": _convolving((2, 16, 9, 8), (8, 16, 3, 3), ConvGeometry(pad=(1, 1))),
    "convolution 1x1, stride 2": _convolving((3, 8, 6, 7), (16, 8, 1, 1), ConvGeometry((2, 2))),
    "convolution 7x7 of 3 channels": _convolving((2, 3, 14, 13), (8, 3, 7, 7), ConvGeometry((2, 2), (3, 3))),
    "convolution, depthwise": _convolving((2, 8, 7, 7), (8, 1, 3, 3), ConvGeometry(pad=(1, 1), groups=8)),
    "convolution, irregular": _convolving(
        (2, 6, 9, 11), (10, 3, 2, 3), ConvGeometry((2, 1), (0, 2), (1, 2), 2)
    ),
    "side stream": side_stream,
    "unified memory": unified_memory,
}
