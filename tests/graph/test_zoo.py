"""Nets that people published: they build, give Caffe's shapes and values, and train."""

import json
import re

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.graph import build_graph, optimize, trace_fill
from caffepy.layer_types.inputs import Input
from caffepy.net.saving import save_weights
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.schema import pb, read_net, read_solver, to_text
from tests.schema.test_parser import REFUSED_IN_THE_ZOO
from tests.support.bvlc import ask_caffe
from tests.support.cli import run
from tests.support.data import random_images, write_dataset, write_image_list
from tests.support.layers import assert_close, cpu
from tests.support.paths import ROOT, SHARED, needs_caffe, needs_shared
from tests.support.traces import trace_forward

pytestmark = needs_shared

ZOO = SHARED / "zoo"
SHAPES = json.loads((ZOO / "shapes.json").read_text()) if ZOO.is_dir() else {}
NETS = [
    path
    for path in sorted(ZOO.glob("*/*.prototxt"))
    if "solver" not in path.name and path.stem not in REFUSED_IN_THE_ZOO
]
# These parse, but lack a part that their authors keep elsewhere.
INCOMPLETE = {
    "voc_fcn8s_train": "cannot import 'voc_layers'",
    "triplet_python_train": "cannot import 'datalayer'",
    "scaled_cosine_softmax_fragment": "no earlier layer has a top 'last_ip_layer'",
}
# What stands in for a net's data, by a word in its name. The rest are face nets.
SAMPLES = {
    "siamese": (2, 28, 28),
    "mnist": (1, 28, 28),
    "lenet": (1, 28, 28),
    "cifar": (3, 32, 32),
    "caffenet": (3, 256, 256),
    "resnet10": (3, 256, 256),
}


def sample_shape(path):
    if "googlenet" in path.stem:
        return (3, 256, 256)
    return next((shape for word, shape in SAMPLES.items() if word in path.stem), (3, 112, 96))


def planned(path, phase):
    job = Job(cpu().target, dry=True)
    return build_graph(read_net(path), pb.NetState(phase=phase), job, sample_shape=sample_shape(path))


@pytest.mark.parametrize("path", NETS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_net_builds_or_names_what_it_lacks(path):
    if path.stem in INCOMPLETE:
        with pytest.raises(UserError, match=INCOMPLETE[path.stem]):
            planned(path, pb.TRAIN)
        return
    graph = planned(path, pb.TEST if "deploy" in path.stem else pb.TRAIN)
    traced = trace_forward(optimize(graph))
    assert traced.blobs.keys() >= {value.name for value in graph.outputs} and traced.program.ops
    if expected := SHAPES.get(str(path.relative_to(ZOO))):
        blobs = {name: list(value.shape) for name, value in graph.blobs.items()}
        assert blobs == {name: shape for name, shape in expected["blobs"].items() if "_split_" not in name}
        learning = (layer for layer in graph.layers if layer.parameters)
        assert {each.name: [list(p.shape) for p in each.parameters] for each in learning} == expected[
            "params"
        ]


def test_every_net_with_known_shapes_is_checked_and_the_docs_list_the_rest():
    assert {ZOO / name for name in SHAPES} <= {path for path in NETS if path.stem not in INCOMPLETE}
    page = (ROOT / "docs" / "caffe.md").read_text()
    assert [name for name in REFUSED_IN_THE_ZOO | INCOMPLETE if name not in page] == []


def lively_filler(parameter):
    """Keeps the signal alive through a deep net, where many files would leave the weights at zero."""
    if len(parameter.shape) > 1:
        return pb.FillerParameter(type="gaussian", std=(1.5 / np.prod(parameter.shape[1:])) ** 0.5)
    if parameter.name.endswith("/0") != parameter.is_statistic:  # a scale, slope, variance or count
        return pb.FillerParameter(type="uniform", min=0.6, max=1)
    return pb.FillerParameter(type="gaussian", std=0.1)


@needs_caffe
@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_outputs_match_caffe_with_the_same_weights(name, tmp_path):
    device, net = cpu(), read_net(ZOO / name)
    runtime = Runtime(device, Job(device.target, seed=1))
    # A softmax hides its input's scale, and pooling marks the stages of a net.
    watched = [layer.bottom[0] for layer in net.layer if layer.type == "Softmax"]
    watched += [layer.top[0] for layer in net.layer if layer.type == "Pooling"]
    small = {"data": (1, 3, 40, 56)} if "fcn" in name else {}
    state = pb.NetState(phase=pb.TEST)
    graph = optimize(build_graph(net, state, runtime.job, keep=watched, batch_size=1, input_shapes=small))
    for parameter in graph.parameters:
        parameter.filler = lively_filler(parameter)
    runtime.load(trace_fill(graph)).run()
    weights, values = tmp_path / "random.caffemodel", {}
    save_weights(graph, runtime, weights)
    (source,) = (layer for layer in graph.layers if isinstance(layer, Input))
    for top, tensor in zip(source.spec.top, source.tensors, strict=True):
        values[f"input {top}"] = np.random.default_rng(0).standard_normal(tensor.shape, np.float32)
        runtime.memory.write(tensor, values[f"input {top}"])
    traced = trace_forward(graph)
    executable = runtime.load(traced.program)
    executable.run()
    ours = {f"top {blob}": executable.read(tensor) for blob, tensor in traced.blobs.items()}

    job = {"prototxt": (ZOO / name).read_text(), "phase": pb.TEST, "values": values, "blobs": watched}
    (theirs,) = ask_caffe([job | {"weights": str(weights)}])
    weights.unlink()
    assert isinstance(theirs, dict), theirs
    assert list(theirs["outputs"]) == [value.name for value in graph.outputs]
    assert all(np.ptp(theirs[blob]) > 1e-3 for blob in ours)
    assert_close(ours, {blob: theirs[blob] for blob in ours}, 1e-4)


TRAINED = {
    "wy1iu__sphereface/sphereface_model": "wy1iu__sphereface/sphereface_solver",
    "happynear__AMSoftmax/face_train_test": "happynear__AMSoftmax/face_solver",
    "ydwen__caffe-face/face_train_test": "ydwen__caffe-face/face_solver",
    "BVLC__caffe/googlenet_train_val": "BVLC__caffe/googlenet_quick_solver",
    "BVLC__caffe/mnist_siamese_train_test": "BVLC__caffe/lenet_solver",
    "BVLC__caffe/mnist_autoencoder": "BVLC__caffe/mnist_autoencoder_solver_adagrad",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_training_nets_take_steps(name, tmp_path):
    """Only data paths change, and for the four large nets the batch size, to spare time."""
    path = ZOO / f"{name}.prototxt"
    text, (channels, *size) = path.read_text(), sample_shape(path)
    images, labels = random_images(2, (*size, channels)), [0, 1]
    if "ImageData" in text:
        source = write_image_list(tmp_path / "images", images, labels)
        text = re.sub(r'root_folder: ".*"', "", text)
        text = re.sub(r'source: ".*"', f'source: "{source}" root_folder: "{tmp_path}/images/"', text)
    else:
        text = re.sub(r'source: ".*"', f'source: "{write_dataset(tmp_path / "data", images, labels)}"', text)
    if "mnist" not in name:
        text = re.sub(r"batch_size: \d+", "batch_size: 2", text)
    (tmp_path / "net.prototxt").write_text(text)
    solver = read_solver(ZOO / f"{TRAINED[name]}.prototxt")
    solver.net, solver.test_iter[:] = str(tmp_path / "net.prototxt"), [1] * len(solver.test_iter)
    solver.max_iter, solver.display, solver.average_loss, solver.random_seed = 2, 1, 1, 1
    solver.base_lr /= 100  # the published rates suit the published batches
    solver.snapshot_after_train, solver.snapshot = False, 0
    solver.snapshot_prefix = str(tmp_path / "run")
    (tmp_path / "solver.prototxt").write_text(to_text(solver))
    log = run("train", "--solver", tmp_path / "solver.prototxt", "--cpu").stderr
    losses = [float(loss) for loss in re.findall(r"Iteration \d.*, loss = (\S+)", log)]
    assert len(losses) == 3 and np.isfinite(losses).all() and losses[0] != losses[-1]
    assert "Optimization Done." in log
