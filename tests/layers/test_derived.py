"""A layer with no backward gets the derivative of whatever its forward recorded, or says why it cannot."""

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.extend import Layer
from caffepy.layer_types import layer_classes, registry
from caffepy.program import Precision
from tests.layers.drawn.dice import Dice
from tests.support.layers import Case, Harness, assert_close, cpu, layer

SHAPE = (2, 3, 4, 4)


@pytest.fixture
def composed(monkeypatch):
    """Makes a harness for a user's layer whose top is function(t, x, z, weights)."""

    def harness(function, top_shape=SHAPE, bottoms="x z", **members):
        def setup(self, shapes):
            self.add_parameter(SHAPE)
            return [top_shape]

        def forward(self, t, tensors):
            return [function(t, *tensors, self.parameters[0].data)]

        members = {"bottom_count": 2, "differentiable": True, "setup": setup, "forward": forward, **members}
        layer_classes()
        monkeypatch.setitem(registry._classes, "Mine", type("Mine", (Layer,), members))
        case = Case("mine", layer("Mine", "", bottoms), dict.fromkeys(bottoms.split(), SHAPE))
        return Harness(case, cpu(Precision.FP64))

    return harness


def assert_true_gradients(harness):
    values = harness.values()
    results = harness.run(values)
    for name in (name for name in values if not name.startswith("seed")):
        direction, step = harness.case.draw("direction", SHAPE), 1e-6
        above, below = (
            harness.objective(values | {name: values[name] + s * direction}) for s in (step, -step)
        )
        slope = np.sum(results.get(f"gradient of {name}", 0) * direction)
        assert slope == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-6), name


def drawn_step(dice, t, x, z):
    """One operation, from tensors of SHAPE in any layout to another."""
    axis, order = dice.int(0, 3), [int(each) for each in dice.random.permutation(4)]

    def spliced():
        y, cut = t.empty(SHAPE), dice.int(1, SHAPE[axis] - 1)
        t.copy(x.narrow(axis, SHAPE[axis] - cut, cut), y.narrow(axis, 0, cut))
        t.copy(z.narrow(axis, cut, SHAPE[axis] - cut), y.narrow(axis, cut, SHAPE[axis] - cut))
        return y

    return dice.pick(
        spliced,
        lambda: x.flip(axis),
        lambda: x.T,
        lambda: x.narrow(axis, 1, 1).broadcast(SHAPE),
        lambda: t.reshape(x.permute(order), SHAPE),
        lambda: t.combine(0.5, x, -2, z, 1),
        lambda: t.multiply(x, z),
        lambda: t.softmax(x, axis),
        lambda: t.gemm(x, z, alpha=0.25),
        lambda: t.gemm(x, z.select(0, 1).select(0, 2), addend=t.row_major(z)),
        lambda: t.sum(x, z, 0.05).broadcast(SHAPE),
        lambda: t.sum_columns(t.rows(x, axis)).broadcast(SHAPE, axis),
        lambda: t.from_rows(t.scale_rows(t.rows(x, axis), t.sum_rows(t.rows(z, axis))), SHAPE, axis),
    )()


def drawn_function(seed):
    def function(t, *tensors):
        dice, made = Dice(seed), list(tensors)
        for _ in range(dice.int(2, 7)):
            made.append(drawn_step(dice, t, dice.pick(*made[-3:]), dice.pick(*made)))
        return t.add(made[-1], dice.pick(*made))

    return function


@pytest.mark.parametrize("seed", range(40))
def test_drawn_compositions_match_finite_differences(composed, seed):
    assert_true_gradients(composed(drawn_function(seed), bottoms="x z" if seed % 4 else "x x"))


def largest(t, x, z, weights):
    y = t.like(x)
    t.kernel("maximum", y.size, x=x, z=z, y=y)
    return y


def overwritten(t, x, z, weights):
    factor = t.multiply(x, z)
    y = t.multiply(factor, x)
    t.fill(factor)
    return y


@pytest.mark.parametrize(
    ("function", "obstacle"),
    [(largest, "`maximum` has no derivative"), (overwritten, "it writes over a tensor")],
)
def test_what_cannot_be_derived_is_refused(composed, function, obstacle):
    with pytest.raises(UserError, match=f"layer 'Mine': .*{obstacle}.*write `backward`"):
        composed(function)


def test_a_kernel_is_given_its_derivative_by_a_rule(composed):
    def product(t, x, z, weights):
        y = t.like(x)
        t.kernel("multiply", y.size, x=x, z=weights, y=y)
        return t.derive(y, (x, lambda dy: t.multiply(dy, weights)), (weights, lambda dy: t.multiply(dy, x)))

    assert_true_gradients(composed(product))


def test_an_opaque_op_is_no_obstacle_off_the_path(composed):
    def masked(t, x, z, weights):
        return t.multiply(x, t.derive(largest(t, x, z, weights)))

    harness = composed(masked)
    values, results = harness.values(), harness.run()
    mask = np.maximum(values["input x"], values["input z"])
    assert_close(results, {"gradient of input x": values["seed y"] * mask}, 1e-12)
    assert "gradient of input z" not in results


def doubled(t, x, z, weights):
    return t.scale(x, 2)


@pytest.mark.parametrize(
    ("function", "differentiable", "passes", "warning"),
    [
        (doubled, None, True, "set `differentiable = True` to confirm"),
        (doubled, True, True, ""),
        (doubled, False, False, ""),
        (largest, None, False, "It passes no gradient at all"),
        (lambda t, x, z, weights: x, None, False, ""),
        (lambda t, x, z, weights: t.copy(x, t.like(x)), None, False, ""),
        (lambda t, x, z, weights: x, True, True, ""),
    ],
)
def test_a_class_may_leave_open_whether_it_has_a_gradient(
    composed, capfd, function, differentiable, passes, warning
):
    results = composed(function, differentiable=differentiable).run()
    assert ("gradient of input x" in results) == passes
    logged = capfd.readouterr().err
    assert warning in logged and ("has no backward" in logged) == bool(warning)
