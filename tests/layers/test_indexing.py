"""Filter's changing shapes, bad indices, and class ids that pass through layers unharmed."""

import numpy as np
import pytest

import caffepy
from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.program import Job, Precision, Role, Tensor, dtypes
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb
from tests.support.bvlc import ask_caffe
from tests.support.cli import run
from tests.support.layers import Case, Harness, assert_close, cpu, layer
from tests.support.paths import needs_caffe
from tests.support.traces import trace_forward
from tests.support.training import saved_weights, write_images, write_job

FILTERED = Case(
    "filtered",
    layer("Bias", "bias_param { axis: 0 num_axes: -1 }", "x", "moved")
    + layer("Filter", "", "moved z selector", "kept target")
    + layer("EuclideanLoss", "", "kept target", "loss"),
    {"x": (5, 2, 3, 1), "z": (5, 6), "selector": (5,)},
    force_backward=False,
)


def filtered_pass(net, selector):
    values = {name: FILTERED.draw(name, FILTERED.inputs[name]) for name in "xz"} | {"selector": selector}
    net.clear_param_diffs()
    results = net.forward(["kept"], **values)
    net.backward()
    results = {f"top {name}": value.copy() for name, value in results.items()}
    return values, results | {"gradient of blob Bias/0": net.params["Bias"][0].diff.copy()}


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.prototxt").write_text(FILTERED.prototxt)
    return caffepy.Net(tmp_path / "net.prototxt", caffepy.TRAIN)


def test_filter_follows_its_selector_from_pass_to_pass(net):
    for selector in ([1, 0, 0, -2, 0], [0, 1, 1, 0, 0], [1, 1, 1, 1, 1], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0.5]):
        values, results = filtered_pass(net, np.array(selector))
        chosen = np.flatnonzero(selector)
        gradient = np.zeros((5, 2, 3, 1))
        gradient[chosen] = (values["x"] - values["z"].reshape(gradient.shape))[chosen] / max(len(chosen), 1)
        assert_close(results, {"top kept": values["x"][chosen], "gradient of blob Bias/0": gradient}, 1e-6)


@needs_caffe
def test_filter_matches_caffe(net):
    values, ours = filtered_pass(net, np.array([0, 1, 0, 1, 1]))
    values = {f"input {name}": value for name, value in values.items()} | {
        "blob Bias/0": np.zeros((5, 2, 3, 1))
    }
    job = {"prototxt": FILTERED.prototxt, "phase": pb.TRAIN, "has_backward": True, "blobs": ["kept"]}
    (theirs,) = ask_caffe([job | {"values": values}])
    assert_close(ours, {name: theirs[name] for name in ours}, 1e-4)


def test_training_through_a_filter_equals_ignoring_the_label(tmp_path):
    scores = layer(
        "InnerProduct", 'inner_product_param { num_output: 5 weight_filler { type: "xavier" } }', "data"
    )
    bodies = {
        "filtered": layer("Filter", "", "y label label", "kept classes")
        + layer("SoftmaxWithLoss", "", "kept classes", "loss"),
        "ignored": layer("SoftmaxWithLoss", "loss_param { ignore_label: 0 }", "y label", "loss"),
    }
    source, weights = write_images(tmp_path / "images"), []
    for name, body in bodies.items():
        run("train", "--cpu", "--solver", write_job(tmp_path / name, source, body=scores + body, max_iter=6))
        weights.append(saved_weights(tmp_path / name / "run_iter_6.caffemodel"))
    np.testing.assert_allclose(*weights, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (layer("Embed", "embed_param { input_dim: 3 num_output: 2 }", "order"), "raise input_dim"),
        (layer("BatchReindex", "", "x order"), "indices count the samples"),
    ],
)
@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_is_reported(text, message, index):
    case = Case("bad index", text, {"x": (3, 2), "order": np.array([0, index, 2])})
    with pytest.raises(
        UserError, match=f"index {index} at position 1 is outside the range 0 to 2; .*{message}"
    ):
        Harness(case, cpu()).run()


def test_class_ids_stay_exact_in_bfloat16():
    ids = np.array([[(1 << 24) + 1, 301], [(1 << 30) + 3, 7]])
    text = (
        layer("Split", "", "x", "a spare")
        + layer("Tile", "tile_param { axis: 0 tiles: 2 }", "a", "b")
        + layer("Slice", "", "b", "left right")
        + layer("Concat", "", "right left", "c")
        + layer("Crop", "crop_param { axis: 0 }", "c x", "d")
        + layer("BatchReindex", "", "d order", "e")
        + layer("Reshape", "reshape_param { shape { dim: [1, 2, 2, 1] } }", "e", "f")
        + layer("Flatten", "flatten_param { axis: 0 }", "f", "y")
        + layer("Power", "power_param { shift: -1 }", "right", "shifted")
    )
    device = cpu(Precision.BF16)
    runtime = Runtime(device, Job(device.target))
    graph = build_graph(
        parse_net(Case("", text, {"x": (2, 2), "order": (2,)}).prototxt), pb.NetState(), runtime.job
    )
    source = graph.layers[0]
    source.tensors[0] = Tensor.allocate(
        "ids", ids.shape, dtypes.INT32, Role.DATA
    )  # as a data layer gives them
    for tensor, values in zip(source.tensors, (ids, [1, 0]), strict=True):
        runtime.memory.write(tensor, values)
    traced = trace_forward(graph)
    executable = runtime.load(traced.program)
    executable.run()
    assert executable.read(traced.blobs["y"]).tolist() == ids[::-1, ::-1].ravel().tolist()
    assert executable.read(traced.blobs["shifted"]).ravel().tolist() == [300, 6, 300, 6]


def test_argmax_names_a_column_that_no_float_could():
    scores = np.zeros((1, (1 << 24) + 4), np.float32)
    scores[0, (1 << 24) + 1] = 1
    case = Case("wide", layer("ArgMax"), {"x": scores}, has_backward=False)
    assert Harness(case, cpu()).run({"input x": scores})["top y"].item() == (1 << 24) + 1
