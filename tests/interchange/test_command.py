import json

import numpy as np
import pytest

from caffepy.net import folding
from caffepy.schema import read_net
from caffepy.weights import write_blob
from tests.interchange.runtimes import assert_matches, in_onnxruntime, randomise
from tests.support.cli import refused, run, spawn

NET = """
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  transform_param { crop_size: 6 rgb: true mirror: true mean_value: [10, 20, 30] std_value: 4 scale: 0.1 }
  data_param { source: "absent" batch_size: 8 new_height: 8 new_width: 7 } }
layer { name: "conv \\"1\\"\\n# é" type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 2 }
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" batch_norm_param { sync: true } }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "feature"
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "head" type: "InnerProduct" bottom: "feature" top: "logits"
  inner_product_param { num_output: 9 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "logits" bottom: "label" top: "loss" }
"""
SOURCE = ("export", "--cpu", "--model", "net.prototxt", "--weights", "net.caffemodel", "--blob", "feature")
EXPORT = (*SOURCE, "--input-shape", "3,6,6")


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.prototxt").write_text(NET)
    return randomise("net.prototxt", "feature", "net.caffemodel", (3, 6, 6))


def test_the_deploy_net_is_cut_and_folded(sample):
    spawn(*EXPORT, "--output", "out.caffemodel", ranks=2)
    layers = [(layer.name, layer.type, *layer.top) for layer in read_net("out.prototxt").layer]
    assert layers == [
        ("input", "Input", "data"),
        ('conv "1"\n# é', "Convolution", "conv"),
        ("relu", "ReLU", "conv"),
        ("fc", "InnerProduct", "feature"),
    ]


def test_preprocessing_is_recorded_through_both_formats(sample):
    onnx = pytest.importorskip("onnx")
    run(*EXPORT, "--output", "out.caffemodel")
    run(*EXPORT[:2], "-model=out.prototxt", "-weights=out.caffemodel", "-blob=feature", "-output=out.onnx")
    recorded = {entry.key: entry.value for entry in onnx.load("out.onnx").metadata_props}
    expected = {
        "resize": [8, 7],
        "rgb": True,
        "mean": [10, 20, 30],
        "mean_file": "",
        "std": [4],
        "scale": 0.1,
    }
    assert json.loads(recorded["preprocessing"]) == expected


@pytest.mark.parametrize("mean_image", [False, True])
def test_raw_input(sample, tmp_path, mean_image):
    pytest.importorskip("onnx")
    inputs, expected = sample
    mean = np.reshape([10, 20, 30], (3, 1, 1))
    if mean_image:
        stored = np.random.default_rng(0).uniform(0, 255, (1, 3, 8, 7)).astype(np.float32)
        write_blob("mean.binaryproto", stored)
        (tmp_path / "net.prototxt").write_text(
            NET.replace("mean_value: [10, 20, 30]", 'mean_file: "mean.binaryproto"')
        )
        mean = stored[0, ::-1, 1:7, 0:6]
    run(*EXPORT, "--output", "out.onnx", "--raw-input")
    assert_matches(in_onnxruntime("out.onnx", {"data": np.float32(inputs["data"] * 40 + mean)}), expected)


@pytest.mark.parametrize("output", ["out.onnx", "out.caffemodel"])
def test_a_wrong_export_is_not_published(sample, tmp_path, monkeypatch, output):
    pytest.importorskip("onnx")
    (tmp_path / output).write_text("earlier")
    monkeypatch.setattr(
        folding, "_affines", lambda chain: [chain[1].layer.affine] if chain[1:] else []
    )  # loses Scale
    assert "differs from the net" in refused(*EXPORT, "--output", output)
    assert {file.name for file in tmp_path.iterdir()} == {"net.prototxt", "net.caffemodel", output}
    assert (tmp_path / output).read_text() == "earlier"
    run(*EXPORT, "--output", output, "--tolerance", 10)
    assert (tmp_path / output).read_bytes() != b"earlier"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--blob", "featur"], "no blob 'featur'. Did you mean 'feature'?"),
        (["--blob", "loss"], "needs 'label' as well"),
        (["--blob", "logits"], "no weights for 'head'"),
        (["--weights", ""], "--weights"),
        (["--output", "net.caffemodel"], "would replace its own source"),
        (["--output", "absent/out.caffemodel"], "does not exist"),
        (["--mean", "1,2"], "2 mean values for 3 channels"),
    ],
)
def test_bad_input(sample, flags, message):
    assert message in refused(*EXPORT, "--output", "out.caffemodel", *flags)


def test_absent_data_needs_a_shape(sample):
    assert "--input-shape" in refused(*SOURCE, "--output", "out.caffemodel")


def test_a_layer_that_cannot_be_exported_is_named(sample, tmp_path):
    pooling = 'type: "Pooling" pooling_param { pool: STOCHASTIC kernel_size: 1 }'
    (tmp_path / "net.prototxt").write_text(NET.replace('type: "Dropout"', pooling))
    assert "net.prototxt:10: layer 'drop' (Pooling) cannot" in refused(*EXPORT, "--output", "out.caffemodel")


def test_the_input_is_cropped_and_training_switches_are_ignored(sample, tmp_path):
    run(*EXPORT, "--output", "plain.caffemodel")
    switched = NET.replace("sync: true", "use_global_stats: false").replace(
        '"Dropout"', '"Dropout" phase: TRAIN'
    )
    (tmp_path / "net.prototxt").write_text(switched)
    run(*SOURCE, "--input-shape", "3,8,7", "--output", "switched.caffemodel")
    assert (tmp_path / "switched.caffemodel").read_bytes() == (tmp_path / "plain.caffemodel").read_bytes()


def test_an_export_of_vectors_can_be_read_again(sample, tmp_path):
    (tmp_path / "net.prototxt").write_text(
        'layer { name: "input" type: "Input" top: "x" input_param { shape { dim: [2, 8] } } }'
        'layer { name: "relu" type: "ReLU" bottom: "x" top: "feature" }'
    )
    run(*SOURCE, "--output", "first.caffemodel")
    run(*SOURCE, "--model", "first.prototxt", "--output", "second.caffemodel")
    assert (tmp_path / "second.prototxt").read_text() == (tmp_path / "first.prototxt").read_text()


def test_labels_are_not_an_input(sample, tmp_path):
    (tmp_path / "net.prototxt").write_text(
        'layer { name: "input" type: "Input" top: "feature" input_param { shape { dim: 8 } } }'
    )
    assert "not that of a batch" in refused(*SOURCE, "--output", "out.caffemodel")
