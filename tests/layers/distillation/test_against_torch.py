"""The losses on a teacher's outputs against a few lines of PyTorch."""

import numpy as np
import pytest

from caffepy.program import Precision
from caffepy.weights import read_weights
from tests.layers.cases.distillation import (
    BOTH,
    CASES,
    CLASSES,
    LABELS,
    SAMPLES,
    SPARSE,
    divergence,
    soft_head,
)
from tests.layers.cases.head import NO_BIAS, RECOMPUTED, TILES
from tests.support.classifiers import product
from tests.support.layers import Harness, assert_close, cpu, layer
from tests.support.references import assert_like_torch, named
from tests.support.teachers import forward, source, write_teacher


def spread(listed_classes, probabilities):
    rest = (1 - probabilities.sum(1, keepdim=True)) / (CLASSES - probabilities.shape[1])
    return rest.expand(-1, CLASSES).scatter(1, listed_classes.long(), probabilities).detach()


def kl(x, q, temperature=1):
    return (q * (q.log() - (x / temperature).log_softmax(1))).sum(1)


@pytest.mark.parametrize(
    ("name", "temperature", "top_k"),
    [("dense", 1, 0), ("softened", 4, 0), ("top 5", 1, 5), ("top 5, softened", 3, 5), ("images", 1, 0)],
)
def test_divergence(name, temperature, top_k):
    def loss(torch, x, teacher):
        q = (teacher.detach() / temperature).softmax(1)
        return kl(x, spread(*reversed(q.topk(top_k))) if top_k else q, temperature).mean()

    (case,) = (case for case in CASES if case.name == f"distillation, {name}")
    assert_like_torch(case, loss, gradient_factor=temperature**2)


def test_divergence_from_listed_targets():
    assert_like_torch(named(CASES, "listed"), lambda _, x, listed: kl(x, spread(*listed.unbind(1))).mean())


def test_divergence_with_an_ignored_label():
    assert_like_torch(
        named(CASES, "ignored label"), lambda _, x, z, label: kl(x, z.detach().softmax(1))[label >= 0].mean()
    )


def test_listing_every_class_equals_dense():
    dense, listed = (Harness(divergence("", 3, top_k), cpu(Precision.FP64)).run() for top_k in (0, CLASSES))
    assert_close(listed, dense, 1e-12)


def test_tied_logits_are_listed_once_each_and_in_order():
    logits = np.random.default_rng(0).integers(-2, 3, (SAMPLES, CLASSES)).astype(float)
    net = source(logits.shape, "x") + layer("SparseSoftmax", "knowledge_distillation_param { top_k: 20 }")
    listed = forward(net, ["y"], logits)[0]["y"]
    np.testing.assert_array_equal(listed[:, 0], np.argsort(-logits, kind="stable")[:, :20])


@pytest.mark.parametrize("name", ["L2", "cosine", "projected L2", "projected cosine"])
def test_mimicry(name):
    def loss(torch, x, teacher, projection=None):
        y = x.flatten(1) if projection is None else x.flatten(1) @ projection.T
        if "cosine" in name:
            return (1 - torch.cosine_similarity(y, teacher.detach())).mean()
        return (y - teacher.detach()).square().sum(1).mean() / 2

    assert_like_torch(named(CASES, name), loss)


def test_head_with_dense_targets_alone():
    assert_like_torch(
        named(CASES, "dense targets alone"),
        lambda torch, x, q, w, b: torch.nn.functional.cross_entropy((x @ w.T + b) / 3, q.detach()),
    )


def test_head_with_sparse_targets_before_the_labels():
    def loss(torch, x, listed, label, w, b):
        entropy, z = torch.nn.functional.cross_entropy, x @ w.T + b
        return 0.3 * entropy(z, spread(*listed.unbind(1))) + 4 * entropy(z / 2, label.long())

    assert_like_torch(named(CASES, "sparse targets and labels"), loss)


def test_the_margin_is_for_the_labels_alone():
    def loss(torch, x, label, listed, w):
        entropy, unit = torch.nn.functional.cross_entropy, torch.nn.functional.normalize
        z, y, q = (8 * unit(x) @ unit(w).T)[label >= 0], label[label >= 0].long(), spread(*listed.unbind(1))
        return 0.3 * entropy(z - 8 * 0.25 * torch.eye(CLASSES)[y], y) + 4 * entropy(z / 2, q[label >= 0])

    fields = f"{TILES} {BOTH} loss_param {{ ignore_label: -1 }} margin_param {{ scale: 8 m3: 0.25 }}"
    assert_like_torch(soft_head("", fields, NO_BIAS, label=LABELS, soft=SPARSE), loss)


@pytest.mark.parametrize(("teacher_fields", "cosine_scale"), [("", 0), (NO_BIAS, 0), (NO_BIAS, 16)])
def test_head_with_a_teachers_classifier(tmp_path, teacher_fields, cosine_scale):
    write_teacher(
        tmp_path, source((1, 9), "x") + layer("InnerProduct", product(CLASSES, teacher_fields), name="big")
    )
    path = tmp_path / "teacher.caffemodel"

    def loss(torch, x, label, features, w, b):
        entropy, unit = torch.nn.functional.cross_entropy, torch.nn.functional.normalize
        big, *bias = (torch.tensor(blob.read()).double() for blob in read_weights(path)["big"])
        taught = cosine_scale * unit(features) @ unit(big).T if cosine_scale else features @ big.T + sum(bias)
        z = x @ w.T + b
        return 0.3 * entropy(z, label.long()) + 4 * entropy(z / 2, (taught / 2).softmax(1).detach())

    teacher = f'teacher_classifier_param {{ weights: "{path}" layer: "big" cosine_scale: {cosine_scale} }}'
    case = soft_head("", f"{RECOMPUTED} {BOTH} {teacher}", label=np.abs(LABELS), features=(SAMPLES, 9))
    assert_like_torch(case, loss)


def test_an_adaface_teacher_and_a_student_with_sub_centres(tmp_path):
    fields = product(CLASSES, NO_BIAS) + "margin_param { kind: ADAFACE }"
    teacher_head = layer("InnerProductSoftmaxWithLoss", fields, "x label", name="big")
    labels = layer("Input", "input_param { shape { dim: 1 } }", "", "label", "labels")
    write_teacher(tmp_path, source((1, 9), "x") + labels + teacher_head)
    path = tmp_path / "teacher.caffemodel"

    def loss(torch, x, label, features, w):
        entropy, unit = torch.nn.functional.cross_entropy, torch.nn.functional.normalize
        big, _, _ = (torch.tensor(blob.read()).double() for blob in read_weights(path)["big"])
        taught = 16 * unit(features) @ unit(big).T
        z = (8 * unit(x) @ unit(w).T).view(SAMPLES, CLASSES, 2).amax(2)
        return 0.3 * entropy(z, label.long()) + 4 * entropy(z / 2, (taught / 2).softmax(1).detach())

    teacher = f'teacher_classifier_param {{ weights: "{path}" layer: "big" cosine_scale: 16 }}'
    fields = f"{TILES} {BOTH} {teacher} margin_param {{ scale: 8 sub_centers: 2 }}"
    assert_like_torch(soft_head("", fields, NO_BIAS, label=np.abs(LABELS), features=(SAMPLES, 9)), loss)
