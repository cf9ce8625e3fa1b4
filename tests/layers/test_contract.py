"""Our layers keep nothing of a trace, and a user's layer is asked the same questions as ours."""

import numpy as np
import pytest

import caffepy
from caffepy.extend import Layer, Tensor
from caffepy.graph import NetTracer, build_graph, optimize
from caffepy.graph.gradients import Gradients
from caffepy.layer_types import layer_classes, registry
from caffepy.net.folding import find_chains
from caffepy.program import Job
from caffepy.schema import parse_net, pb
from caffepy.weights import write_caffemodel
from tests.support.layers import Case, all_cases, cpu, layer


def built(case):
    return build_graph(parse_net(case.prototxt), pb.NetState(phase=case.phase), Job(cpu().target))


def temporary_tensors(value, seen):
    """Those that can be reached from a value, other than through a net's context."""
    if isinstance(value, Tensor):
        return [] if value.buffer.persistent else [value]
    if id(value) in seen or isinstance(value, type):
        return []
    seen.add(id(value))
    if isinstance(value, dict):
        parts = value.values()
    elif isinstance(value, list | tuple):
        parts = value
    else:
        parts = [part for name, part in getattr(value, "__dict__", {}).items() if name != "context"]
    return [x for part in parts for x in temporary_tensors(part, seen)]


def test_no_layer_keeps_a_tensor_of_a_trace():
    keepers = set()
    for case in all_cases():
        graph = optimize(built(case))
        tracer = NetTracer(graph)
        tracer.forward()
        tracer.gradients = {
            top: tracer.trace.empty(top.shape) for top in graph.outputs if not top.loss_weight
        }
        if case.has_backward:
            tracer.backward(Gradients(graph, {}))
        keepers |= {node.layer.spec.type for node in graph.nodes if temporary_tensors(node.layer, set())}
    assert keepers == set()


class Dense(Layer):
    """Its files hold the bias first."""

    differentiable = folds = True

    def setup(self, bottoms):
        self.weight, self.bias = self.add_parameter((4, bottoms[0][1])), self.add_parameter((4,))
        return [(bottoms[0][0], 4)]

    def forward(self, t, bottoms):
        return [t.gemm(bottoms[0], self.weight.data.T, bias=self.bias.data)]

    def adapt_blobs(self, blobs, path):
        return blobs[::-1]


DENSE = Case("dense", layer("Dense", "", "x", "d") + layer("BatchNorm", "", "d"), {"x": (2, 3)}, pb.TEST)


@pytest.fixture
def dense(monkeypatch):
    layer_classes()
    monkeypatch.setitem(registry._classes, "Dense", Dense)


def test_a_users_layer_folds(dense):
    (chain,) = find_chains(built(DENSE))
    assert [node.layer.name for node in chain] == ["Dense", "BatchNorm"]


def test_a_users_layer_adapts_stored_blobs(dense, tmp_path):
    weight, bias = np.arange(12.0).reshape(4, 3), np.arange(4.0)
    write_caffemodel(tmp_path / "w", pb.NetParameter(), {"Dense": [bias, weight]})
    (tmp_path / "net").write_text(DENSE.prototxt)
    net = caffepy.Net(str(tmp_path / "net"), caffepy.TEST, weights=str(tmp_path / "w"))
    np.testing.assert_equal([blob.data for blob in net.params["Dense"]], [weight, bias])
