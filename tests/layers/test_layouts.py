"""A value keeps the layout that it has for as long as its readers can take it."""

import pytest

from caffepy.graph import NetTracer, build_graph
from caffepy.program import Job
from caffepy.schema import parse_net, pb
from tests.layers.cases.tokens import CASES
from tests.support.layers import cpu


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
