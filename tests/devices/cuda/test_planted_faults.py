"""The stand-ins must notice mistakes that a GPU would punish."""

import dataclasses
from contextlib import suppress

import pytest

from caffepy.devices.cuda import compiler, context, cublas, cudnn, transfers
from caffepy.program import dtypes
from caffepy.program.ops import MatrixLayout
from caffepy.runtime.op_checks import CHECKS, error_against_cpu
from tests.devices.cuda.test_streams import total_of_uploads
from tests.support.cuda import stand_ins
from tests.support.cuda.fixtures import gpu
from tests.support.cuda.machine import Machine


def passes(name, reverse):
    with stand_ins(Machine(reverse=reverse)), suppress(AssertionError):
        return error_against_cpu(CHECKS[name], gpu()) < 1e-4
    return False


def is_caught(name):
    return not (passes(name, False) and passes(name, True))


def test_nothing_is_caught_without_a_fault():
    assert not any(map(is_caught, ["loops, misaligned", "loops, one row", "side stream", "matrix products"]))


@pytest.mark.parametrize(
    ("right", "wrong", "name"),
    [
        pytest.param(
            "= values[i];\n    __syncthreads();", "= values[i];", "loops, misaligned", id="block barrier"
        ),
        pytest.param(
            "= result;\n    meet();", "= result;", "loops, one row", id="team barrier", marks=pytest.mark.slow
        ),
        pytest.param(
            "u64(address) % sizeof(Word) == 0",
            "true",
            "loops, misaligned",
            id="alignment",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_fault_in_a_skeleton(right, wrong, name, monkeypatch):
    source = compiler.Unit.source

    def faulty(unit):
        assert source(unit).count(right) == 1, "the fault no longer fits the source"
        return source(unit).replace(right, wrong)

    faulty(compiler.Unit(compiler.NATIVE / "vec.h", None))  # here, a misfit is not taken for a catch
    monkeypatch.setattr(compiler.Unit, "source", faulty)
    assert is_caught(name)


@pytest.mark.parametrize("cols", [4, 1024], ids=["in one block", "in two blocks"])
def test_threads_that_add_to_one_element(cols):
    """In either order the sum is right, but a GPU would lose a term."""

    def add_twice(t):
        total, targets = t.full((2, cols), 0), t.full((2,), 0, dtypes.INT32)
        t.kernel("add_to_rows", (2, cols), x=t.input(2, cols), indices=targets, y=total)
        return [total]

    with stand_ins(Machine()), pytest.raises(AssertionError, match="add_to_rows: threads race"):
        error_against_cpu(add_twice, gpu())


@pytest.mark.parametrize("waiter", ["main", "side"])
def test_a_dropped_wait_between_streams(waiter, monkeypatch):
    follow = context.Stream.follow
    monkeypatch.setattr(
        context.Stream,
        "follow",
        lambda self, other: self is getattr(self._context, waiter) or follow(self, other),
    )
    monkeypatch.setattr(
        "caffepy.devices.cuda.segment.Segment._record", lambda self: None
    )  # capture would object
    assert is_caught("side stream")


def test_a_dropped_wait_for_the_staged_copy(machine, monkeypatch):
    monkeypatch.setattr(context.Stream, "wait", lambda self, event: None)
    assert total_of_uploads(20_000, 3) != {6}


def test_pinned_memory_that_is_reused_too_soon(machine, monkeypatch):
    monkeypatch.setattr(transfers.Event, "synchronize", lambda self: None)
    assert total_of_uploads(10, 100) != {5050}


def test_a_swapped_transpose_flag(monkeypatch):
    def square(t):
        return [t.gemm(t.input(8, 8).T, t.input(8, 8))]

    class Forgetful:
        @staticmethod
        def of(matrix):
            return dataclasses.replace(MatrixLayout.of(matrix), transposed=False)

    monkeypatch.setattr(cublas, "MatrixLayout", Forgetful)
    with stand_ins():
        assert error_against_cpu(square, gpu()) > 0.1


def test_height_and_width_swapped_for_cudnn(monkeypatch):
    set_attribute = cudnn.Descriptor.set

    def swapped(self, attribute, kind, *values):
        return set_attribute(
            self, attribute, kind, *(values[::-1] if "DILATIONS" in attribute.name else values)
        )

    assert passes("convolution, irregular", False)
    monkeypatch.setattr(cudnn.Descriptor, "set", swapped)
    assert is_caught("convolution, irregular")
