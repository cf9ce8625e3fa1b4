"""Losses on a teacher's outputs."""

import numpy as np

from tests.layers.cases.head import NO_BIAS, RECOMPUTED, TILES
from tests.support.layers import Case, labels, layer

SAMPLES, CLASSES = 6, 37
_random = np.random.RandomState(0)
DENSE = _random.dirichlet(np.ones(CLASSES), SAMPLES)
SPARSE = np.stack(
    [[_random.permutation(CLASSES)[:3], _random.dirichlet(np.ones(4))[:3]] for _ in range(SAMPLES)]
)
LABELS = np.array([3.0, 36, 3, -1, 0, 20])
IGNORING = "loss_param { ignore_label: -1 }"


def divergence(name, temperature=1, top_k=0, fields="", **inputs):
    fields = f"knowledge_distillation_param {{ temperature: {temperature} top_k: {top_k} }} {fields}"
    inputs = {"x": (SAMPLES, CLASSES), "teacher": (SAMPLES, CLASSES)} | inputs
    layers = layer("KnowledgeDistillation", fields, " ".join(inputs), "loss")
    return Case(f"distillation, {name}", layers, inputs, in_caffe=False, true_gradient=temperature == 1)


def mimic(name, fields="", teacher=(SAMPLES, 20)):
    layers = layer(
        "FeatureMimicLoss", f"feature_mimic_param {{ {fields} }} loss_weight: 0.7", "x teacher", "loss"
    )
    return Case(f"mimicry, {name}", layers, {"x": (SAMPLES, 5, 2, 2), "teacher": teacher}, in_caffe=False)


def soft_head(name, fields="", product="", **targets):
    fields = f"inner_product_param {{ num_output: {CLASSES} {product} }} {fields}"
    layers = layer("InnerProductSoftmaxWithLoss", fields, " ".join(["x", *targets]), "loss", "fc")
    return Case(f"fused head, {name}", layers, {"x": (SAMPLES, 20), **targets}, in_caffe=False)


BOTH = "hard_soft_softmax_param { loss_weight: [0.3, 4] temprature: [1, 2] }"

CASES = [
    divergence("dense"),
    divergence("softened", 4, fields="loss_weight: 0.5"),
    divergence("top 5", top_k=5),
    divergence("top 5, softened", 3, 5),
    divergence("listed", teacher=SPARSE),
    divergence("ignored label", fields=IGNORING, label=LABELS),
    divergence("images", x=(2, 5, 3, 2), teacher=(2, 5, 3, 2)),
    mimic("L2"),
    mimic("cosine", "distance: COSINE"),
    mimic("projected L2", teacher=(SAMPLES, 9)),
    mimic("projected cosine", "distance: COSINE project: true"),
    soft_head("dense targets alone", f"{TILES} softmax_param {{ temprature: 3 }}", soft=DENSE),
    soft_head("unnormalised targets", TILES, soft=0.5 * DENSE),
    soft_head("labels and dense targets", f"{RECOMPUTED} {BOTH} {IGNORING}", label=LABELS, soft=DENSE),
    soft_head("sparse targets and labels", f"{TILES} {BOTH}", soft=SPARSE, label=labels((SAMPLES,), CLASSES)),
    soft_head(
        "sub-centres and dense targets",
        f"{TILES} {BOTH} {IGNORING} margin_param {{ scale: 8 sub_centers: 2 }}",
        NO_BIAS,
        label=LABELS,
        soft=DENSE,
    ),
    soft_head(
        "a margin and sparse targets",
        f"{RECOMPUTED} {BOTH} {IGNORING} margin_param {{ scale: 8 m2: 0.3 }}",
        NO_BIAS,
        label=LABELS,
        soft=SPARSE,
    ),
]
