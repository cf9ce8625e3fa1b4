"""Losses that cannot fall, layers that cannot learn, and results that are not what they seem."""

import numpy as np
import pytest

from tests.diagnose.findings.jobs import (
    CLASSIFIER,
    TEST,
    TRAIN,
    XAVIER,
    assert_finds,
    data,
    dummy,
    found,
    loss,
    product,
    table,
)
from tests.support.data import random_images, write_dataset
from tests.support.layers import layer

FROZEN = "param { lr_mult: 0 } param { lr_mult: 0 }"
COSINES = layer("Normalize", "", "x", "x") + product(fields=f"{XAVIER} normalize: true bias_term: false")
SIGMOID_LOSS = "SigmoidCrossEntropyLoss"
SEGNET = "bn_param { scale_filler { value: 1 } }"


def head(margin):
    fields = f"margin_param {{ {margin} }} inner_product_param {{ num_output: 99 bias_term: false {XAVIER} }}"
    return loss("InnerProductSoftmaxWithLoss", "x label", fields)


def on(kind, blob="fc", fields=""):
    return layer(kind, fields, blob, blob)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            product("low", fields="") + on("TanH", "low") + product(bottom="low", fields="") + loss(),
            "weights_all_alike low",
        ),
        (on("BN", "x", "bn_param { frozen: true }") + CLASSIFIER, "frozen_at_zero BN"),
        (head("scale: 1"), "layers_in_doubt loss: at a scale of 1"),
        (head("m3: -0.4"), "layers_in_doubt loss: a negative m2 or m3"),
        (head("m2: 30"), "layers_in_doubt loss: m2 is in radians"),
        (product() + loss(fields="loss_weight: -1"), "loss_that_is_raised loss"),
        (
            product() + on("Softmax", fields="softmax_param { axis: 0 }") + loss("MultinomialLogisticLoss"),
            "layers_in_doubt Softmax: axis 0",
        ),
        (on("MVN", "x") + CLASSIFIER, "layers_in_doubt MVN"),
        (product(), "nothing_to_learn ...no loss"),
        (product(more=FROZEN) + loss(), "nothing_to_learn ...lr_mult"),
        (
            product() + on("Softmax") + loss(),
            "wrong_kind_of_scores loss: ...'Softmax' gives values from 0 to 1",
        ),
        (
            product(outputs=1) + on("Sigmoid") + on("Flatten") + loss(SIGMOID_LOSS),
            "wrong_kind_of_scores loss",
        ),
        (product() + on("ReLU") + loss(), "wrong_kind_of_scores loss: layer 'ReLU' cuts off"),
        (COSINES + loss(), "wrong_kind_of_scores loss: ...from -1 to 1"),
        (product() + loss("MultinomialLogisticLoss"), "wrong_kind_of_scores loss: it takes probabilities"),
        (product(outputs=1) + loss(), "loss_that_cannot_fall loss: it sees one class"),
        (
            product() + loss("EuclideanLoss", "fc fc"),
            "loss_that_cannot_fall loss: it compares 'fc' with itself",
        ),
        (CLASSIFIER + layer("Accuracy", "loss_weight: 1", "fc label"), "loss_that_cannot_fall Accuracy"),
        (
            CLASSIFIER + layer("HingeLoss", "", "x label"),
            "loss_that_cannot_fall HingeLoss: nothing that learns",
        ),
        (CLASSIFIER + product("spare"), "out_of_the_gradients_reach spare"),
        (
            product("low") + on("Threshold", "low") + product(bottom="low") + loss(),
            "out_of_the_gradients_reach low",
        ),
        (
            product("low") + product(bottom="low", more="propagate_down: false") + loss(),
            "out_of_the_gradients_reach low",
        ),
        (
            product("low", fields="") + on("ReLU", "low") + product(bottom="low", fields="") + loss(),
            "rectified_from_zero low",
        ),
        (product("low", fields="", more=FROZEN) + product(bottom="low") + loss(), "frozen_at_zero low"),
        (
            on("BatchNorm", "x", "batch_norm_param { use_global_stats: true }") + CLASSIFIER,
            "statistics_missing BatchNorm",
        ),
        (on("Power", "x", "power_param { scale: 0 }") + CLASSIFIER, "layers_in_doubt Power"),
        (on("Clip", "x", "clip_param { min: 1 max: 1 }") + CLASSIFIER, "layers_in_doubt Clip"),
        (
            product(outputs=1) + on("Softmax") + loss("EuclideanLoss"),
            "layers_in_doubt Softmax: ...always gives 1",
        ),
        (
            CLASSIFIER + layer("Accuracy", "accuracy_param { top_k: 3 }", "fc label"),
            "layers_in_doubt Accuracy",
        ),
    ],
    ids=lambda value: "" if "{" in value else value,
)
def test_nets_that_cannot_work(body, expected):
    assert_finds(expected, dummy() + body)


@pytest.mark.parametrize(
    "body",
    [
        product(fields="") + loss(),
        product("low") + product(bottom="low", fields="") + loss(),
        COSINES + on("Power", fields="power_param { scale: 30 }") + loss(),
        product() + on("Softmax") + loss("MultinomialLogisticLoss"),
        CLASSIFIER + product("spare", more=FROZEN),
    ],
    ids=range(5),
)
def test_their_sound_neighbours_pass(body):
    assert found(dummy() + body) == []


def test_swapped_bottoms():
    findings = found(dummy() + product(outputs=1) + loss(SIGMOID_LOSS, "label fc"))
    assert [each for each in findings if each.startswith("swapped_bottoms loss: 'fc' is learned")]


def test_batches_that_hold_no_triplet(tmp_path):
    source = write_dataset(tmp_path / "db", random_images(32), list(range(16)) * 2)
    body = product() + loss("OnlineTripletLoss")
    assert_finds("batches_without_pairs loss: ...images_per_class", data(source) + body)
    assert found(data(source, "images_per_class: 2") + body) == []


def test_labels_that_are_all_ignored(tmp_path):
    source = table(tmp_path / "a.h5", x=np.eye(4, dtype="f4"), label=[7] * 4)
    assert_finds(
        "all_labels_ignored loss", source + product() + loss(fields="loss_param { ignore_label: 7 }")
    )


def test_statistics_of_a_tiny_batch(tmp_path):
    alone = dummy("dim: 1 dim: 4", "dim: 1") + on("BatchNorm", "x") + CLASSIFIER
    assert_finds("too_few_to_normalise BatchNorm: one value", alone)
    source = table(tmp_path / "a.h5", batch=2, x=np.eye(4, dtype="f4"), label=[0, 1, 2, 0])
    assert_finds(
        "too_few_to_normalise BatchNorm: statistics of 2", source + on("BatchNorm", "x") + CLASSIFIER
    )


@pytest.mark.parametrize(
    ("targets", "ending", "expected"),
    [
        ((0, 1), loss(SIGMOID_LOSS), None),
        ((0, 255), loss(SIGMOID_LOSS, fields="loss_param { ignore_label: 255 }"), None),
        ((0, 255), loss(SIGMOID_LOSS), "holds 255, but it needs targets from 0 to 1"),
        ((-1, 1), loss(SIGMOID_LOSS), "holds -1"),
        ((-1, 1), on("TanH") + loss("EuclideanLoss"), None),
        ((0, 96), on("TanH") + loss("EuclideanLoss"), "holds 96, but it needs targets from -1 to 1"),
        ((-1, 1), on("ReLU") + loss("EuclideanLoss"), "from 0 to inf"),
        ((-1, 1), product("other", outputs=1) + loss("ContrastiveLoss", "fc other label"), "holds -1"),
    ],
    ids=range(8),
)
def test_targets_out_of_reach(targets, ending, expected, tmp_path):
    net = data(write_dataset(tmp_path / "db", random_images(8), targets * 4)) + product(outputs=1) + ending
    if expected:
        assert_finds(f"targets_out_of_reach loss: ...{expected}", net)
    else:
        assert found(net) == []


def test_labels_that_are_all_alike(tmp_path):
    source = write_dataset(tmp_path / "db", random_images(20), [0] * 20)
    assert_finds("labels_all_alike data: 'label' is 0", data(source) + CLASSIFIER)


def accuracy(fields="", tops="accuracy"):
    return layer("Accuracy", fields, "fc label", tops)


@pytest.mark.parametrize(
    ("more", "body", "fields", "expected"),
    [
        ("", CLASSIFIER, "test_iter: 0", "never_tested"),
        ("", CLASSIFIER, "test_iter: 0 test_interval: 5", "tested_only_before_training"),
        (
            "",
            CLASSIFIER,
            "test_iter: 1 test_interval: 1",
            "test_set_not_covered data: a test takes 4 samples",
        ),
        ("transform_param { mirror: true }", CLASSIFIER, "", "test_mirrored_at_random data"),
        (
            "",
            on("BN", "x", SEGNET) + CLASSIFIER,
            "",
            "test_depends_on_the_batch BN: ...keep that as in training",
        ),
        ("", on("Dropout", "x", "phase: TRAIN") + CLASSIFIER, "", "test_acts_as_in_training Dropout"),
        (
            "",
            on("BatchNorm", "x", "batch_norm_param { use_global_stats: false }") + CLASSIFIER,
            "",
            "test_depends_on_the_batch",
        ),
        (
            "",
            CLASSIFIER + accuracy(tops="all each"),
            "test_iter: 2 test_interval: 1",
            "mean_of_unequal_batches",
        ),
        ("", product(outputs=9) + loss() + accuracy(tops="all each"), "", "fewer_samples_than_classes"),
    ],
    ids=range(9),
)
def test_tests_that_mislead(more, body, fields, expected, tmp_path):
    trained, tested = (
        write_dataset(tmp_path / str(seed), random_images(8, seed=seed), [0, 1] * 4) for seed in (0, 1)
    )
    net = data(trained, more=TRAIN) + data(tested, more=f"{TEST} {more}") + body
    assert_finds(expected, net, fields or "test_iter: 0 test_interval: 1")
