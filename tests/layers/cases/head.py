"""The fused classifier."""

import numpy as np

from caffepy.schema import pb
from tests.support.layers import Case, labels, layer


def head(name, fields="", product="", classes=37, inputs=None, tops="loss", **options):
    fields = f"inner_product_param {{ num_output: {classes} {product} }} {fields}"
    return Case(
        f"fused head, {name}",
        layer("InnerProductSoftmaxWithLoss", fields, "x label", tops),
        inputs or {"x": (6, 20), "label": labels((6,), classes)},
        **{"in_caffe": False} | options,
    )


TILES = "class_tile_param { classes: 8 }"
RECOMPUTED = "class_tile_param { classes: 20 kept_mb: 0 }"
NO_BIAS = "bias_term: false"
MAGFACE = "margin_param { kind: MAGFACE scale: 8 min_length: 1 max_length: 4.5 length_weight: 3 }"
REPEATS = {"x": (6, 20), "label": np.array([3.0, 36, 3, -1, 0, 36])}

CASES = [
    head("one tile", tops="loss accuracy"),
    head("kept tiles", f"{TILES} loss_weight: 0.7"),
    head("recomputed tiles", f"{RECOMPUTED} softmax_param {{ temprature: 2 }}", NO_BIAS),
    head("image features", TILES, inputs={"x": (4, 3, 2, 2), "label": labels((4, 1, 1, 1), 37)}),
    head("one class", classes=1),
    head("ignored label", f"{TILES} loss_param {{ ignore_label: -1 }}", inputs=REPEATS, tops="loss accuracy"),
    head("test phase", "sample_rate: 0.25", tops="loss accuracy", phase=pb.TEST),
    head("ArcFace", f"{TILES} margin_param {{ scale: 8 m2: 0.5 }}", NO_BIAS),
    head("CosFace", f"{RECOMPUTED} margin_param {{ scale: 8 m3: 0.35 }}", NO_BIAS),
    head("SphereFace", "margin_param { scale: 4 m1: 4 }", NO_BIAS),
    head("sampled", f"{TILES} sample_rate: 0.25 loss_param {{ ignore_label: -1 }}", inputs=REPEATS),
    head(
        "sampled margin",
        f"{RECOMPUTED} sample_rate: 0.5 margin_param {{ scale: 8 m2: 0.3 m3: 0.2 }}",
        NO_BIAS,
    ),
    head("sampled from few classes", "sample_rate: 0.5", classes=7),
    head("sampled at 0.3", f"{TILES} sample_rate: 0.3"),
    head(
        "straight through",
        "margin_param { scale: 8 m2: 0.5 straight_through: true }",
        NO_BIAS,
        true_gradient=False,
    ),
    head("AdaFace", f"{TILES} margin_param {{ kind: ADAFACE scale: 8 }}", NO_BIAS, true_gradient=False),
    head("CurricularFace", f"{TILES} margin_param {{ kind: CURRICULAR scale: 8 running_rate: 0 }}", NO_BIAS),
    head("MagFace", f"{RECOMPUTED} {MAGFACE} softmax_param {{ temprature: 2 }} loss_weight: 0.7", NO_BIAS),
    head(
        "sub-centres", f"{TILES} sample_rate: 0.4 margin_param {{ scale: 8 m2: 0.3 sub_centers: 3 }}", NO_BIAS
    ),
    head("filtered", f"{TILES} margin_param {{ scale: 8 m3: 0.3 interclass_threshold: 0.2 }}", NO_BIAS),
    head("stored rows rescaled", TILES, "normalize: true", true_gradient=False),
]
