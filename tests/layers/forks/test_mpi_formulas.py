"""The MPI face fork's layers against their formulas in NumPy. Each gives a top, and then the gradients."""

from dataclasses import replace
from itertools import permutations, product
from math import ceil, copysign, floor

import numpy as np
import pytest

from caffepy.program import Precision
from tests.layers.cases.mpi_fork import CASES
from tests.support.layers import Harness, assert_close, cpu
from tests.support.references import named

WEIGHT = np.float32(0.7)


def assert_follows(case, formula, **changed):
    """The formula takes the inputs, the blobs and any seed. None stands for a gradient that is not given."""
    harness = Harness(case, cpu(Precision.FP64))
    values = harness.values() | {f"input {name}": value for name, value in changed.items()}
    results, (top, *gradients) = harness.run(values), formula(*values.values())
    expected = {f"gradient of {name}": x for name, x in zip(values, gradients, strict=False) if x is not None}
    assert expected.keys() == {name for name in results if name.startswith("gradient")}
    assert np.abs(expected["gradient of input x"]).max() > 1e-4
    assert_close(results, expected | {next(iter(results)): np.asarray(top)}, 1e-6)
    return top


def distances(x, y):
    return np.square(x[:, None] - y).sum(2)


def distance_softmax(x, targets, centres):
    logits = -distances(x, centres)
    log_p = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    is_true = np.arange(len(centres)) == targets[:, None]
    pulls = 2 * WEIGHT * (np.exp(log_p) - is_true)[..., None] * (centres - x[:, None]) / len(x)
    return -log_p[is_true].mean(), pulls.sum(1), -pulls.sum(0)


def snpc(x, label, centres):
    loss, dx, dc = distance_softmax(x.reshape(label.size, -1), label.ravel(), centres)
    return loss, dx.reshape(x.shape), None, dc


@pytest.mark.parametrize("name", ["kept tiles", "axis 2"])
def test_snpc(name):
    assert_follows(named(CASES, name), snpc)


def test_snpc_takes_distances_that_lie_far_apart():
    case = named(CASES, "kept tiles")
    assert assert_follows(case, snpc, x=30 * case.draw("far", case.inputs["x"])) > 200


def test_distance_loss():
    def formula(x, label, centres):
        classes, dc = label[::3].astype(int), np.zeros_like(centres)
        loss, dx, of_groups = distance_softmax(x, np.arange(9) // 3, centres[classes])
        np.add.at(dc, classes, of_groups)
        return loss, dx, None, dc

    assert_follows(named(CASES, "a class twice"), formula)
    assert_follows(named(CASES, "a class twice"), formula, label=np.arange(9.0))


@pytest.mark.parametrize(
    ("kind", "margin", "weight"), [(1, 1, lambda s: s), (2, 4, lambda s: s * (1 - s)), (0, 2, lambda s: 1)]
)
def test_triplets(kind, margin, weight):
    def formula(x, label):
        d, dx, active = distances(x, x), np.zeros_like(x), 0
        for a, p in (pair for start in (0, 3, 6) for pair in permutations(range(start, start + 3), 2)):
            others = sorted(np.flatnonzero(label != label[a]), key=d[a].item)
            n = next((n for n in others if d[a, n] > d[a, p]), others[-1])
            if margin + d[a, p] - d[a, n] > 0:
                alpha, active = WEIGHT * weight(1 / (1 + np.exp(-0.3 * (d[a, n] - d[a, p])))), active + 1
                dx[[a, p, n]] += alpha * (x[[n, p, a]] - x[[p, a, n]])
        return active / 18, dx / active

    assert 0 < assert_follows(named(CASES, f"loss_type {kind}"), formula) < 1


def test_a_batch_of_one_identity_has_no_triplets():
    harness = Harness(named(CASES, "loss_type 1"), cpu())
    results = harness.run(harness.values() | {"input label": np.zeros(11)})
    assert results["top loss"] == 0 and not results["gradient of input x"].any()


@pytest.mark.parametrize(("name", "alpha"), [("alpha below 0", -9), ("alpha unset", 1)])
def test_lvq(name, alpha):
    def formula(x, label, centres):
        d, own, rows = distances(x, centres), label.astype(int), np.arange(len(x))
        rival = np.where(np.arange(37) == own[:, None], np.inf, d).argmin(1)
        active = d[rows, rival] <= d[rows, own] + alpha
        return (
            active.mean(),
            WEIGHT * active[:, None] * (centres[rival] - centres[own]) / len(x),
            None,
            0 * centres,
        )

    case = named(CASES, name)
    x, label, centres = Harness(case, cpu()).values().values()
    x[:6] = centres[label[:6].astype(int)] * np.linspace(0.05, 1, 6)[:, None]  # from near the border to safe
    assert 0 < assert_follows(case, formula, x=x) < 1


@pytest.mark.parametrize(("name", "sigma"), [("plain", 1), ("inside weights", 1), ("both weights", 3)])
def test_smooth_l1(name, sigma):
    def formula(x, z, u=1, v=1):
        e = u * (x - z)
        terms = np.where(abs(e) < sigma**-2, (sigma * e) ** 2 / 2, abs(e) - sigma**-2 / 2)
        dx = WEIGHT * u * v * np.clip(sigma**2 * e, -1, 1) / len(x)
        return (v * terms).sum() / len(x), dx, -dx

    assert_follows(named(CASES, name), formula)


def roi_pooling(x, boxes, dy):
    def bins(low, high, count, size):
        length = max(high - low + 1, 1)
        edges = [
            (low + floor(i * length / count), low + ceil((i + 1) * length / count)) for i in range(count)
        ]
        return enumerate(slice(*np.clip(pair, 0, size)) for pair in edges)

    y, dx = np.zeros_like(dy), np.zeros_like(x)
    for r, (image, *corners) in enumerate(boxes):
        x1, y1, x2, y2 = (int(copysign(floor(abs(each / 2) + 0.5), each)) for each in corners)
        for (i, rows), (j, columns), c in product(bins(y1, y2, 3, 7), bins(x1, x2, 2, 9), range(19)):
            where = (int(image), c, rows, columns)
            if x[where].size:
                y[r, c, i, j] = x[where].max()
                dx[where][np.unravel_index(x[where].argmax(), x[where].shape)] += dy[r, c, i, j]
    return y, dx


def test_roi_pooling():
    case = named(CASES, "two images")
    assert_follows(case, roi_pooling)
    assert_follows(case, roi_pooling, x=case.draw("ties", case.inputs["x"]).round())


def test_roi_pooling_takes_boxes_with_four_axes_or_none_at_all():
    case = named(CASES, "two images")
    padded = replace(case, inputs=case.inputs | {"boxes": case.inputs["boxes"][..., None, None]})
    assert_close(Harness(padded, cpu()).run(), Harness(case, cpu()).run(), 0)
    results = Harness(replace(case, inputs=case.inputs | {"boxes": np.zeros((0, 5))}), cpu()).run()
    assert results["top y"].shape == (0, 19, 3, 2) and not results["gradient of input x"].any()


def test_weighten_eltwise():
    def formula(x, z, u, k, dy):
        dk = np.reshape([np.vdot(dy, each) / len(x) for each in (x, z, u)], k.shape)
        return k[0] * x + k[1] * z + k[2] * u, k[0] * dy, k[1] * dy, k[2] * dy, dk

    assert_follows(named(CASES, "three bottoms"), formula)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("sum of samples", lambda x: x.sum(0)),
        ("mean of axis 2", lambda x: x.mean(2)),
        ("levels", lambda x: np.stack([run.mean(1) for run in np.split(x, [1, 10], 1)], 1)),
    ],
)
def test_batch_reduction(name, formula):
    harness = Harness(named(CASES, name), cpu())
    assert_close(harness.run(), {"top y": formula(harness.values()["input x"])}, 1e-6)
