"""Which gradients flow: frozen weights, propagate_down, loss weights and force_backward."""

from tests.support.layers import Case, layer

FROZEN = "param { lr_mult: 0 } param { lr_mult: 0 }"


def dense(bottom, top, fields=""):
    return layer("InnerProduct", f"inner_product_param {{ num_output: 3 }} {fields}", bottom, top, top)


def case(name, layers, *, forced=False, stops=False):
    return Case(name, layers, {"x": (2, 3)}, force_backward=forced, true_gradient=not stops)


def pair(first="", second="", loss=""):
    """Two branches that meet in a loss."""
    return dense("x", "a", first) + dense("x", "b", second) + layer("EuclideanLoss", loss, "a b")


CASES = [
    case("inputs take no gradient", pair()),
    case("a frozen branch", pair(FROZEN)),
    case("a frozen bias", pair("param { lr_mult: 1 } param { lr_mult: 0 }")),
    case(
        "through a frozen layer",
        dense("x", "a") + dense("a", "b", FROZEN) + layer("EuclideanLoss", "", "b x"),
    ),
    case("force_backward thaws", pair(FROZEN), forced=True),
    case("propagate_down stops", pair(loss="propagate_down: [false, true]"), stops=True),
    case("propagate_down reaches an input", dense("x", "a", "propagate_down: true loss_weight: 1")),
    case("force_backward beats propagate_down", pair(loss="propagate_down: [false, true]"), forced=True),
    case("a negative loss weight", pair(loss="loss_weight: -0.5")),
    case("a loss weight on the way", pair("loss_weight: 0.25")),
    case("a branch without a loss", pair() + dense("a", "c") + layer("Silence", "", "c", "")),
    case(
        "a shared weight",
        pair('param { name: "w" }', 'param { name: "w" }') + dense("a", "c", "loss_weight: 1"),
    ),
    case("a frozen shared weight", pair('param { name: "w" lr_mult: 0 }', 'param { name: "w" lr_mult: 0 }')),
    # Caffe gets these wrong, so finite differences are the only judge.
    Case(
        "in place after layers that need their values",
        layer("Sigmoid", "", "x", "a")
        + layer("TanH", "", "a", "b")
        + layer("Eltwise", "eltwise_param { coeff: [2, 1] }", "a b", "a")
        + layer("AbsVal", "", "a", "a")
        + layer("Softmax", "", "a", "a"),
        {"x": (2, 3)},
        in_caffe=False,
    ),
    Case(
        "a shared scale at batch size 1",
        layer("Scale", 'param { name: "s" }', "x", "a", "first") + layer("Scale", 'param { name: "s" }', "a"),
        {"x": (1, 3)},
        in_caffe=False,
    ),
    Case(
        "a loss that is read",
        pair() + layer("Exp", "loss_weight: 0.1", "y", "z"),
        {"x": (2, 3)},
        in_caffe=False,
    ),
]
