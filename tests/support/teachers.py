"""Teachers on disk, with drawn weights."""

import numpy as np

from caffepy.graph import build_graph, optimize, trace_fill
from caffepy.net.loading import load_weights
from caffepy.program import Job, Precision
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb
from caffepy.weights import write_caffemodel
from tests.support.layers import cpu, layer
from tests.support.traces import trace_forward


def source(shape, top="data"):
    return layer("Input", f"input_param {{ shape {{ dim: {list(shape)} }} }}", "", top, top)


def write_teacher(folder, prototxt, name="teacher", seed=0):
    """Writes NAME.prototxt and NAME.caffemodel, and gives the fields of teacher_param that name them."""
    random, net = np.random.default_rng(seed), parse_net(prototxt)
    graph = build_graph(net, pb.NetState(phase=pb.TEST), Job(cpu().target))
    weights = {
        each.name: [
            random.uniform(0.5 if blob.is_statistic else -1, 1, blob.shape).astype(np.float32)
            for blob in each.parameters
        ]
        for each in graph.layers
        if each.parameters
    }
    graph.close()
    (folder / f"{name}.prototxt").write_text(prototxt)
    write_caffemodel(folder / f"{name}.caffemodel", graph.spec, weights)
    return f'net: "{folder}/{name}.prototxt" weights: "{folder}/{name}.caffemodel"'


def forward(prototxt, blobs, x=None, weights=(), phase=pb.TEST, precision=Precision.FP64):
    """The blobs after one pass, and the program."""
    device = cpu(precision)
    runtime = Runtime(device, Job(device.target))
    graph = optimize(build_graph(parse_net(prototxt), pb.NetState(phase=phase), runtime.job, keep=blobs))
    runtime.load(trace_fill(graph)).run()
    if weights:
        load_weights(graph, runtime, weights)
    traced = trace_forward(graph)
    if x is None:
        graph.layers[0].feed(runtime)
    else:
        runtime.memory.write(graph.layers[0].tensors[0], x)
    executable = runtime.load(traced.program)
    executable.run()
    runtime.check_errors()
    graph.close()
    return {name: executable.read(traced.blobs[name]) for name in blobs}, traced.program
