"""DetectionOutput against plain Python and OpenCV, in a Net, in the commands and in ONNX."""

import math

import numpy as np
import pytest

import caffepy
from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.net import Net
from caffepy.program import Job, Precision
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb
from tests.interchange.runtimes import in_onnxruntime
from tests.layers.forks import small_ssd
from tests.support import cli
from tests.support.cuda.fixtures import anywhere, gpu  # noqa: F401
from tests.support.layers import Case, cpu, layer

PRIORS, CLASSES = 30, 3
CENTRED = "code_type: CENTER_SIZE"
WITH_ETA = f"{CENTRED} nms_param {{ nms_threshold: 0.8 eta: 0.9 }} background_label_id: 2"
FIELDS = [
    "",
    "code_type: CORNER_SIZE background_label_id: -1 keep_top_k: 9",
    WITH_ETA,
    f"{CENTRED} confidence_threshold: 0.5 nms_param {{ top_k: 6 }}",
    f"{CENTRED} share_location: false clip: true keep_top_k: 7",
    f"{CENTRED} variance_encoded_in_target: true background_label_id: -1",
    f"{CENTRED} confidence_threshold: 1",
]


def detector(fields):
    shapes = {
        "offsets": (2, PRIORS * 4 * (CLASSES if "share_location" in fields else 1)),
        "scores": (2, PRIORS * CLASSES),
        "priors": (1, 2, PRIORS * 4),
    }
    fields = f"detection_output_param {{ num_classes: {CLASSES} {fields} }}"
    return Case("detector", layer("DetectionOutput", fields, " ".join(shapes)), shapes)


def started(case, device):
    job = Job(device.target)
    return Net(build_graph(parse_net(case.prototxt), pb.NetState(), job)).start(Runtime(device, job))


def drawn(case, seed):
    """Scores are eighths, so that some tie with each other and with the threshold."""
    random = np.random.default_rng(seed)
    corners = random.uniform(-0.1, 0.5, (PRIORS, 2))
    anchors = np.hstack([corners, corners + random.uniform(0.3, 0.6, (PRIORS, 2))])
    values = {
        "offsets": random.standard_normal(case.inputs["offsets"]),
        "scores": random.integers(0, 9, case.inputs["scores"]) / 8,
        "priors": np.array([[anchors.ravel(), random.uniform(0.05, 0.2, PRIORS * 4)]]),
    }
    return {name: array.astype(np.float32) for name, array in values.items()}


def moved(param, prior, d):
    width, height = prior[2] - prior[0], prior[3] - prior[1]
    if param.code_type == param.CENTER_SIZE:
        x, y = prior[0] + width * (0.5 + d[0]), prior[1] + height * (0.5 + d[1])
        width, height = width * math.exp(d[2]), height * math.exp(d[3])
        box = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    else:
        box = prior + d * ([width, height] * 2 if param.code_type == param.CORNER_SIZE else 1)
    return box.clip(0, 1) if param.clip else box


def overlap(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0
    return width * height / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height)


def plain_rows(case, offsets, scores, priors):
    param, rows = parse_net(case.layers).layer[0].detection_output_param, []
    anchors, variances = priors.reshape(2, PRIORS, 4)
    for image in range(2):
        found = []
        for label in sorted(set(range(CLASSES)) - {param.background_label_id}):
            own = scores[image, label::CLASSES]
            d = offsets[image].reshape(PRIORS, -1, 4)[:, 0 if param.share_location else label]
            d = d if param.variance_encoded_in_target else d * variances
            ranked = sorted(range(PRIORS), key=lambda prior: (-own[prior], prior))
            if param.HasField("confidence_threshold"):
                ranked = [prior for prior in ranked if own[prior] > param.confidence_threshold]
            kept, limit = [], param.nms_param.nms_threshold
            for prior in ranked[: param.nms_param.top_k or None]:
                box = moved(param, anchors[prior], d[prior])
                if all(overlap(box, other) <= limit for other in kept):
                    kept.append(box)
                    found.append([image, label, own[prior], *box])
                    limit *= param.nms_param.eta if limit > 0.5 else 1
        best = sorted(found, key=lambda row: -row[2])[: param.keep_top_k] if param.keep_top_k >= 0 else found
        rows += [row for row in found if row in best]
    return np.array([[rows or [[image] + [-1] * 6 for image in range(2)]]])


def assert_same_rows(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5, equal_nan=False)


@pytest.mark.parametrize("fields", FIELDS)
def test_boxes_are_those_of_plain_python(fields):
    net = started(case := detector(fields), cpu())
    assert net.graph.blob("y").shape == (1, 1, 1, 7)
    for inputs in (drawn(case, seed) for seed in (0, 1, 2, 0)):
        assert_same_rows(net.predict(inputs, "y"), plain_rows(case, **inputs))


@pytest.mark.parametrize("precision", [Precision.FP32, Precision.BF16])
def test_on_the_cuda_device(precision, anywhere):  # noqa: F811
    net = started(case := detector(CENTRED), gpu(precision))
    for inputs in (drawn(case, seed) for seed in range(3)):
        assert_same_rows(net.predict(inputs, "y"), plain_rows(case, **inputs))


@pytest.mark.parametrize("fields", [fields for fields in FIELDS if fields != WITH_ETA])
def test_in_onnxruntime(fields, tmp_path):
    pytest.importorskip("onnx")
    (path := tmp_path / "net.prototxt").write_text((case := detector(fields)).prototxt)
    cli.run("export", "--cpu", "--model", path, "--blob", "y", "--output", tmp_path / "net.onnx")
    inputs = drawn(case, 0)
    assert_same_rows(in_onnxruntime(tmp_path / "net.onnx", inputs), plain_rows(case, **inputs))


def test_eta_is_not_exported(tmp_path):
    pytest.importorskip("onnx")
    (path := tmp_path / "net.prototxt").write_text(detector(WITH_ETA).prototxt)
    message = cli.refused(
        "export", "--cpu", "--model", path, "--blob", "y", "--output", tmp_path / "net.onnx"
    )
    assert "ONNX has no eta" in message


def test_sizes_that_disagree_are_named():
    case = detector("")
    case.inputs["priors"] = (1, 2, 40)
    with pytest.raises(
        UserError, match=r"10 priors and 3 classes need 40 offsets and 30 scores .* 120 and 90"
    ):
        started(case, cpu())


def test_the_fields_for_drawing_and_saving_change_nothing(capsys):
    case = detector('visualize: true visualize_threshold: 0.9 save_output_param { output_directory: "out" }')
    inputs = drawn(case, 0)
    assert_same_rows(started(case, cpu()).predict(inputs, "y"), plain_rows(detector(""), **inputs))
    assert capsys.readouterr().err.count("writes no result files") == 1


def test_a_resize_param_is_passed_over_only_in_this_layer():
    resize = "resize_param { prob: 1 resize_mode: WARP interp_mode: [LINEAR, AREA] }"
    saving = f"save_output_param {{ {resize} }}"
    text = f"transform_param {{ {resize} }} detection_output_param {{ {saving} keep_top_k: 5 }}"
    assert parse_net(layer("DetectionOutput", text)).layer[0].detection_output_param.keep_top_k == 5
    with pytest.raises(UserError, match="'resize_param' is from SSD"):
        parse_net(layer("Data", f"transform_param {{ {resize} }}"))


def found_by(net, images):
    net.blobs["data"].reshape(*images.shape)
    return net.forward(data=images)["boxes"]


@pytest.mark.parametrize("variant", small_ssd.VARIANTS)
def test_an_ssd_finds_what_opencv_does_at_two_sizes(variant, tmp_path, capsys):
    net = caffepy.Net(*small_ssd.write(tmp_path, variant), caffepy.TEST)
    assert "has no effect" not in capsys.readouterr().err
    for size in [*small_ssd.SIZES, small_ssd.SIZES[0]]:
        theirs = np.load(small_ssd.RECORDED)[f"{variant} {size}"]
        theirs = theirs[theirs.any(axis=1)]  # OpenCV adds rows of zeros, and has another order.
        assert len(theirs) > 20 and set(theirs[:, 1]) == {1, 2}
        in_order = theirs[np.lexsort((-theirs[:, 2], theirs[:, 1]))]
        assert_same_rows(found_by(net, small_ssd.image(size))[0, 0], in_order)


def test_a_whole_ssd_is_exported(tmp_path):
    pytest.importorskip("onnx")
    path, weights = small_ssd.write(tmp_path)
    output, images = tmp_path / "ssd.onnx", small_ssd.image((64, 64), count=3)
    cli.run("export", "--cpu", "--model", path, "--weights", weights, "--blob", "boxes", "--output", output)
    expected = found_by(caffepy.Net(path, weights, caffepy.TEST), images)
    assert set(expected[0, 0, :, 0]) == {0, 1, 2}
    assert_same_rows(in_onnxruntime(output, {"data": images}), expected)


def export_of(path, weights, *flags):
    output = path.with_suffix(".onnx")
    return (
        "export",
        "--cpu",
        "--model",
        path,
        "--weights",
        weights,
        "--blob",
        "boxes",
        "--output",
        output,
        *flags,
    )


def test_an_export_may_order_boxes_of_nearly_equal_scores_otherwise(tmp_path):
    pytest.importorskip("onnx")
    path, weights = small_ssd.write(tmp_path)
    net = caffepy.Net(path, weights, caffepy.TEST)
    for maps in ("fine_scores_maps", "coarse_scores_maps"):
        net.params[maps][0].data[...] *= 5e-6
        net.params[maps][1].data.reshape(-1, small_ssd.CLASSES)[...] = [0, 1.3, 0.1]
    net.save(weights)
    assert "Wrote" in cli.run(*export_of(path, weights)).stderr


def test_an_export_that_finds_no_box_is_still_checked(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    from caffepy.interchange import onnx_graph

    path, weights = small_ssd.write(tmp_path)
    export = export_of(
        path, weights, "--set", "DetectionOutput.detection_output_param.confidence_threshold=1"
    )
    cli.run(*export)
    monkeypatch.setitem(onnx_graph.RULES, "ReLU6", lambda g: g.node("Abs", g.x))
    assert "differs from the net" in cli.refused(*export)


def test_forward_all_names_the_blob_that_it_cannot_join(tmp_path):
    path, weights = small_ssd.write(tmp_path)
    path.write_text(path.read_text().replace("keep_top_k: 60", ""))
    with pytest.raises(ValueError, match="'boxes' has another shape in each batch; call forward"):
        caffepy.Net(path, weights, caffepy.TEST).forward_all(data=small_ssd.image((64, 64), count=3))
