"""Kernels that no layer case reaches, against the CPU."""

import numpy as np
import pytest

from caffepy.program import dtypes
from caffepy.runtime.op_checks import error_against_cpu
from tests.support.cuda.fixtures import gpu


def integers(t, *values):
    return t.constant(np.array(values, np.int32))


def floats(t, values):
    return t.constant(np.array(values, np.float32))


def bounded_scale(t):
    w = t.scale(t.input(37), 1)
    t.kernel("clamp_parameter", w.size, w=w, low=-0.5, high=1)
    return [w]


def unit_ball_filler(t):
    y = t.scale(t.input(5, 301), 1)
    t.kernel("normalize_filled_rows", y.shape, y=y, euclidean=True)
    return [y]


def images_for_a_teacher(t):
    y = t.empty((2, 3, 9, 4))
    colours = {"source": integers(t, 2, 1, 0), "gain": t.input(3), "shift": t.input(3), "channels": 3}
    sizes = {"height": 9, "x_height": 5, "x_width": 7}
    t.kernel("resample_images", (2 * 9, 4 * 3), x=t.input(2, 3, 5, 7), y=y, **colours, **sizes)
    return [y]


def rows_of_labels(t):
    y = t.empty((4, 2), dtypes.INT32)
    t.kernel("take_integer_rows", y.shape, x=integers(t, *range(1, 7)), indices=integers(t, 2, -1, 0, 2), y=y)
    return [y]


def likeliest_class_of_a_table(t):
    rows, columns, samples, beam = 3, 70, 2, 2
    table = floats(t, np.random.default_rng(0).permutation(rows * columns)[:200])
    occupants = t.full((rows * columns,), -1)
    t.kernel("table_occupants", table.size, table=table, occupants=occupants, cells=occupants.size)
    classes, probabilities, hits = t.empty((samples,), dtypes.INT32), t.empty((samples,)), t.empty((samples,))
    t.kernel(
        "likeliest_cell",
        (samples, beam * columns),
        listed=floats(t, [2, 0, 0.5, 0.4, 1, 2, 0.6, 0.3]),
        within=t.input(samples, beam * columns),
        occupants=occupants,
        beam=beam,
        classes=classes,
        probabilities=probabilities,
    )
    t.kernel("same_class", samples, classes=integers(t, 4, 5), labels=integers(t, 4, 6), hits=hits)
    return [occupants, classes, probabilities, hits]


@pytest.mark.parametrize(
    "check",
    [bounded_scale, unit_ball_filler, images_for_a_teacher, rows_of_labels, likeliest_class_of_a_table],
)
def test_it_matches_the_cpu(check, anywhere):
    assert error_against_cpu(check, gpu()) < 1e-5
