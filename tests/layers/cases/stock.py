"""BVLC Caffe's less common layers, and the backbone layers of its forks."""

import numpy as np

from caffepy.schema import pb
from tests.support.layers import Case, labels, layer, unforced

IMAGE = {"x": (2, 21, 3, 2)}
POSITIVE = {"x": np.random.RandomState(0).uniform(0.2, 2, (2, 21, 5, 4)).astype(np.float32)}
SCORES = {"x": (6, 21), "label": labels(6, 21)}
PIXEL_SCORES = {"x": (2, 4, 3, 2), "label": labels((2, 1, 3, 2), 4), "gains": (1, 1, 4, 4)}
PAIRS = {"x": (6, 3), "z": (6, 3), "similar": labels(6, 2)}
CONTINUES = np.array([[0, 0], [1, 1], [1, 0], [1, 1]], np.float64)
SEQUENCE = {"x": (4, 2, 3), "continues": CONTINUES}
RESUMED = {"x": (3, 2, 3, 2), "continues": CONTINUES[1:], "static": (2, 2, 1, 2), "h": (1, 2, 5)}

_PARAMS = {
    "ArgMax": "argmax",
    "ContrastiveLoss": "contrastive_loss",
    "ChannelScale": "channel_scale",
    "HingeLoss": "hinge_loss",
    "ShuffleChannel": "shuffle_channel",
    **dict.fromkeys(
        ["Deconvolution", "Im2col", "DepthwiseConvolution", "ConvolutionDepthwise"], "convolution"
    ),
    **dict.fromkeys(["InfogainLoss", "SigmoidCrossEntropyLoss"], "loss"),
    **dict.fromkeys(["RNN", "LSTM"], "recurrent"),
}


def case(title, fields="", inputs=IMAGE, tops="y", **options):
    """One layer, whose type is the title's first word, over all the inputs."""
    kind = title.split()[0]
    fields = f"{_PARAMS.get(kind, kind.lower())}_param {{ {fields} }}" if fields else ""
    return Case(title, layer(kind, fields, " ".join(inputs), tops), inputs, **options)


FORK = {"in_caffe": False}
FORWARD = {"has_backward": False}

CASES = [
    case("Sigmoid"),
    case("TanH", inputs={"x": np.linspace(-3, 3, 42, dtype=np.float32).reshape(2, 21) ** 5}),
    case("ELU", "alpha: 0.5"),
    case("BNLL"),
    case("AbsVal"),
    case("Swish", "beta: 1.5", **FORK),
    case("Clip", "min: -0.5 max: 1", **FORK),
    case("Threshold", "threshold: 0.25", **FORWARD),
    case("Exp", "base: 2 scale: 0.5 shift: -1"),
    case("Log", "base: 10 scale: 2 shift: 0.1", POSITIVE),
    case("Power linear", "scale: -2 shift: 1"),
    case("Power cube", "power: 3 scale: 0.5 shift: 1"),
    case("Power root", "power: -0.5", POSITIVE),
    case("Reshape", "shape { dim: [0, 7, -1, 2] }"),
    case("Reshape inner", "shape { dim: [3, 7] } axis: 1 num_axes: 1"),
    case("Flatten"),
    case("Flatten leading", "axis: 0 end_axis: -3"),
    case("Split", tops="y u"),
    case("Slice", "slice_point: [1, 18]", tops="y u v"),
    case("Slice samples", "axis: 0", tops="y u"),
    Case(
        "slice half silenced",
        layer("Slice", "slice_param { axis: 3 }", "x", "y u") + layer("Silence", "", "u", ""),
        IMAGE,
    ),
    case("Crop", "axis: 1 offset: [2, 1, 0]", IMAGE | {"z": (1, 17, 2, 1)}),
    case("Tile", "tiles: 3"),
    case("Tile rows", "axis: 2 tiles: 2"),
    case("Flip", "flip_height: true", **FORK),
    case("ShuffleChannel", "group: 3", **FORK),
    unforced(case("Embed", "num_output: 21 input_dim: 5", {"x": labels((2, 3, 2), 4)}), learns_x=False),
    unforced(case("BatchReindex", "", {"x": (4, 7, 3, 1), "order": np.array([3.0, 0, 3, 1, 3])})),
    unforced(case("Filter", "", IMAGE | {"selector": np.array([1.0, -2])})),
    case("Reduction sum", "axis: 1 coeff: 0.5"),
    case("Reduction absolute", "operation: ASUM axis: 2"),
    case("Reduction squares", "operation: SUMSQ coeff: -2"),
    case("Reduction mean", "operation: MEAN axis: -1"),
    case("ArgMax", "top_k: 3 out_max_val: true", **FORWARD),
    case("ArgMax of channels", "top_k: 2 axis: 1", **FORWARD),
    case("ArgMax values", "axis: 2 out_max_val: true", **FORWARD),
    case("ArgMax ties", "top_k: 4", {"x": labels((3, 9), 2)}, **FORWARD),
    case("MVN", inputs={"x": (2, 3, 7, 3)}),
    case("MVN across channels", "across_channels: true"),
    case("MVN mean alone", "normalize_variance: false"),
    case("Bias"),
    case("Bias scalar", "num_axes: 0"),
    case("Bias by a bottom", "axis: 2", IMAGE | {"z": (3, 2)}),
    case("Scale by sample and channel", "axis: 0 bias_term: true", {"x": (2, 5, 7, 10), "z": (2, 5)}),
    case("Axpy", "", {"a": (2, 21, 1, 1)} | IMAGE | {"z": IMAGE["x"]}, **FORK),
    case("ChannelScale", "", IMAGE | {"z": (2, 1, 3, 2)}, **FORK),
    case("Parameter", "shape { dim: [2, 3, 2, 2] }", {}),
    case("Convolution 1-D", "num_output: 4 kernel_size: 3 stride: 2 pad: 1", {"x": (2, 3, 9)}),
    case(
        "Convolution 3-D",
        "num_output: 4 group: 2 kernel_size: [3, 2, 3] stride: [2, 1, 2] pad: [2, 0, 1] dilation: [2, 1, 1]",
        {"x": (2, 4, 6, 4, 5)},
    ),
    case("Convolution of frames", "num_output: 3 kernel_size: 2 axis: 2", {"x": (2, 2, 3, 4, 3)}),
    case("Deconvolution", "num_output: 5 kernel_size: 4 stride: 2 pad: 1"),
    case("Deconvolution depthwise", "num_output: 21 group: 21 kernel_size: 4 stride: 2 bias_term: false"),
    case("Deconvolution 3-D", "num_output: 2 kernel_size: 3 stride: 2 pad: 1", {"x": (2, 3, 3, 2, 2)}),
    case("DepthwiseConvolution", "num_output: 21 kernel_size: 3 pad: 1", **FORK),
    case("ConvolutionDepthwise", "kernel_size: 2", **FORK),
    case("Im2col", "kernel_size: [3, 2] stride: 2 pad: 1", {"x": (2, 3, 5, 4)}),
    case(
        "Pooling stochastic",
        "pool: STOCHASTIC kernel_size: 3 stride: 2",
        {"x": POSITIVE["x"].round(1) // 0.25 + 1},
        **FORK,
    ),
    case("Pooling stochastic in test", "pool: STOCHASTIC kernel_size: 2", POSITIVE, phase=pb.TEST, **FORK),
    case("SPP", "pyramid_height: 3", {"x": (2, 3, 7, 8)}),
    case("SPP of one level", "pyramid_height: 1 pool: AVE"),
    case("EuclideanLoss", "", IMAGE | {"z": (2, 126)}),
    case("ContrastiveLoss", "margin: 2.5", PAIRS, true_gradient=False),
    case("ContrastiveLoss legacy", "margin: 5 legacy_version: true", PAIRS),
    case("HingeLoss", "", SCORES),
    case("HingeLoss squared", "norm: L2", SCORES),
    case("MultinomialLogisticLoss", "", {"x": POSITIVE["x"][:, :, 0, 0] / 20, "label": labels(2, 21)}),
    case("SigmoidCrossEntropyLoss", "", {"x": (2, 21, 5, 4), "z": POSITIVE["x"] / 2}),
    case(
        "SigmoidCrossEntropyLoss ignoring",
        "ignore_label: 2 normalize: true",
        IMAGE | {"z": labels((2, 126), 3)},
    ),
    unforced(case("InfogainLoss", "ignore_label: 1", PIXEL_SCORES)),
    case("InfogainLoss with probabilities", "", PIXEL_SCORES, "y p", **FORK),
    case("RNN", "num_output: 21", SEQUENCE),
    case("RNN static", "num_output: 3", SEQUENCE | {"static": (2, 4)}),
    case("RNN exposed", "num_output: 5 expose_hidden: true", RESUMED, "y last", **FORK),
    case("LSTM", "num_output: 21", SEQUENCE),
    case("LSTMUnit", "", {"c": (1, 2, 9), "gates": (1, 2, 36), "continues": CONTINUES[2:3]}, "next h"),
    case("LSTM static", "num_output: 3", SEQUENCE | {"static": (2, 4)}),
    case("LSTM exposed", "num_output: 5 expose_hidden: true", RESUMED | {"c": (1, 2, 5)}, "y u v", **FORK),
    case("LSTM resumed", "num_output: 5 expose_hidden: true", RESUMED | {"c": (1, 2, 5)}, "y u v", **FORWARD),
]
