"""`caffepy check`."""

import re

import cv2
import numpy as np
import pytest

import caffepy
from tests.diagnose.findings.jobs import (
    CLASSIFIER,
    TEST,
    TRAIN,
    XAVIER,
    data,
    loss,
    product,
    solver_text,
    table,
)
from tests.support import cli, cuda
from tests.support.data import random_images, write_dataset
from tests.support.layers import layer
from tests.support.training import messages

SMALL = "transform_param { scale: 0.004 mean_value: 128 }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(net, fields=""):
    with open("solver.prototxt", "w") as file:
        file.write(solver_text(net, f"random_seed: 1 {fields}"))
    return ("check", "--solver", "solver.prototxt")


def source(labels, name="db", more="", seed=0):
    return data(write_dataset(name, random_images(len(labels), seed=seed), labels), more=f"{SMALL} {more}")


def sizes(report):
    rows = re.findall(r"^(\w+) +(\d\S+) +(\S+) +(\S+) +\S+$", report, re.MULTILINE)
    return {name: [float(each) for each in values] for name, *values in rows}


def test_it_counts_labels_measures_a_step_and_saves_nothing(folder):
    sink = layer("HDF5Output", "hdf5_output_param { file_name: 'out.h5' }", "fc label", "")
    net = source([0, 1, 2, 0] * 20) + CLASSIFIER + sink
    command = write(net, "iter_size: 2 snapshot: 1 display: 1 metrics_file: 'm.jsonl' weight_decay: 0.5")
    before = set(folder.iterdir())
    report = cli.run(*command, "--cpu", "--steps", 1).stdout
    assert set(folder.iterdir()) == before
    assert "in 80 samples: 3 of 3 classes, from 0 to 2; each occurs 20 to 40 times" in report
    assert report.endswith("No findings.\n")

    def root_mean_square(arrays):
        return np.sqrt(np.mean(np.concatenate([each.ravel() for each in arrays]) ** 2))

    write(net.replace(sink, ""), "iter_size: 2 weight_decay: 0.5")
    caffepy.set_mode_cpu()
    solver = caffepy.get_solver("solver.prototxt")
    blobs = solver.net.params["fc"]
    start = [blob.data.copy() for blob in blobs]
    solver.step(1)
    update = [first - blob.data for first, blob in zip(start, blobs, strict=True)]
    gradient = [step / 0.01 - 0.5 * first for step, first in zip(update, start, strict=True)]
    assert sizes(report)["fc"] == pytest.approx(
        list(map(root_mean_square, (start, gradient, update))), rel=0.01
    )


def test_a_late_label_out_of_range_fails_it():
    command = write(source([0, 1, 2] * 30 + [3, 0, 1]) + CLASSIFIER)
    assert "layer 'loss': 1 label(s) of layer 'data', such as 3, are outside" in cli.refused(
        *command, "--cpu"
    )


def test_what_train_refuses_at_its_start_fails_it():
    command = write(source([0, 1, 2, 0]) + CLASSIFIER, "snapshot: 2 snapshot_prefix: '/absent/volume/run'")
    assert "/absent/volume" in cli.refused(*command, "--cpu")


def test_classes_that_training_never_sees():
    net = source([1, 2] * 4, more=TRAIN) + source([0, 1] * 4, "test", TEST, seed=1) + CLASSIFIER
    result = cli.run(*write(net, "test_iter: 0 test_interval: 1"), "--cpu")
    missing, unknown = messages(result.stderr, "W")
    assert "1 of the 3 classes, such as 0, have no sample" in missing and "such as 0, never occur" in unknown
    assert result.stdout.endswith("2 finding(s), logged as warnings.\n")


DEAD = product("low", fields=f"{XAVIER} bias_filler {{ value: -50 }}") + layer("ReLU", "", "low", "low")
HALVED = layer("Power", "power_param { scale: 0.5 }", "label", "half")


@pytest.mark.parametrize(
    ("body", "fields", "expected"),
    [
        (DEAD + product(bottom="low") + loss(), "", "layer 'low': its gradient was 0 in all 5 steps"),
        (CLASSIFIER, "base_lr: 10", "layer 'fc': one update was larger than its weights"),
        (CLASSIFIER, "base_lr: 1e-12", "layer 'fc': its updates are too small"),
        (HALVED + product() + loss(bottoms="fc half"), "", "layer 'loss': 'half' holds 0.5"),
    ],
    ids=range(4),
)
def test_what_only_the_steps_show(body, fields, expected):
    log = cli.run(*write(source([0, 1, 2, 0]) + body, fields), "--cpu").stderr
    (warning,) = messages(log, "W")
    assert expected in warning


def test_the_sheet_shows_samples_as_the_net_gets_them():
    """Red on the left, blue on the right, and then flipped."""
    photo = np.zeros((8, 8, 3), np.uint8)
    photo[:, :4, 2] = photo[:, 4:, 0] = 255
    write_dataset("db", [photo] * 4, [0, 1, 2, 0])
    for transform in ("", "transform_param { rgb: true }"):
        net = data("db", more=transform) + layer("Flip", "", "x", "x") + CLASSIFIER
        cli.run(*write(net), "--cpu", "--steps", 1, "--picture", "sheet.png")
        sheet = cv2.imread("sheet.png")
        blue, red = (np.nonzero((sheet == colour).all(axis=2))[1] for colour in ([255, 0, 0], [0, 0, 255]))
        assert min(len(blue), len(red)) > 10_000 and blue.min() < red.min()
    assert "must end in" in cli.refused(*write(net), "--cpu", "--picture", "sheet.txt")


def test_masks_are_counted_and_drawn(folder):
    masks = np.tile(np.uint8([0, 1, 2, 255]), (4, 1, 4, 1))
    net = table(folder / "a.h5", x=np.float32(random_images(4, (5, 4, 4)) / 255), label=masks)
    net += layer("Convolution", f"convolution_param {{ num_output: 3 kernel_size: 1 {XAVIER} }}", "x", "fc")
    command = write(net + loss(fields="loss_param { ignore_label: 255 }"))
    report = cli.run(*command, "--cpu", "--steps", 1, "--picture", "sheet.svg").stdout
    assert "3 of 3 classes, from 0 to 2; each occurs 16 to 16 times" in report
    assert (folder / "sheet.svg").read_text().count("<image") == 8


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "emulated GPUs"])
def test_two_ranks_with_a_sharded_head_report_what_one_does(device, folder):
    head = f"need_model_parallel: true inner_product_param {{ num_output: 3 {XAVIER} }}"
    net = source([0, 1, 2] * 8) + product("low") + loss("InnerProductSoftmaxWithLoss", "low label", head)
    expected = cli.run(*write(net, "precision: FP32"), "--cpu").stdout
    command = (*write(net.replace("batch_size: 4", "batch_size: 2"), "precision: FP32"), "--picture", "s.png")
    if device == "cpu":
        report = cli.spawn(*command, "--cpu", ranks=2).stdout
    else:
        report = cli.spawn(*command, "--gpu", "0,1", env=cuda.environment(), timeout=300).stdout
    assert (
        list(sizes(report)) == ["low", "loss"] and report.count("Labels") == 1 and (folder / "s.png").exists()
    )
    assert np.allclose(list(sizes(report).values()), list(sizes(expected).values()), rtol=0.01, atol=0)
