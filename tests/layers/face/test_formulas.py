"""The forks' layers against their formulas in NumPy. The gradient harness covers true gradients."""

from dataclasses import replace

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.program import Precision
from caffepy.schema import pb
from tests.layers.cases.face import CASES, cosines
from tests.support.layers import Harness, assert_close, cpu

BY_NAME = {case.name: case for case in CASES}
ROWS = np.arange(6)


def run(name, passes=0, **changes):
    """The case's values by their short names, and its results."""
    harness = Harness(replace(BY_NAME[name], **changes), cpu(Precision.FP64))
    harness.runtime.set_clock(passes, passes)
    values = harness.values()
    return {key.split()[-1].split("/")[-1]: value for key, value in values.items()}, harness.run(values)


def unit(x, axis=1):
    return x / np.sqrt(np.sum(x * x, axis, keepdims=True))


def arc(c, m):
    return np.where(c > np.cos(np.pi - m), np.cos(np.arccos(c) + m), c - m * np.sin(m))


@pytest.mark.parametrize(
    ("name", "phase", "margin"),
    [
        ("LabelSpecificAdd", pb.TRAIN, lambda c: np.where(c > 0.35, c - 0.35, c)),
        ("LabelSpecificAdd", pb.TEST, lambda c: c),
        ("CosinAddm", pb.TRAIN, lambda c: arc(c, 0.5)),
        ("CosinAddm", pb.TEST, lambda c: c),
        ("Arcface", pb.TEST, lambda c: arc(c, 0.4)),
        ("CombinedMargin", pb.TEST, lambda c: np.cos(1.5 * np.arccos(c) + 0.3) - 0.35),
    ],
)
def test_cosine_margins(name, phase, margin):
    values, results = run(name, phase=phase)
    expected, rows = values["x"].copy(), np.flatnonzero(values["label"] >= 0)
    targets = rows, values["label"][rows].astype(int)
    expected[targets] = margin(expected[targets])
    assert_close(results, {"top y": expected}, 1e-7)


@pytest.mark.parametrize("name", ["CosinAddm", "Arcface", "CombinedMargin"])
def test_cosines_at_and_past_the_ends_stay_finite(name):
    _, results = run(name, inputs=cosines((1, -1, 1.000001, -1.000001, 0, 0)))
    assert np.abs(results["top y"]).max() < 2 and np.abs(results["gradient of input x"]).max() < 1e4


@pytest.mark.parametrize(("passes", "bias"), [(0, -0.5 + 1.1**2 - 1), (5, -0.5 + 1.15**2 - 1), (100, 0)])
def test_the_bias_follows_the_clock_up_to_its_bound(passes, bias):
    assert run("LabelSpecificAdd annealed", passes)[1]["top bias"] == pytest.approx([bias], abs=1e-7)


def psi(cosine, multiple):
    angle = multiple * np.arccos(cosine)
    return (-1) ** (angle // np.pi) * np.cos(angle) - 2 * (angle // np.pi)


@pytest.mark.parametrize("kind", ["MarginInnerProduct", "LargeMarginInnerProduct"])
def test_multiplied_angles(kind):
    values, results = run(f"{kind} QUADRUPLE", passes=6)
    x, labels, blend = values["x"], values["label"].astype(int), 2 / (1 + 0.5 * (3 + 7))
    w = unit(values["0"]) if kind == "MarginInnerProduct" else values["0"]
    logits, cosine = x @ w.T, np.sum(unit(x) * unit(w[labels]), axis=1)
    logits[ROWS, labels] *= (psi(cosine, 4) / cosine + blend) / (1 + blend)
    assert_close(results, {"top y": logits, "top lambda": np.array([blend]), f"blob {kind}/0": w}, 1e-9)


def test_spherefaces_own_gradient():
    values, results = run("MarginInnerProduct QUADRUPLE")
    x, w, dz, labels = values["x"], unit(values["0"]), values["y"], values["label"].astype(int)
    blend, cosine = 2 / 3, np.sum(unit(x) * w[labels], axis=1, keepdims=True)
    a = (psi(cosine + 1e-6, 4) - psi(cosine - 1e-6, 4)) / 2e-6
    b = (psi(cosine, 4) - cosine * a) / np.linalg.norm(x, axis=1, keepdims=True)
    target = ((a * w[labels] + b * x) / np.hypot(a, b) + blend * w[labels]) / (1 + blend)
    dx = dz @ w + dz[ROWS, labels, None] * (target - w[labels])
    assert_close(
        results, {"gradient of input x": dx, "gradient of blob MarginInnerProduct/0": dz.T @ x}, 1e-7
    )


def test_normalize_rescales_an_inner_products_stored_rows():
    values, results = run("InnerProduct with normalize")
    x, w, dy = values["x"], unit(values["0"]), values["y"]
    expected = {"top y": x @ w.T, "blob InnerProduct/0": w, "gradient of blob InnerProduct/0": dy.T @ x}
    assert_close(results, expected, 1e-9)


def test_center_loss():
    values, results = run("CenterLoss")
    members = np.eye(19)[values["label"].astype(int)]
    offsets = values["x"] - members @ values["0"]
    expected = {
        "top y": np.sum(offsets**2) / 12,
        "gradient of input x": 0.3 * offsets / 6,
        "gradient of blob CenterLoss/0": -members.T @ offsets / (1 + members.sum(axis=0)[:, None]),
    }
    assert_close(results, expected, 1e-7)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("Normalize features", lambda v: unit(v["x"])[..., None, None]),
        ("Normalize with its norm", lambda v: unit(v["x"])),
        ("Normalize L1", lambda v: (v["x"] / np.abs(v["x"]).sum(axis=1, keepdims=True))[..., None]),
        ("Normalize of SSD", lambda v: v["0"] * unit(v["x"], (1, 2, 3))),
        ("Normalize of SSD by channel", lambda v: v["0"][:, None, None] * unit(v["x"])),
        ("NormL2", lambda v: unit(v["x"], (1, 2, 3))),
    ],
)
def test_normalize(name, formula):
    values, results = run(name)
    assert_close(results, {"top y": formula(values)}, 1e-7)


def test_fix_gradient_leaves_out_the_norm_and_so_does_backward_without_bp_norm():
    values, results = run("Normalize with fix_gradient")
    y, dy = unit(values["x"]), values["y"]
    dx = dy - y * np.sum(y * dy, axis=1, keepdims=True)
    assert_close(
        results,
        {"gradient of input x": dx, "top n": np.linalg.norm(values["x"], axis=1, keepdims=True)},
        1e-9,
    )


@pytest.mark.parametrize("inverse_std", [False, True])
@pytest.mark.parametrize("phase", [pb.TRAIN, pb.TEST])
def test_bn(phase, inverse_std):
    case = BY_NAME["BN with inverse_std"]
    layers = case.layers if inverse_std else case.layers.replace("true", "false")
    values, results = run(case.name, phase=phase, layers=layers)
    x, scale, shift, mean, spread = (values[name] for name in "x0123")
    inverse = spread if inverse_std else (spread + 1e-5) ** -0.5
    expected = {"blob SyncBN/2": mean, "blob SyncBN/3": spread}
    if phase == pb.TRAIN:
        mean, inverse = x.mean(axis=0), (x.var(axis=0) + 1e-5) ** -0.5
        batch = mean, inverse if inverse_std else x.var(axis=0)
        expected = {
            name: 0.9 * old + 0.1 * new for (name, old), new in zip(expected.items(), batch, strict=True)
        }
    assert_close(results, expected | {"top y": scale * (x - mean) * inverse + shift}, 1e-7)


@pytest.mark.parametrize("name", ["CosinAddm", "MarginInnerProduct SINGLE", "CenterLoss"])
def test_a_label_past_the_classes_is_named(name):
    inputs = BY_NAME[name].inputs | {"label": np.array([2.0, 0, 19, 1, 1, 1])}
    with pytest.raises(UserError, match="label 19 of position 2 of the batch is outside the range 0 to 18"):
        run(name, inputs=inputs)
