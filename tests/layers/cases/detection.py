"""The layers and fields of detectors and segmenters."""

import numpy as np

from caffepy.schema import pb
from tests.support.layers import Case, labels, layer

IMAGE = {"x": (2, 5, 7, 6)}
WIDE = {"x": (2, 21, 5, 4)}  # whole SIMD registers of channels, and a rest
# Even bfloat16 tells a channel's values apart, so that it chooses the same maxima.
DISTINCT = np.random.RandomState(0).rand(2, 21, 20).argsort().reshape(WIDE["x"]) / 4 - 2


def case(name, layers, inputs=IMAGE, **fields):
    return Case(name, layers, inputs, in_caffe=False, **fields)


def interp(fields, inputs=IMAGE):
    return case(f"Interp, {fields}", layer("Interp", f"interp_param {{ {fields} }}"), inputs)


def unpooled(name, window, fields, **others):
    pooling = layer("Pooling", f"pooling_param {{ pool: MAX {window} }}", tops="pooled mask")
    upsample = layer("Upsample", f"upsample_param {{ {fields} }}", "pooled mask")
    return case(f"Upsample, {name}", pooling + upsample, {"x": DISTINCT}, **others)


def dropout(fields, phase):
    layers = layer("Dropout", f"dropout_param {{ dropout_ratio: 0.25 {fields} }}")
    return case(f"Dropout, {fields} in {pb.Phase.Name(phase)}", layers, phase=phase)


def prior_box(name, fields):
    layers = layer("PriorBox", f"prior_box_param {{ {fields} }}", "x image")
    return case(f"PriorBox, {name}", layers, {"x": (2, 4, 3, 5), "image": (2, 3, 40, 70)}, has_backward=False)


WEIGHTED = "loss_param { weight_by_label_freqs: true class_weighting: [0.5, 2, 0, 1, 3] ignore_label: 5 }"
HOLES = "convolution_param { num_output: 3 kernel_size: 3 pad: 2 hole_h: 2 hole_w: 3 }"

CASES = [
    interp("zoom_factor: 3", WIDE),
    interp("shrink_factor: 2 height: 9 width: 9"),
    interp("height: 1 width: 11"),
    interp("shrink_factor: 4 zoom_factor: 2"),
    interp("zoom_factor: 2 pad_beg: -1 pad_end: -2"),
    case("Upsample, blocks", layer("Upsample", "upsample_param { scale: 3 }"), WIDE),
    unpooled("odd height", "kernel_size: 2 stride: 2", "pad_out_h: true"),
    unpooled("oblong", "kernel_h: 5 kernel_w: 2 stride_h: 5 stride_w: 2", "scale_h: 5 scale_w: 2"),
    # As in the fork, a value that another overwrites still gets the gradient of its place.
    unpooled("overlapping", "kernel_size: 3 stride: 2", "upsample_h: 5 upsample_w: 4", true_gradient=False),
    case(
        "Upsample, any mask",
        layer("Upsample", "", "x mask"),
        WIDE | {"mask": labels(WIDE["x"], 80)},
        true_gradient=False,
    ),
    case("SegNet's BN, learning", layer("BN", "bn_param { scale_filler {} }"), phase=pb.TEST),
    case(
        "SegNet's BN, inference", layer("BN", "bn_param { bn_mode: INFERENCE }") + layer("ReLU", "", "y", "y")
    ),
    case("ReLU6, leaky", layer("ReLU6", "relu6_param { negative_slope: 0.25 }"), {"x": np.arange(-7.3, 9)}),
    case("Mish", layer("Mish")),
    case("Convolution, holes", layer("Convolution", HOLES)),
    dropout("scale_train: false", pb.TRAIN),
    dropout("scale_train: false", pb.TEST),
    dropout("sample_weights_test: true", pb.TEST),
    case(
        "SoftmaxWithLoss, class weights",
        layer("SoftmaxWithLoss", WEIGHTED, "x label"),
        IMAGE | {"label": labels((2, 7, 6), 6)},
    ),
    prior_box("plain", "min_size: 12"),
    prior_box(
        "ratios", "min_size: [10.9, 20] max_size: [30.9, 45] aspect_ratio: [2, 0.5, 1, 3] variance: 0.3"
    ),
    prior_box(
        "stated",
        "min_size: 30 aspect_ratio: 2 flip: false clip: true img_h: 50 img_w: 60 step: 16 offset: 0.25 "
        "variance: [0.1, 0.15, 0.2, 0.25]",
    ),
    prior_box("square", "min_size: 8 img_size: 64 step_h: 9 step_w: 11"),
]
