"""The cases of detectors and segmenters against plain NumPy, and what those layers refuse."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import caffepy
from caffepy.errors import UserError
from caffepy.program import Precision
from caffepy.schema import parse_net, pb
from caffepy.weights.wire import header
from tests.layers.cases import detection
from tests.support.layers import Case, Harness, assert_close, cpu, labels, layer

CASES = {case.name: case for case in detection.CASES}


def ran(case):
    harness = Harness(CASES.get(case, case) if isinstance(case, str) else case, cpu(Precision.FP64))
    values = harness.values()
    return values, harness.run(values)


def bilinear(x, size):
    y = np.zeros((*x.shape[:2], *size))
    for i, j in product(*map(range, size)):
        row, column = (
            k * (n - 1) / max(new - 1, 1) for k, n, new in zip((i, j), x.shape[2:], size, strict=True)
        )
        for h, w in product(*map(range, x.shape[2:])):
            y[:, :, i, j] += max(0, 1 - abs(row - h)) * max(0, 1 - abs(column - w)) * x[:, :, h, w]
    return y


def segnet_bn(x, values, normalises):
    if normalises:
        x = (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-9)
    return x * values["blob BN/0"] + values["blob BN/1"]


def with_holes(x, values):
    padded, weights = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)]), values["blob Convolution/0"]
    taps = (
        np.einsum("nchw,oc->nohw", padded[:, :, 2 * i : 2 * i + 7, 3 * j : 3 * j + 4], weights[:, :, i, j])
        for i, j in product(range(3), range(3))
    )
    return sum(taps) + values["blob Convolution/1"][:, None, None]


def weighted_loss(x, values):
    label = values["input label"].astype(int)
    logs = np.moveaxis(x - np.log(np.exp(x).sum(1, keepdims=True)), 1, -1)[label != 5]
    counted = label[label != 5]
    return -np.mean(np.array([0.5, 2, 0, 1, 3])[counted] * logs[np.arange(len(counted)), counted])


def priors(sizes, variances, image=(40, 70), steps=(40 / 3, 14), offset=0.5):
    """`sizes` are (width, height)."""
    boxes = []
    for row, column, (width, height) in product(range(3), range(5), sizes):
        x, y = (column + offset) * steps[1], (row + offset) * steps[0]
        boxes += [(x - width / 2) / image[1], (y - height / 2) / image[0]]
        boxes += [(x + width / 2) / image[1], (y + height / 2) / image[0]]
    return np.array([[boxes, np.resize(variances, len(boxes))]])


def shapes(side, larger, ratios):
    squares = [(side, side)] + [((side * larger) ** 0.5,) * 2] * bool(larger)
    return squares + [(side * ratio**0.5, side / ratio**0.5) for ratio in ratios]


RATIOS = [2, 1 / 2, 3, 1 / 3]
FORMULAS = {
    "Interp, zoom_factor: 3": lambda x, _: bilinear(x, (13, 10)),
    "Interp, shrink_factor: 2 height: 9 width: 9": lambda x, _: bilinear(x, (4, 3)),
    "Interp, height: 1 width: 11": lambda x, _: bilinear(x, (1, 11)),
    "Interp, shrink_factor: 4 zoom_factor: 2": lambda x, _: bilinear(x, (3, 3)),
    "Interp, zoom_factor: 2 pad_beg: -1 pad_end: -2": lambda x, _: bilinear(x[:, :, 1:-2, 1:-2], (7, 5)),
    "Upsample, blocks": lambda x, _: x.repeat(3, 2).repeat(3, 3),
    "SegNet's BN, learning": lambda x, values: segnet_bn(x, values, True),
    "SegNet's BN, inference": lambda x, values: np.maximum(segnet_bn(x, values, False), 0),
    "ReLU6, leaky": lambda x, _: np.where(x < 0, x / 4, np.minimum(x, 6)),
    "Mish": lambda x, _: x * np.tanh(np.log1p(np.exp(x))),
    "Convolution, holes": with_holes,
    "Dropout, scale_train: false in TEST": lambda x, _: 0.75 * x,
    "SoftmaxWithLoss, class weights": weighted_loss,
    "PriorBox, plain": lambda *_: priors([(12, 12)], 0.1),
    "PriorBox, ratios": lambda *_: priors(shapes(10, 30, RATIOS) + shapes(20, 45, RATIOS), 0.3),
    "PriorBox, stated": lambda *_: priors(
        shapes(30, 0, [2]), [0.1, 0.15, 0.2, 0.25], (50, 60), (16, 16), 0.25
    ).clip(0, 1),
    "PriorBox, square": lambda *_: priors([(8, 8)], 0.1, (64, 64), (9, 11)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_forward_is_the_formula(name):
    values, results = ran(name)
    assert_close(results, {"top y": np.asarray(FORMULAS[name](values["input x"], values))}, 1e-7)


@pytest.mark.parametrize(
    "name, window", [("odd height", (2, 2, 2, 2)), ("oblong", (5, 2, 5, 2)), ("overlapping", (3, 3, 2, 2))]
)
def test_unpooling_leaves_only_the_maxima_in_their_places(name, window):
    values, results = ran(f"Upsample, {name}")
    x, (height, width, down, across) = values["input x"], window
    wins = np.zeros_like(x)
    for top, left in product(range(0, 5 - height + down, down), range(0, 4 - width + across, across)):
        part = np.s_[:, :, top : top + height, left : left + width]
        wins[part] += x[part] == x[part].max((2, 3), keepdims=True)
    assert_close(results, {"top y": x * (wins > 0), "gradient of input x": values["seed y"] * wins}, 1e-12)


def test_the_last_value_for_a_place_wins_and_all_get_its_gradient():
    values, results = ran("Upsample, any mask")
    x, mask = values["input x"], values["input mask"].astype(int)
    y, dx = np.zeros((2, 21, 10, 8)), np.zeros_like(x)
    for index in np.ndindex(x.shape):
        place = (*index[:2], *divmod(mask[index], 8))
        y[place], dx[index] = x[index], values["seed y"][place]
    assert np.count_nonzero(y) < x.size
    assert_close(results, {"top y": y, "gradient of input x": dx}, 1e-12)


@pytest.mark.parametrize(
    "name, factor", [("scale_train: false in TRAIN", 1), ("sample_weights_test: true in TEST", 4 / 3)]
)
def test_dropout_masks_and_scales(name, factor):
    values, results = ran(f"Dropout, {name}")
    kept = results["top y"] != 0
    assert 0.65 < kept.mean() < 0.85
    expected = {"top y": values["input x"], "gradient of input x": values["seed y"]}
    assert_close(results, {name: array * kept * factor for name, array in expected.items()}, 1e-12)


def test_relu6_passes_no_gradient_at_its_corners():
    x = np.array([-1.0, 0, 3, 6, 7])
    values, results = ran(Case("corners", layer("ReLU6", "relu6_param { engine: CAFFE }"), {"x": x}))
    expected = {"top y": x.clip(0, 6), "gradient of input x": values["seed y"] * (x == 3)}
    assert_close(results, expected, 0)


def test_a_large_classifier_keeps_its_class_weights():
    product = layer("InnerProduct", "inner_product_param { num_output: 16384 }", tops="scores")
    weighted = f"loss_param {{ weight_by_label_freqs: true class_weighting: {[3] * 16384} }}"
    plain = Case(
        "large", product + layer("SoftmaxWithLoss", "", "scores label"), {"x": (2, 3), "label": labels(2, 9)}
    )
    heavy = replace(plain, layers=product + layer("SoftmaxWithLoss", weighted, "scores label"))
    assert ran(heavy)[1]["top y"] == pytest.approx(3 * ran(plain)[1]["top y"])


def test_deeplabs_old_blocks_are_upgraded():
    net = parse_net(
        "layers { type: CONVOLUTION convolution_param { hole: 12 } }"
        "layers { type: INTERP interp_param { zoom_factor: 8 } }"
    )
    assert list(net.layer) == [
        pb.LayerParameter(type="Convolution", convolution_param={"dilation": [12]}),
        pb.LayerParameter(type="Interp", interp_param={"zoom_factor": 8}),
    ]


def test_weights_load_whatever_numbers_their_fork_gave_its_fields(tmp_path):
    def field(number, content):
        return header(number, len(content)) + content

    def stored(name, shapes, others):
        blobs = [pb.BlobProto(num=n, channels=c, height=1, width=1, data=[2] * n * c) for n, c in shapes]
        return field(100, pb.LayerParameter(name=name, blobs=blobs).SerializeToString() + others)

    # As varints: hole 17 and hole_h 18, and a scale or zoom_factor where BVLC Caffe has other messages.
    model = stored("Convolution", [(3, 5)], field(106, b"\x88\x01\x0c\x90\x01\x02"))
    model += stored(
        "Upsample", [], field(137, b"\x08\x02") + field(143, b"\x18\x08") + field(202, b"\x08\x00")
    )
    model += stored("BN", [(1, 3), (1, 3)], field(45, b"\x18\x01"))
    (weights := tmp_path / "fork.caffemodel").write_bytes(model)
    layers = layer("Convolution", "convolution_param { num_output: 3 kernel_size: 1 bias_term: false }")
    layers += layer("BN", "bn_param { bn_mode: INFERENCE }", "y", "z")
    (path := tmp_path / "net.prototxt").write_text(Case("", layers, detection.IMAGE).prototxt)
    assert (caffepy.Net(path, weights, caffepy.TEST).forward(x=np.ones((2, 5, 7, 6)))["z"] == 22).all()
    path.write_text(path.read_text().replace("bn_mode: INFERENCE", ""))
    with pytest.raises(UserError, match="holds SegNet's BN"):
        caffepy.Net(path, weights, caffepy.TEST)


def boxes(fields):
    return layer("PriorBox", f"prior_box_param {{ {fields} }}", "x x")


WEIGHTS = "loss_param { weight_by_label_freqs: true class_weighting: [1, 2] }"
MISTAKES = {
    boxes(""): "set min_size",
    boxes("min_size: [4, 5] max_size: 9"): "a max_size for each min_size",
    boxes("min_size: 4 max_size: 4"): "above its min_size",
    boxes("min_size: 4 aspect_ratio: 0"): "aspect_ratio must be above 0",
    boxes("min_size: 4 variance: [1, 2]"): "give variance once",
    boxes("min_size: 4 step: 2 step_h: 2"): "give step_h and step_w, or only step",
    boxes("min_size: 4 img_size: 0"): "img_size must be above 0",
    layer("Interp", "interp_param { height: 3 }"): "or height and width",
    layer("Interp", "interp_param { shrink_factor: 0 }"): "factors must be at least 1",
    layer("Interp", "interp_param { zoom_factor: 2 pad_end: 1 }"): "must be 0 or negative",
    layer("Interp", "interp_param { zoom_factor: 2 pad_end: -6 }"): "leave nothing",
    layer("Interp", "interp_param { zoom_factor: 2000000000 }"): "choose sides from 1 to 65,536",
    layer("Upsample", "upsample_param { scale: 0 }"): "choose sides from 1",
    layer("Upsample", "upsample_param { pad_out_h: true }"): "takes only scale, not pad_out_h",
    layer("Upsample", "upsample_param { scale: 3 pad_out_w: true }", "x mask"): "need a scale of 2",
    layer("Upsample", "upsample_param { scale_h: 3 }", "x mask"): "must be at least 1",
    layer("Upsample", "upsample_param { upsample_h: 3 }", "x mask"): "both upsample_h and upsample_w",
    layer("Upsample", "", "x label"): "of the same shape",
    layer("Upsample", "", "x mask"): "names pixel 168, which is outside a top of size (14, 12)",
    layer("Convolution", "convolution_param { hole: 2 dilation: 2 }"): "only one of dilation, hole",
    layer("SoftmaxWithLoss", WEIGHTS, "x label"): "2 class_weighting for 5 classes",
    layer("SigmoidCrossEntropyLoss", WEIGHTS, "x x"): "cannot weigh its classes",
    layer("Permute", "permute_param { order: [0, 1, 1] }"): "may name each axis",
    layer("Permute", "permute_param { order: 4 }"): "may name each axis",
}


@pytest.mark.parametrize("layers", MISTAKES, ids=list(MISTAKES.values()))
def test_a_mistake_is_named(layers):
    inputs = detection.IMAGE | {"mask": np.full((2, 5, 7, 6), 168.0), "label": labels((2, 7, 6), 5)}
    with pytest.raises(UserError, match=rf"layer '\w+': .*{re.escape(MISTAKES[layers])}"):
        ran(Case("mistake", layers, inputs, has_backward=False))
