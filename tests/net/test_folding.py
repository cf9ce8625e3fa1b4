"""A folded graph gives what its net gives, from whatever the net's own weights now are."""

import numpy as np
import pytest

from caffepy.graph import build_graph, optimize
from caffepy.net.folding import Folding, find_chains
from caffepy.program import Job, Precision, Trace
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb
from tests.support.layers import cpu, layer
from tests.support.teachers import source
from tests.support.traces import trace_forward

CONV = "convolution_param { num_output: 3 kernel_size: 2 %s }"
SHARED = 'param { name: "w" } ' + CONV % "bias_term: false"
NET = (
    source((2, 3, 4, 4))
    + (layer("BatchNorm", "", "data", "a", "lone") + layer("Scale", "", "a", "a", "its scale"))
    + (layer("Convolution", SHARED, "a", "b", "left") + layer("BN", "", "b", "b", "left bn"))
    + (layer("Convolution", SHARED, "a", "c", "right") + layer("Bias", "", "c", "c", "right bias"))
    + (layer("Eltwise", "", "b c", "d") + layer("Convolution", CONV % "", "d", "e", "before batch"))
    + layer("BatchNorm", "batch_norm_param { use_global_stats: false }", "e", "e", "batch")
    + layer("InnerProduct", "inner_product_param { num_output: 5 }", "e", "fc", "fc")
    + (layer("BatchNorm", "", "fc", "normal", "fc bn") + layer("Scale", "", "normal", "out", "fc scale"))
)


def built(keep=()):
    device = cpu(Precision.FP64)
    runtime = Runtime(device, Job(device.target))
    return build_graph(parse_net(NET), pb.NetState(phase=pb.TEST), runtime.job, keep=keep), runtime


def test_chains_stop_at_kept_blobs_and_at_batch_statistics():
    chains = [[node.layer.name for node in chain] for chain in find_chains(built(["normal"])[0])]
    assert chains == [["lone", "its scale"], ["left", "left bn"], ["right", "right bias"], ["fc", "fc bn"]]


@pytest.mark.parametrize("overwrites", [False, True])
def test_folded_weights_follow_the_nets_own(overwrites):
    (graph, runtime), random = built(), np.random.default_rng(0)
    folding, t = Folding(overwrites=overwrites), Trace(runtime.job)
    folded = optimize(folding.rewrite(graph))
    folding.compute(t)
    compute = runtime.load(t.program())

    def output(graph):
        traced = trace_forward(graph)
        executable = runtime.load(traced.program)
        executable.run()
        return executable.read(traced.blobs["out"])

    for _ in range(2):
        for tensor in (*(each.data for each in graph.parameters), *graph.layers[0].tensors):
            runtime.memory.write(tensor, random.uniform(0.5, 1.5, tensor.shape))
        expected = output(graph)
        compute.run()
        np.testing.assert_allclose(output(folded), expected, 1e-9)
        assert np.allclose(output(graph), expected) != overwrites


def test_the_graphs_of_one_net_share_the_folded_weights():
    folding, (graph, _) = Folding(), built()
    first, second = (folding.rewrite(graph).nodes[-1].layer for _ in range(2))
    assert first.parameters == second.parameters != graph.nodes[-3].layer.parameters
