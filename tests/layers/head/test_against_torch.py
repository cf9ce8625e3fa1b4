"""The fused classifier's margins against a few lines of PyTorch."""

import numpy as np
import pytest

from tests.layers.cases.head import NO_BIAS, RECOMPUTED, head
from tests.support.layers import Harness, assert_close, cpu

MARGINS = {"ArcFace": (1, 0.5, 0), "CosFace": (1, 0, 0.35), "SphereFace": (4, 0, 0), "all": (1.2, 0.3, 0.2)}


def harness_for(m1, m2, m3):
    margin = f"margin_param {{ scale: 64 m1: {m1} m2: {m2} m3: {m3} }}"
    inputs = {"x": (6, 20), "label": np.arange(0.0, 36, 6)}
    return Harness(head("", f"{RECOMPUTED} {margin}", NO_BIAS, inputs=inputs, tops="loss accuracy"), cpu())


def with_angles(values, angles):
    """The features turned to lie at these angles from their classes' weights."""
    name = next(name for name in values if name.startswith("blob"))
    own, x = values[name][values["input label"].astype(int)], values["input x"]
    own = own / np.linalg.norm(own, axis=1, keepdims=True)
    across = x - own * np.sum(x * own, axis=1, keepdims=True)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    return values | {"input x": 3 * (own.T * np.cos(angles) + across.T * np.sin(angles)).T}, name


@pytest.mark.parametrize("margin", MARGINS)
def test_loss_and_gradients(margin):
    torch = pytest.importorskip("torch")
    m1, m2, m3 = MARGINS[margin]
    harness = harness_for(m1, m2, m3)
    values, name = with_angles(harness.values(), np.array([0.2, 0.9, 1.3, 2.0, 2.7, 3.0]))
    x, w = (torch.tensor(values[each], requires_grad=True) for each in ("input x", name))
    labels = torch.tensor(values["input label"]).long()

    cosines = torch.nn.functional.normalize(x) @ torch.nn.functional.normalize(w).T
    angles = m1 * cosines.gather(1, labels[:, None]).acos() + m2
    turns = (angles / torch.pi).floor().detach()
    targets = (-1) ** turns * angles.cos() - 2 * turns - m3
    loss = torch.nn.functional.cross_entropy(64 * cosines.scatter(1, labels[:, None], targets), labels)
    loss.backward()

    accuracy = (cosines.argmax(1) == labels).double().mean()
    assert 0 < accuracy < 1
    expected = {
        "top loss": loss,
        "top accuracy": accuracy,
        "gradient of input x": x.grad,
        f"gradient of {name}": w.grad,
    }
    assert_close(harness.run(values), {key: value.detach().numpy() for key, value in expected.items()}, 1e-4)


@pytest.mark.parametrize("margin", MARGINS)
def test_the_loss_rises_with_the_angle_and_gradients_stay_bounded(margin):
    harness, losses = harness_for(*MARGINS[margin]), []
    for angle in (0, 1e-4, *np.pi - np.array([0.6, 0.5, 0.4, 1e-4, 0])):
        values, name = with_angles(harness.values(), np.full(6, angle))
        # With the other classes all at right angles, only the true class's logit moves.
        values |= {"input x": values["input x"][:1].repeat(6, 0), "input label": np.zeros(6)}
        values[name][1:] = 0
        results = harness.run(values)
        assert np.abs(results["gradient of input x"]).max() < 64
        losses.append(results["top loss"])
    assert np.all(np.diff(losses) > -1e-2 * np.abs(losses[1:]) - 1e-6) and losses[-1] > losses[2] > 50


def test_a_zero_feature_has_a_finite_gradient():
    harness = harness_for(*MARGINS["ArcFace"])
    results = harness.run(harness.values() | {"input x": np.zeros((6, 20))})
    assert all(np.isfinite(value).all() for value in results.values())
