"""Each filler's distribution, and its independence of how a blob is divided among ranks."""

import numpy as np
import pytest
from google.protobuf import text_format

from caffepy.errors import UserError
from caffepy.layer_types.fillers import check_filler, fill
from caffepy.program import Job, Trace
from caffepy.runtime import Runtime
from caffepy.schema import pb
from tests.support.bvlc import ask_caffe
from tests.support.layers import cpu, layer
from tests.support.paths import needs_caffe

SHAPE = (60, 20, 7, 7)
FAN_IN, FAN_OUT = 20 * 49, 60 * 49

# The mean and deviation that each should have.
MOMENTS = {
    'type: "uniform" min: -1 max: 3': (1, 4 / 12**0.5),
    'type: "gaussian" mean: 2 std: 0.5': (2, 0.5),
    'type: "gaussian" sparse: 15': (0, 0.5),
    'type: "xavier"': (0, FAN_IN**-0.5),
    'type: "xavier" variance_norm: FAN_OUT': (0, FAN_OUT**-0.5),
    'type: "xavier" variance_norm: AVERAGE': (0, (2 / (FAN_IN + FAN_OUT)) ** 0.5),
    'type: "msra"': (0, (2 / FAN_IN) ** 0.5),
    'type: "msra" variance_norm: FAN_OUT': (0, (2 / FAN_OUT) ** 0.5),
    'type: "positive_unitball"': (1 / FAN_IN, 1 / FAN_IN / 3**0.5),
    'type: "gaussian_unitball"': (0, FAN_IN**-0.5),
}


def filled(fields, shape=SHAPE, rows=None, seed=1, purpose="weights"):
    device, rows = cpu(), rows or range(shape[0])
    runtime = Runtime(device, Job(device.target, seed=seed))
    t = Trace(runtime.job)
    filler = text_format.Parse(fields, pb.FillerParameter())
    check_filler(filler, shape)
    y = fill(t, filler, t.empty((len(rows), *shape[1:])), shape, rows.start, purpose)
    t.keep(y)
    (executable := runtime.load(t.program())).run()
    return executable.read(y)


def distance(first, second):
    """Kolmogorov and Smirnov's, between two samples."""
    first, second = np.sort(first, None), np.sort(second, None)
    points = np.concatenate([first, second])
    below = (np.searchsorted(each, points, "right") / each.size for each in (first, second))
    return np.abs(np.subtract(*below)).max()


def test_the_default_is_a_constant_zero():
    assert not filled("").any()
    assert (filled("value: 0.25") == 0.25).all()


@pytest.mark.parametrize("fields", MOMENTS)
def test_moments(fields):
    values, (mean, deviation) = filled(fields), MOMENTS[fields]
    assert values.mean() == pytest.approx(mean, abs=0.02 * deviation)
    assert values.std() == pytest.approx(deviation, rel=0.02)


def test_gaussian_values_are_normal_and_unrelated():
    values = filled('type: "gaussian"').ravel()
    assert distance(values, np.random.default_rng(0).standard_normal(values.size)) < 0.012
    assert abs(np.corrcoef(values[:-1], values[1:])[0, 1]) < 0.015
    for other in ({"seed": 2}, {"purpose": "bias"}):
        assert abs(np.corrcoef(values, filled('type: "gaussian"', **other).ravel())[0, 1]) < 0.015


def test_sparse_keeps_that_many_of_each_column():
    assert np.count_nonzero(filled('type: "gaussian" sparse: 15'), axis=0).mean() == pytest.approx(
        15, abs=0.4
    )


def test_unit_balls():
    positive, gaussian = (
        filled(f'type: "{kind}_unitball"').reshape(60, -1) for kind in ("positive", "gaussian")
    )
    assert positive.min() > 0
    np.testing.assert_allclose(positive.sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(gaussian, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("ramp", [[0.5, 0.5], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
def test_bilinear_is_centred(ramp):
    shape = (3, 2, len(ramp), len(ramp))
    np.testing.assert_allclose(
        filled('type: "bilinear"', shape), np.broadcast_to(np.outer(ramp, ramp), shape)
    )


@pytest.mark.parametrize("fields", MOMENTS)
def test_a_rank_fills_its_rows_with_the_values_of_the_whole(fields):
    np.testing.assert_allclose(
        filled(fields, rows=range(17, 40)), filled(fields)[17:40], rtol=1e-5, atol=1e-7
    )


@needs_caffe
def test_distributions_match_caffe():
    theirs = [fields for fields in MOMENTS if "gaussian_unitball" not in fields]
    theirs.append('type: "bilinear"')
    shapes = {fields: (2, 2, 4, 4) if "bilinear" in fields else SHAPE for fields in theirs}
    nets = (
        layer(
            "DummyData",
            f"dummy_data_param {{ data_filler {{ {fields} }} shape {{ dim: {list(shape)} }} }}",
            "",
        )
        for fields, shape in shapes.items()
    )
    answers = ask_caffe([{"prototxt": net, "phase": pb.TEST} for net in nets])
    for (fields, shape), answer in zip(shapes.items(), answers, strict=True):
        assert distance(filled(fields, shape), answer["top y"]) < 0.02, fields


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('type: "xaviar"', "Did you mean 'xavier'"),
        ('type: "uniform" sparse: 3', "only a gaussian filler takes `sparse`"),
        ('type: "bilinear"', "needs four axes and a square kernel"),
    ],
)
def test_fillers_that_are_refused(fields, message):
    with pytest.raises(UserError, match=message):
        filled(fields, (3, 4))
