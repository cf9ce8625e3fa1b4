"""A value keeps the layout that it has for as long as its readers can take it."""

import pytest

from caffepy.graph import NetTracer, build_graph
from caffepy.program import Job, Precision
from caffepy.schema import parse_net, pb
from tests.layers.cases.tokens import CASES
from tests.layers.drawn.dice import Dice
from tests.support.layers import Case, Harness, assert_close, cpu, layer


def forward_ops(name):
    case = next(case for case in CASES if case.name == name)
    graph = build_graph(parse_net(case.prototxt), pb.NetState(), Job(cpu().target))
    tracer = NetTracer(graph)
    for node in graph.nodes:
        tracer.forward_node(node)
    return tracer, graph


@pytest.mark.parametrize("blob", ["products", "scaled", "weights", "mixed"])
def test_tokens_of_four_axes_do_not_lie_channels_last(blob):
    tracer, graph = forward_ops("Attention, spelled out")
    assert tracer.values[graph.blob(blob)].is_row_major


def test_a_detectors_permute_and_flatten_move_nothing():
    tracer, _ = forward_ops("Permute, then Flatten")
    assert not tracer.trace.ops


def drawn_layers(dice, x, z, y):
    """From blobs of shape (4, 4, 4, 4) to another."""
    axis, order = dice.int(0, 3), dice.random.permutation(4).tolist()

    def one(kind, fields="", bottoms=x, tops=y):
        return layer(kind, fields, bottoms, tops, f"to {tops}")

    permute = one("Permute", f"permute_param {{ order: {order} }}")
    return dice.pick(
        *[permute] * 4,
        one("Dropout"),
        one("TanH"),
        one("ReLU"),
        one("MatMul", "", f"{x} {z}"),
        one("Softmax", f"softmax_param {{ axis: {axis} }}"),
        one("Eltwise", f"eltwise_param {{ operation: {dice.pick('SUM', 'PROD', 'MAX')} }}", f"{x} {z}"),
        one("Slice", f"slice_param {{ axis: {axis} slice_point: 1 }}", x, f"{y}a {y}b")
        + one("Concat", f"concat_param {{ axis: {axis} }}", f"{y}b {y}a"),
        one("Reshape", f"reshape_param {{ shape {{ dim: {dice.pick([4, -1], [2, 8, 2, 8])} }} }}", x, f"{y}a")
        + one("Reshape", "reshape_param { shape { dim: [4, 4, 4, 4] } }", f"{y}a"),
    )


@pytest.mark.parametrize("seed", range(25))
def test_results_do_not_depend_on_layouts(seed):
    dice, blobs, layers = Dice(seed), ["x"], ""
    for index in range(8):
        layers += drawn_layers(dice, blobs[-1], dice.pick(*blobs), f"y{index}")
        blobs.append(f"y{index}")
    keeping = f"mem_param {{ exclude_blob: {blobs} }}"  # A kept blob lies in the standard layout.
    free, standard = (
        Harness(Case("layouts", text, {"x": (4, 4, 4, 4)}), cpu(Precision.FP64)).run()
        for text in (layers, layers + keeping)
    )
    assert_close(free, standard, 1e-12)
