"""Runs nets in caffepy, and their exports in the runtimes that they are for."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from caffepy.evaluation.backbone import read_backbone
from caffepy.evaluation.predictor import Predictor
from caffepy.graph import trace_fill
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.weights import write_caffemodel
from tests.support.layers import cpu
from tests.support.paths import BVLC_CAFFE


def randomise(net, blob, caffemodel, input_shape=None):
    """Saves weights that leave no BatchNorm, bias or slope neutral. Gives inputs, and caffepy's output."""
    device, random = cpu(), np.random.default_rng(0)
    runtime = Runtime(device, Job(device.target))
    backbone = read_backbone(str(net), blob, runtime.job, pb.NetState(), input_shape)
    graph = backbone.build(runtime.job, batch_size=2 if input_shape else None)
    runtime.load(trace_fill(graph)).run()
    for parameter in graph.parameters:
        if parameter.filler.type == "constant":
            bounds = (0.8, 1.2) if parameter.is_statistic else (0.1, 0.6)
            runtime.memory.write(parameter.data, random.uniform(*bounds, parameter.shape))
    blobs = {
        layer.name: [runtime.memory.read(each.data) for each in layer.parameters] for layer in graph.layers
    }
    write_caffemodel(caffemodel, graph.spec, blobs)
    entry = graph.nodes[0]
    inputs = {top.name: random.standard_normal(top.shape, np.float32) for top in entry.tops}
    return inputs, Predictor(graph, blob).run(runtime, inputs)


def in_onnxruntime(path, inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]


def in_caffe(jobs):
    """Each job is (exported caffemodel, blob, inputs)."""
    arguments = []
    for caffemodel, blob, inputs in jobs:
        np.savez(caffemodel.with_suffix(".npz"), **inputs)
        arguments += [caffemodel.with_suffix(""), blob]
    command = [BVLC_CAFFE / "bin" / "python", "-I", Path(__file__).with_name("caffe_worker.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-200:] + done.stderr[-2000:]
    return [np.load(caffemodel.with_suffix(".npy")) for caffemodel, *_ in jobs]


def assert_matches(actual, expected, what=""):
    assert actual.shape == expected.shape, what
    bound = 1e-4 * np.abs(expected).max()
    assert bound > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False, err_msg=what)
