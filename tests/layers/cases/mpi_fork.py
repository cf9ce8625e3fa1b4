"""The MPI face fork's losses and plain layers."""

from dataclasses import replace

import numpy as np

from tests.layers.cases.head import RECOMPUTED, TILES
from tests.support.layers import Case, labels, layer

# Three groups of three rows, two of them of one class, and then two negatives.
GROUPED = np.array([3.0, 3, 3, 36, 36, 36, 3, 3, 3, 20, 0])
# Whole, overlapping, partly and wholly outside, turned over, and with corners on halves.
BOXES = np.array(
    [
        [0, 0, 0, 16, 12],
        [1, 3, 2, 13, 9],
        [1, 5, 1, 11, 7],
        [0, -7, -3, 4, 30],
        [1, 40, 2, 50, 8],
        [0, 9, 8, 2, 3],
    ],
    float,
)


def case(kind, name, fields, inputs, tops="y", **options):
    layers = layer(kind, fields, " ".join(inputs), tops, "fc")
    return Case(f"{kind}, {name}", layers, inputs, in_caffe=False, **options)


def loss(kind, name, fields, label=GROUPED, features=(20,), **options):
    inputs = {"x": (*label.shape, *features), "label": label}
    return case(kind, name, f"{fields} loss_weight: 0.7", inputs, "loss", **options)


def triplets(name, fields):
    fields = f"online_triplet_loss_param {{ anchors_per_batch: 3 num_gpus: 1 images_per_anchor: 3 {fields} }}"
    drawn = loss("OnlineTripletLoss", name, fields, true_gradient=False)
    # bfloat16 holds these exactly, so every precision mines the same triplets.
    x = np.round(32 * drawn.draw("x", drawn.inputs["x"])) / 32
    return replace(drawn, inputs=drawn.inputs | {"x": x})


def lvq(name, fields):
    fields = f"lvq_loss_param {{ num_output: 37 {fields} }} {TILES}"
    return loss("LvqLoss", name, fields, true_gradient=False)


def smooth_l1(name, bottoms, fields="", shape=(3, 4, 2, 5)):
    return case("SmoothL1Loss", name, f"{fields} loss_weight: 0.7", dict.fromkeys(bottoms, shape), "loss")


def reduction(name, shape, fields):
    return case("BatchReduction", name, f"batch_reduction_param {{ {fields} }}", {"x": shape})


GROUPS = "distance_loss_param { num_output: 37 num_class_per_batch: 3 num_img_per_class: 3 }"
POOLING = "roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.5 }"

CASES = [
    loss("SnpcLoss", "kept tiles", f"snpc_loss_param {{ num_output: 37 }} {TILES}"),
    loss(
        "SnpcLoss",
        "axis 2",
        f"snpc_loss_param {{ num_output: 37 axis: 2 }} {RECOMPUTED}",
        labels((2, 3), 37),
        (2, 3),
    ),
    loss("DistanceLoss", "a class twice", f"{GROUPS} {TILES}", GROUPED[:9]),
    triplets("loss_type 1", "coefficient: 0.3"),
    triplets("loss_type 2", "loss_type: 2 coefficient: 0.3 margin: 4"),
    triplets("loss_type 0", "loss_type: 0 margin: 2"),
    lvq("alpha below 0", "alpha: -9"),
    lvq("alpha unset", "update_center: false"),
    smooth_l1("plain", "xz", shape=(5, 7)),
    smooth_l1("inside weights", "xzu"),
    smooth_l1("both weights", "xzuv", "smooth_l1_loss_param { sigma: 3 }"),
    case("ROIPooling", "two images", POOLING, {"x": (2, 19, 7, 9), "boxes": BOXES}),
    case("WeightenEltwise", "three bottoms", "", dict.fromkeys("xzu", (3, 4, 2, 5)), true_gradient=False),
    case("WeightenEltwise", "one sample", "", dict.fromkeys("xz", (1, 7))),
    reduction("sum of samples", (3, 4, 2, 5), ""),
    reduction("mean of axis 2", (2, 3, 4, 2, 5), "level: 1 reduction_param { axis: 2 operation: MEAN }"),
    reduction("levels", (2, 14, 3, 2), "level: [1, 3, 2] reduction_param { axis: 1 operation: MEAN }"),
]
