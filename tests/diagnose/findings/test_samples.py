"""Samples that are not what the net, or its test, is meant to get."""

import numpy as np

from tests.diagnose.findings.jobs import (
    CLASSIFIER,
    TEST,
    TRAIN,
    XAVIER,
    assert_finds,
    dummy,
    found,
    loss,
    product,
    table,
)
from tests.support.layers import layer

IMAGES = np.random.default_rng(0).normal(size=(48, 3, 8, 8)).astype("f4")


def source(path, images, rule=""):
    text = table(path, x=images, label=np.arange(len(images)) % 3)
    return text.replace("hdf5_data_param", f"{rule} hdf5_data_param")


def test_one_sample_over_and_over(tmp_path):
    assert_finds("samples_all_alike data", source(tmp_path / "a.h5", IMAGES[:1].repeat(20, 0)) + CLASSIFIER)


def test_channels_that_come_last(tmp_path):
    body = layer("Convolution", f"convolution_param {{ num_output: 2 kernel_size: 3 {XAVIER} }}")
    body += product(bottom="y") + loss()
    assert found(source(tmp_path / "first.h5", IMAGES) + body) == []
    assert_finds("channels_last data", source(tmp_path / "last.h5", IMAGES.transpose(0, 2, 3, 1)) + body)


def test_test_samples_beside_those_of_training(tmp_path):
    trained, tested = source(tmp_path / "train.h5", IMAGES[:32], TRAIN), "test_iter: 0 test_interval: 1"
    assert found(trained + source(tmp_path / "a.h5", IMAGES[32:], TEST) + CLASSIFIER, tested) == []
    scaled = trained + source(tmp_path / "b.h5", IMAGES[32:] * 255, TEST) + CLASSIFIER
    assert_finds("tested_on_another_scale data", scaled, tested)
    overlapping = trained + source(tmp_path / "c.h5", IMAGES[24:], TEST) + CLASSIFIER
    assert_finds("tested_on_training_data data: 8 of 24 samples", overlapping, tested)


def test_labels_among_the_features():
    net = dummy(labels="dim: 8 dim: 1") + layer("Concat", "", "x label", "both")
    assert_finds("labels_among_the_features loss", net + product(bottom="both") + loss())


def test_a_gather_keeps_labels_and_features_apart():
    def gathered(features):
        return (
            layer("Gather", "", f"{features} label", "all labels")
            + product(bottom="all")
            + loss(bottoms="fc labels")
        )

    source = dummy(labels="dim: 8 dim: 1")
    assert found(source + gathered("x")) == []
    assert_finds(
        "labels_among_the_features loss", source + layer("Concat", "", "x label", "both") + gathered("both")
    )
