"""Runs nets in caffepy, and their exports in the runtimes that they are for."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from caffepy.graph import trace_fill
from caffepy.inference.backbone import Backbone
from caffepy.net import Net
from caffepy.net.freezing import read_frozen
from caffepy.net.loading import load_trained
from caffepy.net.saving import save_weights
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.schema import pb
from tests.support.layers import cpu
from tests.support.paths import BVLC_CAFFE


def _built(net, blob, input_shape=None):
    device = cpu()
    runtime = Runtime(device, Job(device.target))
    backbone = Backbone.of(read_frozen(str(net), [blob], pb.NetState()), blob, runtime.job, input_shape)
    return backbone.build(runtime.job, batch_size=2), runtime


def randomise(net, blob, caffemodel, input_shape=None):
    """Saves weights that leave no BatchNorm, bias or slope neutral. Gives what `in_caffepy` gives."""
    (graph, runtime), random = _built(net, blob, input_shape), np.random.default_rng(0)
    runtime.load(trace_fill(graph)).run()
    for parameter in graph.parameters:
        if parameter.filler.type == "constant":
            runtime.memory.write(parameter.data, random.uniform(0.3, 1.5, parameter.shape))
    save_weights(graph, runtime, caffemodel)
    return in_caffepy(net, blob, caffemodel, input_shape)


def in_caffepy(net, blob, caffemodel, input_shape=None):
    """Two random samples for each input, and the net's output for them."""
    (graph, runtime), random = _built(net, blob, input_shape), np.random.default_rng(1)
    started = Net(graph).start(runtime)
    load_trained(graph, runtime, [caffemodel])
    inputs = {top.name: random.standard_normal(top.shape, np.float32) for top in graph.nodes[0].tops}
    return inputs, started.predict(inputs, blob)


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
