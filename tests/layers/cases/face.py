"""The layers of the face-recognition forks. BVLC Caffe has none of them."""

from functools import partial

import numpy as np

from caffepy.schema import pb
from tests.support.layers import Case, layer

fork = partial(Case, in_caffe=False)

LABELS = np.array([2.0, 0, 2, 18, 7, 2])
FEATURES = {"x": (6, 20), "label": LABELS}
IMAGES = {"x": (3, 5, 2, 3)}


def cosines(targets=(0.9, 0.4, 0.1, -0.3, -0.7, -0.95), labels=LABELS):
    values = np.random.RandomState(1).uniform(-1, 1, (6, 19))
    values[np.arange(6), labels.astype(int)] = targets
    return {"x": values.astype(np.float32), "label": labels}


def labelled(kind, fields="", tops="y"):
    return layer(kind, fields, "x label", tops)


def multiplied(kind, multiple, **options):
    field = "margin" if kind == "MarginInnerProduct" else "largemargin"
    fields = (
        f"{field}_inner_product_param {{ num_output: 19 type: {multiple} base: 2 gamma: 0.5 iteration: 3 }}"
    )
    return fork(f"{kind} {multiple}", labelled(kind, fields, "y lambda"), FEATURES, **options)


ANNEALED = "bias_base: -0.5 bias_gamma: 0.01 bias_power: 2 bias_min: -1 iteration: 10"
SKIPPING = cosines(labels=np.array([2.0, -1, 2, 18, -3, 2]))

CASES = [
    fork(
        "LabelSpecificAdd",
        labelled("LabelSpecificAdd", "label_specific_add_param { bias: -0.35 }"),
        cosines(),
    ),
    fork(
        "LabelSpecificAdd annealed",
        labelled("LabelSpecificAdd", f"label_specific_add_param {{ {ANNEALED} }}", "x bias"),
        cosines(),
    ),
    fork("CosinAddm", labelled("CosinAddm"), cosines()),
    fork("CosinAddm in testing", labelled("CosinAddm"), cosines(), pb.TEST),
    fork("Arcface", labelled("Arcface", "arcface_param { m: 0.4 }"), SKIPPING),
    fork("CombinedMargin", labelled("CombinedMargin", "combined_margin_param { m1: 1.5 m2: 0.3 }"), SKIPPING),
    *(multiplied("LargeMarginInnerProduct", each) for each in ("SINGLE", "DOUBLE", "TRIPLE", "QUADRUPLE")),
    *(multiplied("MarginInnerProduct", each, true_gradient=False) for each in ("SINGLE", "QUADRUPLE")),
    fork(
        "CenterLoss",
        labelled("CenterLoss", "center_loss_param { num_output: 19 } loss_weight: 0.3"),
        FEATURES,
        true_gradient=False,
    ),
    fork(
        "InnerProduct with normalize",
        layer("InnerProduct", "inner_product_param { num_output: 7 bias_term: false normalize: true }"),
        {"x": (6, 20)},
        true_gradient=False,
    ),
    fork("Normalize features", layer("Normalize"), {"x": (6, 20)}),
    fork(
        "Normalize with its norm", layer("Normalize", "normalize_param { bp_norm: true }", tops="y n"), IMAGES
    ),
    fork(
        "Normalize L1",
        layer("Normalize", 'normalize_param { normalize_type: "L1" bp_norm: true }', tops="y n"),
        {"x": (3, 5, 4)},
    ),
    fork(
        "Normalize with fix_gradient",
        layer("Normalize", "normalize_param { fix_gradient: true }", tops="y n"),
        IMAGES,
        true_gradient=False,
    ),
    fork("Normalize of SSD", layer("Normalize", "norm_param { }"), IMAGES),
    fork(
        "Normalize of SSD by channel",
        layer("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
        IMAGES,
    ),
    fork("NormL2", layer("NormL2"), IMAGES),
    fork("BN", layer("BN") + layer("ReLU", bottoms="y"), IMAGES),
    fork("BN frozen", layer("BN", "bn_param { frozen: true }"), IMAGES),
    fork("BN with inverse_std", layer("SyncBN", "bn_param { inverse_std: true }"), {"x": (6, 5)}),
    fork("BN with inverse_std in testing", layer("BN", "bn_param { inverse_std: true }"), IMAGES, pb.TEST),
    fork("Gather and Scatter", layer("Gather") + layer("Scatter", bottoms="y", tops="z"), IMAGES),
]
