"""Each rewrite gives caffepy's values, in onnxruntime and in BVLC Caffe."""

from dataclasses import replace
from itertools import product

import pytest

from caffepy.schema import read_net
from tests.interchange.runtimes import assert_matches, in_caffe, in_onnxruntime, randomise
from tests.layers.cases import detection, mpi_fork, tokens
from tests.support.cli import refused, run
from tests.support.layers import Case, Harness, cpu, layer
from tests.support.paths import needs_caffe
from tests.support.references import named

IMAGE = {"x": (2, 6, 8, 7)}
TWO = IMAGE | {"z": IMAGE["x"]}
GAUSSIAN = 'weight_filler { type: "gaussian" }'
CONV = f"convolution_param {{ num_output: 4 kernel_size: 3 bias_term: false {GAUSSIAN} }}"
SCALE = "scale_param { bias_term: true }"


def normalised(blob):
    return layer("BatchNorm", "", blob, blob) + layer("Scale", SCALE, blob, blob)


def pooling(method, kernel, stride, pad, mode):
    fields = f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad} round_mode: {mode}"
    return layer("Pooling", f"pooling_param {{ {fields} }}")


WINDOWS = [(3, 2, 0), (3, 2, 1), (2, 2, 1), (5, 3, 2)]
OF_ONE_IMAGE = {
    **{
        f"pooling {method} {window} {mode}": pooling(method, *window, mode)
        for method, window, mode in product(["MAX", "AVE"], WINDOWS, ["CEIL", "FLOOR"])
    },
    "global pooling": layer("Pooling", "pooling_param { pool: MAX global_pooling: true }"),
    "folded convolution": layer("Convolution", CONV) + normalised("y") + layer("PReLU", "", "y", "y"),
    "folded product": layer(
        "InnerProduct", f"inner_product_param {{ num_output: 5 transpose: true {GAUSSIAN} }}"
    )
    + normalised("y"),
    "norm of the input": normalised("x") + layer("ReLU", "relu_param { negative_slope: 0.1 }"),
    "norm beside a reader": layer("Convolution", CONV, tops="c")
    + layer("BatchNorm", "", "c", "n")
    + layer("Eltwise", "eltwise_param { coeff: [2, -1] }", "c n"),
    "dropout at the end": layer("Convolution", CONV, tops="c") + layer("Dropout", "", "c"),
    "augmented": layer("Augment", "augment_param { gray {} }", tops="x") + layer("Convolution", CONV),
    "oblong convolution": layer(
        "Convolution",
        "convolution_param { num_output: 4 group: 2 kernel_h: 3 kernel_w: 1 stride_h: 1 stride_w: 2 "
        f"pad_h: 2 pad_w: 0 dilation: 2 {GAUSSIAN} }}",
    ),
    "deconvolution": layer(
        "Deconvolution",
        f"convolution_param {{ num_output: 4 group: 2 kernel_size: 4 stride: 2 pad: 1 {GAUSSIAN} }}",
    ),
    "depthwise": layer("ConvolutionDepthwise", f"convolution_param {{ kernel_size: 3 {GAUSSIAN} }}"),
    "product by rows": layer("InnerProduct", f"inner_product_param {{ num_output: 5 axis: 2 {GAUSSIAN} }}"),
    "unit weights": layer(
        "InnerProduct", f"inner_product_param {{ num_output: 5 normalize: true {GAUSSIAN} }}"
    ),
    "scale of positions": layer("Scale", "scale_param { axis: 2 num_axes: -1 bias_term: true }"),
    "bounded scale": layer("Scale", "scale_param { num_axes: 0 min_value: 2 }"),
    "lrn": layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 }"),
    "lrn within": layer("LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
    "softmax": layer("Softmax", "softmax_param { temprature: 3 }"),
    "slices": layer("Slice", "slice_param { slice_point: 2 }", tops="a b") + layer("Concat", "", "b a"),
    "reshape": layer("Reshape", "reshape_param { shape { dim: [0, 4, -1] } }"),
    "log of exp": layer("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", tops="e")
    + layer("Log", "log_param { base: 10 shift: 1 }", "e"),
    "power": layer("Power", "power_param { power: 2 scale: 3 shift: 1 }"),
    "bn of inverses": layer("BN", "bn_param { inverse_std: true }"),
    "clip": layer("Clip", "clip_param { min: -0.5 max: 0.7 }"),
    "swish": layer("Swish", "swish_param { beta: 2 }"),
    "threshold": layer("Threshold", "threshold_param { threshold: 0.3 }"),
    "tile": layer("Tile", "tile_param { axis: 2 tiles: 2 }"),
    "sum": layer("Reduction", "reduction_param { axis: 2 coeff: 2 }"),
    "mean": layer("Reduction", "reduction_param { axis: 1 operation: MEAN }"),
    "shuffle": layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
    "flip": layer("Flip", "flip_param { flip_height: true }"),
    "l1": layer("Normalize", 'normalize_param { normalize_type: "L1" }'),
    "ssd norm": layer("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
    "shared ssd norm": layer("Normalize", "norm_param { across_spatial: true }"),
    **{
        kind: layer(kind)
        for kind in (
            "AbsVal",
            "Bias",
            "BN",
            "BNLL",
            "ELU",
            "Flatten",
            "MVN",
            "Normalize",
            "NormL2",
            "Sigmoid",
            "TanH",
        )
    },
}
FORKS_IN_STOCK_LAYERS = ("Mish", "Convolution", "Dropout, scale_train: false in TEST")
LEAK = "relu6_param { negative_slope: 0.25 }"
CASES = [
    *(Case(name, layers, IMAGE) for name, layers in OF_ONE_IMAGE.items()),
    *(case for case in tokens.CASES if case.name in ("ReLU6", "HardSigmoid", "HardSwish")),
    *(case for case in detection.CASES if case.name.startswith(FORKS_IN_STOCK_LAYERS)),
    Case("lone BN of SegNet", layer("BN", "bn_param { bn_mode: INFERENCE }"), IMAGE),
    Case(
        "folded BN of SegNet", layer("Convolution", CONV) + layer("BN", "bn_param { bn_mode: 1 }", "y"), IMAGE
    ),
    Case(
        "leaky ReLU6", layer("Power", "power_param { scale: 5 }", tops="z") + layer("ReLU6", LEAK, "z"), IMAGE
    ),
    Case(
        "masked tokens",
        layer("DropTokens", tops="z places", name="drop")
        + layer("TanH", "", "z", "w")
        + layer("RestoreTokens", "", "w places"),
        {"x": (2, 5, 4)},
    ),
    Case("drop path", layer("TanH", tops="z") + layer("DropPath", "", "z"), IMAGE),
    Case("maximum", layer("Eltwise", "eltwise_param { operation: MAX }", "x z"), TWO),
    Case("weighted sum", layer("WeightenEltwise", "", "x z"), TWO),
    Case("gate", layer("Scale", "scale_param { axis: 0 }", "x z"), IMAGE | {"z": (2, 6)}),
    Case("axpy", layer("Axpy", "", "a x z"), TWO | {"a": (2, 6, 1, 1)}),
    Case("channel scale", layer("ChannelScale", "", "x z"), IMAGE | {"z": (2, 1, 8, 7)}),
    Case("crop", layer("Crop", "crop_param { offset: [1, 2] }", "x z"), IMAGE | {"z": (2, 1, 4, 3)}),
    Case("unit embedding", layer("Normalize"), {"x": (2, 9)}),
]

FOR_ONNX_ONLY = [
    case
    for case in tokens.CASES
    if case.name.startswith(("Permute,", "Attention", "LayerNorm", "GELU", "ClassToken"))
    and "left out" not in case.name
] + [
    *(
        case
        for case in detection.CASES
        if case.name.startswith(("Interp", "Upsample")) and len(case.inputs) == 1
    ),
    *(case for case in mpi_fork.CASES if case.name.endswith(("mean of axis 2", "levels"))),
    Case(
        "sum of rows", layer("BatchReduction", "batch_reduction_param { reduction_param { axis: 2 } }"), IMAGE
    ),
    Case("swap", layer("Permute", "permute_param { order: [0, 2] }"), IMAGE),
    Case("matmul", layer("MatMul", "", "x z"), IMAGE | {"z": (2, 1, 7, 3)}),
]


def export(case, folder, suffix):
    folder.mkdir(exist_ok=True)
    net, weights, output = folder / "net.prototxt", folder / "net.caffemodel", folder / f"export{suffix}"
    net.write_text(case.prototxt)
    inputs, expected = randomise(net, "y", weights)
    run("export", "--cpu", "--model", net, "--weights", weights, "--blob", "y", "--output", output)
    return output, inputs, expected


@pytest.mark.parametrize("case", CASES + FOR_ONNX_ONLY, ids=lambda case: case.name)
def test_in_onnxruntime(case, tmp_path):
    pytest.importorskip("onnx")
    output, inputs, expected = export(case, tmp_path, ".onnx")
    assert_matches(in_onnxruntime(output, inputs), expected)


def test_roi_pooling_in_onnxruntime_takes_any_number_of_boxes(tmp_path):
    pytest.importorskip("onnx")
    case, net, output = named(mpi_fork.CASES, "two images"), tmp_path / "net.prototxt", tmp_path / "net.onnx"
    net.write_text(replace(case, inputs={"x": (1, 19, 7, 9), "boxes": (1, 5)}).prototxt)
    run("export", "--cpu", "--model", net, "--blob", "y", "--output", output)
    harness = Harness(case, cpu())
    inputs = {name: harness.values()[f"input {name}"].astype("float32") for name in case.inputs}
    assert_matches(in_onnxruntime(output, inputs), harness.run()["top y"])


def test_what_bvlc_caffe_cannot_compute_is_refused(tmp_path):
    net = tmp_path / "net.prototxt"
    net.write_text(Case("attention", layer("Attention"), {"x": (2, 5, 6)}).prototxt)
    message = refused("export", "--cpu", "--model", net, "--blob", "y", "--output", tmp_path / "a.caffemodel")
    assert "layer 'Attention'" in message and ".onnx" in message
    assert [file.name for file in tmp_path.iterdir()] == ["net.prototxt"]


@pytest.mark.parametrize(
    "layers, reason",
    [
        (layer("BN", "bn_param { bn_mode: LEARN }"), "depends on its batch"),
        (layer("Dropout", "dropout_param { sample_weights_test: true }"), "makes its result random"),
    ],
)
def test_a_result_that_no_export_could_repeat_is_refused(layers, reason, tmp_path):
    with pytest.raises(AssertionError, match=reason):
        export(Case("refused", layers, IMAGE), tmp_path, ".caffemodel")


@pytest.mark.parametrize("name", ["unit embedding", "channel scale"])
def test_no_tile_layer_is_added_since_opencv_has_none(name, tmp_path):
    output, _, _ = export(next(case for case in CASES if case.name == name), tmp_path, ".caffemodel")
    types = {layer.type for layer in read_net(output.with_suffix(".prototxt")).layer}
    assert "Eltwise" in types and "Tile" not in types


@needs_caffe
def test_in_bvlc_caffe(tmp_path):
    exports = [export(case, tmp_path / str(index), ".caffemodel") for index, case in enumerate(CASES)]
    results = in_caffe([(output, "y", inputs) for output, inputs, _ in exports])
    for case, result, (*_, expected) in zip(CASES, results, exports, strict=True):
        assert_matches(result, expected, case.name)
