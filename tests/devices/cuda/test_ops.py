"""Each kind of op against the CPU."""

import itertools
from functools import partial

import numpy as np
import pytest

from caffepy import kernels
from caffepy.devices.cuda import geometry
from caffepy.devices.cuda.patches import kernel_op
from caffepy.errors import UserError
from caffepy.program import Job, Precision, dtypes
from caffepy.program.ops import ConvGeometry
from caffepy.runtime import Runtime, op_checks
from caffepy.runtime.op_checks import CHECKS, TOLERANCES, CheckTrace, error_against_cpu
from tests.support.cuda import stand_ins
from tests.support.cuda.fixtures import gpu

OUTSIDE_HEADER = """
struct refuse_large : Map {
  In<T> x;
  InOut<i64> errors;
  i64 site;
  FN void at(i64 i) const {
    if (x[i] > 100) fail(errors, site, i64(x[i]), i);
  }
};
"""


@pytest.mark.parametrize("precision", [Precision.FP32, Precision.BF16], ids=lambda each: each.name)
@pytest.mark.parametrize("name", CHECKS)
def test_ops_match_the_cpu(name, precision, anywhere):
    assert error_against_cpu(CHECKS[name], gpu(precision)) < TOLERANCES[precision]


@pytest.mark.parametrize("precision", [Precision.TF32, Precision.FP64], ids=lambda each: each.name)
@pytest.mark.parametrize("name", ["matrix products", "convolution, irregular"])
def test_products_in_the_other_precisions(name, precision, anywhere):
    assert error_against_cpu(CHECKS[name], gpu(precision)) < TOLERANCES[precision]


def test_only_tf32_rounds_the_factors(anywhere):
    if not gpu().has_tensor_cores:
        pytest.skip("needs a GPU with TF32")
    check = partial(op_checks.matrix_products, m=256, n=256, k=64)
    assert (
        error_against_cpu(check, gpu(Precision.FP32)) < 3e-6 < error_against_cpu(check, gpu(Precision.TF32))
    )


def test_loops_at_random_shapes_and_alignments(anywhere):
    random = np.random.default_rng(3)
    for precision in [Precision.FP32, Precision.BF16] * 12:
        rows, cols = (int(2 ** random.uniform(0, bits)) for bits in random.permutation([5, 12]))
        check = partial(op_checks.loops, rows=rows, cols=cols, shift=int(random.integers(9)))
        assert error_against_cpu(check, gpu(precision)) < TOLERANCES[precision], check


def test_a_grid_too_small_for_its_work_still_covers_it(anywhere, monkeypatch):
    monkeypatch.setattr(geometry, "_LONGEST_X", 2)
    monkeypatch.setattr(geometry, "_LONGEST_Y", 2)
    for rows, cols in (5, 4100), (900, 9):
        assert error_against_cpu(partial(op_checks.loops, rows=rows, cols=cols), gpu()) < 1e-5


def test_launches_stay_within_cuda_s_limits_at_any_size():
    sizes = [1, 3, 33, 257, 10**4, 3 * 10**7, 2**33]
    for name, rows, cols in itertools.product(kernels.signatures(), sizes, sizes):
        op = kernel_op(name, dtypes.FLOAT32, rows=rows, cols=cols, count=rows * cols)
        shapes = [geometry.geometry(op)]
        if op.signature.sums:
            shapes.append(geometry.totals_geometry(op, slices=shapes[0].grid[1]))
        for shape in shapes:
            assert 0 < shape.grid[0] < 2**31 and 0 < shape.grid[1] < 2**16
            assert 0 < np.prod(shape.block) <= (512 if op.signature.skeleton == "Rows" else 256)


def test_column_sums_of_no_rows_are_zero(anywhere):
    def check(t):
        return [t.combine(1, t.sum_columns(t.input(0, 5)), shift=1)]

    assert error_against_cpu(check, gpu()) == 0


@pytest.mark.parametrize("precision", [Precision.FP32, Precision.BF16], ids=lambda each: each.name)
def test_convolution_in_a_workspace_that_holds_few_patches(precision):
    # 18 x 18 patches of 1,200 values each do not fit in 1 MB, and the rounds end in mid-image.
    geometry = ConvGeometry(pad=(2, 2), groups=2)
    check = partial(op_checks.convolutions, image=(2, 48, 18, 18), filters=(4, 24, 5, 5), geometry=geometry)
    with stand_ins(reverse=True, cudnn=False):
        assert error_against_cpu(check, gpu(precision, workspace_mb=1)) < TOLERANCES[precision]


def test_a_kernel_from_outside_the_package_reports_an_error(anywhere, outside_header):
    outside_header(OUTSIDE_HEADER)
    device = gpu()
    runtime = Runtime(device, Job(device.target))
    t = CheckTrace(runtime.job)
    x = t.input(1000)
    t.kernel("refuse_large", 1000, x=x, **t.error_site(lambda value, index: f"{value} at {index}"))
    runtime.memory.write(x, 500 * (np.arange(1000) == 777))
    runtime.load(t.program()).run()
    runtime.poll_errors()
    with pytest.raises(UserError, match="500 at 777"):
        runtime.poll_errors()


def test_a_header_that_does_not_compile_is_named_with_its_line(anywhere, outside_header):
    outside_header(OUTSIDE_HEADER.replace("x[i] > 100", "nonsense"))
    with pytest.raises(UserError, match=r"(?s)outside.h does not compile.*outside.h.7.*nonsense"):
        error_against_cpu(lambda t: t.kernel("refuse_large", 4, x=t.input(4)) or [], gpu())


@pytest.fixture
def outside_header(tmp_path, monkeypatch):
    registry = kernels.add_header.__globals__
    monkeypatch.setitem(registry, "_headers", list(registry["_headers"]))

    def add(text):
        (tmp_path / "outside.h").write_text(text)
        kernels.add_header(tmp_path / "outside.h")

    yield add
    kernels.signatures.cache_clear()
