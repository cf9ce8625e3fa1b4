"""The native matrix product and convolution against NumPy in float64, on every instruction set at hand."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest

from caffepy.devices.cpu.device import CpuDevice, CpuTarget
from caffepy.devices.cpu.library import instruction_sets
from caffepy.program import Precision
from caffepy.program.dtypes import BFLOAT16, real_of
from caffepy.program.ops import Conv, ConvGeometry, Direction, Gemm, Prepare
from caffepy.program.tensor import Buffer, Role, Tensor
from tests.support.instruction_sets import marks_for

ADDENDS = ("none", "output", "other")
BUILDS = [
    pytest.param((each, "float32"), marks=marks_for(each))
    for each in instruction_sets()
    if each != "avx512_bf16"
]
BUILDS += [(instruction_sets()[0], "bfloat16"), ("baseline", "float64")]


@pytest.fixture(params=BUILDS, ids="-".join)
def dtype(request, monkeypatch):
    instruction_set, name = request.param
    monkeypatch.setenv("CAFFEPY_CPU_ISA", instruction_set)
    return np.dtype(name)


def as_tensor(array):
    if array is None:
        return None
    strides = tuple(stride // array.itemsize for stride in array.strides)
    buffer = Buffer("array", array.nbytes, Role.DATA, initial=array)
    return Tensor(buffer, array.dtype, array.shape, strides)


def fenced(array):
    """A copy that ends at an inaccessible page, so that even reading past it faults."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run(op, threads):
    """Runs the op on its tensors' own arrays, with a workspace full of NaNs."""
    target = CpuTarget(Precision.FP32, threads)
    op.workspace = as_tensor(fenced(np.full(target.workspace(op), 0xFF, np.uint8)))
    CpuDevice(target).compile([op], lambda tensor: tensor.buffer.initial.ctypes.data)()


def assert_close(actual, expected, case, largest=0):
    tolerance = 1e-12 if actual.dtype == np.float64 else 4e-5
    atol = tolerance * np.abs(expected).max(initial=largest)
    one_rounding = 2**-8 if actual.dtype == BFLOAT16 else 0  # a sum that was rounded on its way fails
    np.testing.assert_allclose(actual.astype(float), expected, one_rounding, atol, err_msg=str(case))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def check_as_in_inference(rng, op, plain, threads, case):
    """Runs the op again with an activation and, where it takes them, with prepared weights alone.

    `plain` is its result without the activation, and its addend is not its output."""
    output, target = op.output.buffer.initial, CpuTarget(Precision.FP32, threads)
    if output.dtype == BFLOAT16:
        return
    slope = pick(rng, None, fenced(rng.standard_normal(output.shape[1]).astype(output.dtype)))
    op.leak, op.slope = pick(rng, 0.0, 0.25), as_tensor(slope)
    factors = op.leak if slope is None else slope.reshape(-1, *[1] * (output.ndim - 2))
    expected = np.where(plain > 0, plain, plain * factors)
    if output.size and rng.integers(2):
        values = rng.standard_normal(op.output.span.stop).astype(output.dtype)
        op.shortcut = as_tensor(
            np.ndarray(output.shape, output.dtype, fenced(values), strides=output.strides)
        )
        expected += op.shortcut.buffer.initial
    weights = op.weights.buffer.initial
    original = weights.copy()
    if layout := target.prepared_layout(op):
        op.prepared = as_tensor(fenced(np.full(layout.nbytes, 0xFF, np.uint8)))
        run(Prepare(op), threads)
        weights[...] = np.nan
    run(op, threads)
    weights[...] = original
    assert_close(output, expected, case, largest=np.abs(plain).max(initial=0) * max(1, np.abs(factors).max()))


def check_gemm(rng, dtype, m, n, k, transposed, threads):
    def matrix(rows, columns, transposed=False):
        if transposed:
            return matrix(columns, rows).T
        return rng.standard_normal((rows + 1, columns + 3)).astype(dtype)[:rows, :columns]

    a, b, c = matrix(m, k, transposed[0]), matrix(k, n, transposed[1]), matrix(m, n)
    addend = {"none": None, "output": c, "other": matrix(m, n)}[pick(rng, *ADDENDS)]
    bias, alpha = pick(rng, None, rng.standard_normal(n).astype(real_of(dtype))), pick(rng, 1.0, -0.5)
    expected = c.base.astype(float)  # includes the gaps between rows
    terms = [term for term in (addend, bias) if term is not None]
    expected[:m, :n] = sum(terms, alpha * a.astype(float) @ b.astype(float))
    op = Gemm(*map(as_tensor, (a, b, c)), alpha, addend=as_tensor(addend), bias=as_tensor(bias))
    run(op, threads)
    assert_close(c.base, expected, case := (m, n, k, transposed, threads))
    if addend is not c:
        check_as_in_inference(rng, op, expected[:m, :n], threads, case)


def test_gemm_on_random_shapes(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        m, n, k = (pick(rng, 1, 3, 7, 17, 32, 64, 130, 300) for _ in range(3))
        check_gemm(rng, dtype, m, n, k, rng.integers(2, size=2), pick(rng, 1, 2, 3))


@pytest.mark.parametrize(
    "shape",
    [(9, 20, 9000), (8, 1100, 600), (2000, 24, 40), (3, 4301, 37), (4000, 9, 520), (5, 7, 0), (0, 7, 5)],
)
def test_gemm_of_lopsided_shapes(dtype, shape):
    rng = np.random.default_rng(1)
    for transposed in itertools.product([False, True], repeat=2):
        check_gemm(rng, dtype, *shape, transposed, threads=4)


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [(1, 5, 6, 7), (4, 5, 6, 7), (301, 17, 20, 16), (2, 70, 90, 130), (7, 70, 90, 130), (9, 2, 300, 260)],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_of_products(dtype, batch, m, n, k, threads):
    rng = np.random.default_rng(10)

    def matrices(*shape, order):
        stored = fenced(rng.standard_normal([(batch, *shape)[axis] for axis in order]).astype(dtype))
        return stored.transpose(np.argsort(order))

    def factor(*shape):
        each = matrices(*shape, order=pick(rng, (0, 1, 2), (0, 2, 1), (1, 0, 2)))
        return pick(rng, each, each, each[0], np.broadcast_to(each[0], each.shape))

    for addend_kind, order in itertools.product(ADDENDS, [(0, 1, 2), (1, 0, 2)]):
        a, b, c = factor(m, k), factor(k, n), matrices(m, n, order=order)
        addend = {"none": None, "output": c, "other": matrices(m, n, order=order)}[addend_kind]
        bias = rng.standard_normal(n).astype(real_of(dtype))
        expected = -0.5 * a.astype(float) @ b.astype(float) + bias + (0 if addend is None else addend)
        run(Gemm(*map(as_tensor, (a, b, c)), -0.5, addend=as_tensor(addend), bias=as_tensor(bias)), threads)
        assert_close(c, np.broadcast_to(expected, c.shape), (a.strides, b.strides, c.strides))


def reference_products(x, w, y, geometry):
    """What each direction writes, from arrays in NHWC order."""
    (pad_h, pad_w), groups = geometry.pad, geometry.groups
    padded = np.pad(x.astype(float), ((0, 0), (pad_h, pad_h), (pad_w, pad_w), (0, 0)))
    forward, data, weights = np.zeros(y.shape), np.zeros(padded.shape), np.zeros(w.shape)

    def by_group(images):
        return images.reshape(-1, groups, images.shape[-1] // groups).swapaxes(0, 1).astype(float)

    for tap in np.ndindex(w.shape[1:3]):
        axes = zip(tap, geometry.dilation, geometry.stride, y.shape[1:3], strict=True)
        under = (slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))
        filters = w[:, *tap].reshape(groups, -1, w.shape[-1]).astype(float)
        inputs, gradients = by_group(padded[under]), by_group(y)
        forward += (inputs @ filters.swapaxes(1, 2)).swapaxes(0, 1).reshape(y.shape)
        data[under] += (gradients @ filters).swapaxes(0, 1).reshape(data[under].shape)
        weights[:, *tap] = (gradients.swapaxes(1, 2) @ inputs).reshape(len(w), -1)
    return forward, data[:, pad_h : pad_h + x.shape[1], pad_w : pad_w + x.shape[2]], weights


def check_conv(rng, dtype, x_shape, filters, kernel, geometry, threads):
    def normal(*shape):
        return fenced(rng.standard_normal(shape).astype(dtype))

    def channels_last(array):
        return None if array is None else as_tensor(array.transpose(0, 3, 1, 2))

    axes = zip(x_shape[1:3], kernel, geometry.stride, geometry.pad, geometry.dilation, strict=True)
    out = [(size + 2 * p - (k - 1) * d - 1) // s + 1 for size, k, s, p, d in axes]
    x, y = normal(*x_shape), normal(x_shape[0], *out, filters)
    w = normal(filters, *kernel, x_shape[3] // geometry.groups)
    for direction, product in zip(Direction, reference_products(x, w, y, geometry), strict=True):
        addend_kind = pick(rng, *ADDENDS)
        bias = (
            pick(rng, None, normal(filters).astype(real_of(dtype)))
            if direction == Direction.FORWARD
            else None
        )
        before, other = normal(*product.shape), normal(*product.shape)
        outputs = fenced(before), fenced(before)
        for output in outputs:
            operands = [(x, w, output), (output, w, y), (x, output, y)][direction]
            addend = channels_last({"none": None, "output": output, "other": other}[addend_kind])
            op = Conv(direction, geometry, *map(channels_last, operands), addend=addend, bias=as_tensor(bias))
            run(op, threads)
        expected = product + {"none": 0, "output": before, "other": other}[addend_kind]
        case = (direction, x_shape, filters, kernel, geometry, threads)
        expected = expected if bias is None else expected + bias
        assert_close(outputs[0], expected, case)
        assert np.array_equal(*outputs), f"not repeatable: {case}"
        if direction == Direction.FORWARD and addend_kind != "output":
            check_as_in_inference(rng, op, expected.transpose(0, 3, 1, 2), threads, case)


def random_geometry(rng, groups):
    def pair(*choices):
        return pick(rng, *choices), pick(rng, *choices)

    kernel = pair(1, 2, 3, 5)
    geometry = ConvGeometry(pair(1, 2, 3), pair(0, 1, 2, 4), pair(1, 1, 2), groups)
    reach = [(k - 1) * d + 1 - 2 * p for k, d, p in zip(kernel, geometry.dilation, geometry.pad, strict=True)]
    return [max(1, least) + pick(rng, 0, 3, 10, 24) for least in reach], kernel, geometry


def test_convolution_of_any_geometry(dtype):
    rng = np.random.default_rng(2)
    for _ in range(30):
        groups = pick(rng, 1, 1, 2, 3)
        size, kernel, geometry = random_geometry(rng, groups)
        x_shape = (pick(rng, 1, 2, 5), *size, groups * pick(rng, 1, 3, 16, 20))
        check_conv(rng, dtype, x_shape, groups * pick(rng, 2, 16, 70), kernel, geometry, pick(rng, 1, 2, 3))


@pytest.mark.parametrize(("groups", "channels", "filters"), [(8, 4, 4), (6, 1, 2), (10, 3, 1), (7, 2, 5)])
def test_narrow_groups(dtype, groups, channels, filters):
    rng = np.random.default_rng(7)
    for taps, stride in [(3, 1), (3, 2), (1, 1)]:
        geometry = ConvGeometry((stride, stride), (taps // 2, taps // 2), groups=groups)
        check_conv(rng, dtype, (4, 12, 11, groups * channels), groups * filters, (taps, taps), geometry, 2)


def test_depthwise_convolution(dtype):
    rng = np.random.default_rng(3)
    for _ in range(15):
        channels, stride, threads = pick(rng, 3, 16, 41), pick(rng, 1, 2), pick(rng, 1, 2, 3)
        size, kernel, geometry = random_geometry(rng, channels)
        common = ConvGeometry((stride, stride), (1, 1), groups=channels)
        check_conv(rng, dtype, (3, *size, channels), channels, kernel, geometry, threads)
        check_conv(rng, dtype, (3, *size, channels), channels, (3, 3), common, threads)


def test_winograd_tiles_of_every_size(dtype):
    """Many images of exactly one tile make that tile the cheapest method."""
    rng = np.random.default_rng(4)
    three_taps = [(3, tile) for tile in [(2, 3), (4, 6), (6, 5), (7, 6)]]
    for taps, tile in [*three_taps, (4, (4, 5)), (5, (2, 3)), (5, (4, 4))]:
        x_shape = (50, *(size + taps - 3 for size in tile), 40)
        check_conv(rng, dtype, x_shape, 48, (taps, taps), ConvGeometry(pad=(1, 1)), threads=1)
    for pad in [(0, 1), (1, 2), (2, 3)]:
        check_conv(rng, dtype, (90, 6, 8, 96), 96, (3, 3), ConvGeometry((2, 2), pad), threads=1)
    for pad in [(0, 1), (1, 0)]:
        x_shape = (30, 14, 12, 96)
        check_conv(rng, dtype, x_shape, 96, (3, 3), ConvGeometry((2, 2), pad), threads=1)


def test_winograd_at_edges_and_in_groups(dtype):
    rng = np.random.default_rng(6)
    for taps, stride in [(3, 1), (4, 1), (5, 1), (3, 2)] * 2:
        pad, groups = (pick(rng, 0, 1), pick(rng, 1, 2, 5)), pick(rng, 1, 2)
        x_shape = (5, stride * pick(rng, 7, 13), stride * pick(rng, 6, 11), groups * pick(rng, 64, 70))
        geometry = ConvGeometry((stride, stride), pad, groups=groups)
        check_conv(rng, dtype, x_shape, groups * pick(rng, 64, 72), (taps, taps), geometry, pick(rng, 1, 3))


def test_overlapped_tiles_of_small_unpadded_maps(dtype):
    rng = np.random.default_rng(14)
    for taps, size, pad in [(5, (12, 12), 0), (5, (7, 9), 1), (4, (8, 7), 0), (3, (4, 5), 0), (3, (8, 7), 0)]:
        x_shape, geometry = (41, *size, pick(rng, 20, 70)), ConvGeometry(pad=(pad, 0))
        check_conv(rng, dtype, x_shape, pick(rng, 50, 80), (taps, taps), geometry, pick(rng, 1, 3))


def test_narrow_winograd(dtype):
    rng = np.random.default_rng(11)
    for groups, channels, filters in [(1, 16, 16), (1, 32, 16), (3, 16, 32), (1, 32, 112), (16, 4, 4)]:
        for threads in (1, 2, 7):
            geometry = ConvGeometry(pad=(pick(rng, 0, 1, 1), pick(rng, 1, 1, 3)), groups=groups)
            x_shape = (pick(rng, 3, 7), pick(rng, 8, 14), pick(rng, 12, 15), groups * channels)
            check_conv(rng, dtype, x_shape, groups * filters, (3, 3), geometry, threads)


def test_kernels_that_lie_mostly_in_the_padding(dtype):
    rng = np.random.default_rng(12)
    for channels, filters, dilation, pad in [(70, 150, (9, 13), (9, 13)), (530, 40, (16, 12), (17, 11))]:
        for threads in (1, 3):
            geometry = ConvGeometry(pad=pad, dilation=dilation)
            check_conv(rng, dtype, (2, 11, 19, channels), filters, (3, 3), geometry, threads)


def test_pointwise_groups(dtype):
    rng = np.random.default_rng(13)
    for threads in (1, 2):
        check_conv(rng, dtype, (4, 14, 13, 3 * 82), 3 * 20, (1, 1), ConvGeometry(groups=3), threads)


def test_dilated_winograd(dtype):
    rng = np.random.default_rng(8)
    for dilation, pad in [((2, 2), (2, 2)), ((3, 1), (4, 0)), ((5, 4), (0, 3)), ((2, 6), (5, 6))]:
        groups, taps = pick(rng, 1, 2), pick(rng, 3, 3, 5)
        geometry = ConvGeometry(pad=pad, dilation=dilation, groups=groups)
        check_conv(rng, dtype, (2, 37, 33, groups * 64), groups * 72, (taps, taps), geometry, pick(rng, 1, 3))


@pytest.mark.slow
def test_dilated_winograd_takes_large_images_in_turns():
    geometry = ConvGeometry(pad=(2, 2), dilation=(2, 2))
    rng = np.random.default_rng(9)
    for _ in range(2):  # for more than one kind of addend
        check_conv(rng, np.float32, (2, 190, 180, 64), 64, (3, 3), geometry, 2)


@pytest.mark.parametrize(
    ("x_shape", "filters", "taps", "stride"),
    [
        pytest.param((2, 7, 7, 210), 270, 3, 1, id="few tiles, many weights"),
        pytest.param((20, 7, 13, 130), 270, 3, 1, id="more tiles than a block"),
        pytest.param((4, 14, 12, 200), 260, 3, 2, id="strided, many weights"),
        pytest.param((2, 9, 9, 600), 270, 1, 2, id="filters divided among threads"),
        pytest.param((1, 90, 70, 3), 20, 7, 5, id="one image in bands"),
        pytest.param((2, 60, 51, 3), 64, 7, 2, id="folded into four taps"),
        pytest.param((2, 50, 61, 3), 70, 11, 4, id="folded into three taps"),
        pytest.param((3, 9, 9, 40), 24, 1, 1, id="pointwise"),
        pytest.param((0, 9, 9, 8), 8, 3, 1, id="no images"),
    ],
)
@pytest.mark.parametrize("threads", [2, 9, 64])
def test_convolution_schedules(dtype, x_shape, filters, taps, stride, threads):
    geometry = ConvGeometry((stride, stride), (taps // 2, taps // 2))
    check_conv(np.random.default_rng(5), dtype, x_shape, filters, (taps, taps), geometry, threads)


def test_an_awkward_thread_count_does_not_copy_large_weights_for_each_thread(dtype):
    def images(*shape):
        return as_tensor(np.empty(shape, dtype).transpose(0, 3, 1, 2))

    x, w, y = images(64, 7, 7, 32), images(4096, 7, 7, 32), images(64, 1, 1, 4096)
    op = Conv(Direction.BACKWARD_WEIGHTS, ConvGeometry(), x, w, y)
    for threads in (46, 61, 67):
        assert CpuTarget(Precision.FP32, threads).workspace(op) < 4 * w.size * real_of(dtype).itemsize
    check_conv(np.random.default_rng(8), dtype, (5, 9, 9, 80), 300, (7, 7), ConvGeometry(), threads=17)


@pytest.mark.parametrize(
    ("x_shape", "filters", "stride"),
    [((40, 12, 12, 70), 40, 1), ((4, 14, 12, 200), 260, 2), ((130, 30, 30, 16), 16, 1)],
)
def test_winograd_cut_for_many_threads(x_shape, filters, stride):
    geometry = ConvGeometry((stride, stride), (1, 1))
    check_conv(np.random.default_rng(11), np.float32, x_shape, filters, (3, 3), geometry, threads=32)
