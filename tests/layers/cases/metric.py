"""Losses on prototypes, on triplets and on a table of classes."""

import numpy as np

from tests.layers.cases.head import TILES
from tests.support.layers import Case, layer

# Classes of one to four samples, and an ignored sample.
LABELS = np.array([3.0, 36, 3, -1, 0, 36, 3, 20, 3, 36, 20])
IGNORING = "loss_param { ignore_label: -1 } loss_weight: 0.7"


def case(kind, name, fields):
    layers = layer(kind, f"{fields} {IGNORING}", "x label", "loss", "fc")
    return Case(f"{kind}, {name}", layers, {"x": (LABELS.size, 20), "label": LABELS}, in_caffe=False)


def lvq(name, fields=""):
    return case("LvqLoss", name, f"lvq_loss_param {{ num_output: 37 {fields} }} {TILES}")


def triplet(name, fields=""):
    return case("OnlineTripletLoss", name, f"online_triplet_loss_param {{ {fields} }}")


CASES = [
    lvq("hinge"),
    lvq("hinge, as they are", "normalize: false margin: -9"),
    lvq("ratio", "form: GLVQ"),
    lvq("ratio, as they are", "form: GLVQ normalize: false steepness: 2"),
    triplet("batch-hard"),
    triplet("batch-hard, as they are", "normalize: false margin: -15"),
    triplet("semi-hard", "mining: SEMI_HARD"),
    triplet("semi-hard, as they are", "mining: SEMI_HARD normalize: false margin: 2"),
    case("LightSoftmaxWithLoss", "37 classes", "light_softmax_param { num_output: 37 }"),
]
