"""Commands that run a trained net give it the samples that it was trained for, or say why they cannot."""

import json
import re
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from caffepy.schema import read_net
from tests.support.cli import refused, run
from tests.support.layers import layer
from tests.support.teachers import write_teacher

HALF = np.random.default_rng(0).integers(0, 256, (4, 3, 8, 4), dtype="u1")
SYMMETRIC = np.concatenate([HALF, HALF[..., ::-1]], 3)  # Flipping changes nothing.
TRAINED_ON = "rgb: true mean_value: [90, 100, 110] std_value: 60"
STUDENTS = "mean_value: 20 scale: 0.5"
EMBED = layer("InnerProduct", "inner_product_param { num_output: 6 }", "data", "e", "e")
EMBED += layer("TanH", "", "e", "e")
TRAIN = "include { phase: TRAIN }"
BIG = ("--model", "teacher.prototxt", "--weights", "teacher.caffemodel")


def data(transform="", top="data", more="", source="faces.h5"):
    fields = f'data_param {{ source: "{source}" batch_size: 4 {more} }} transform_param {{ {transform} }}'
    return layer("Data", fields, "", f"{top} {top}_label", top)


def for_training(text):
    return text.replace("type:", f"{TRAIN} type:")


def teacher(bottom="data", more="", name="teacher"):
    files = f'net: "{name}.prototxt" weights: "{name}.caffemodel"'
    return layer("Teacher", f'teacher_param {{ {files} blob: "e" }} {more}', bottom, "e", "mentor")


def joined(first, second):
    return data(first, "a") + data(second, "b") + layer("Concat", "concat_param { axis: 0 }", "a b", "data")


def model(text):
    Path("net.prototxt").write_text(text)
    return "--model", "net.prototxt"


def features(*flags, blob="e"):
    """The rows, and the log."""
    log = run("extract_features", "--cpu", *flags, "--blobs", blob, "--output", "out.h5").stderr
    with h5py.File("out.h5") as file:
        return file[blob][...], log


def scores(*flags):
    return json.loads(run("verify", "--cpu", *flags, "--blob", "e", "--pairs", "pairs.txt", "--json").stdout)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(1)
    for name, images in (("faces.h5", SYMMETRIC), ("uneven.h5", np.tile(HALF, (4, 1, 1, 2)))):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = images, np.arange(len(images))
    for person in "abcd":
        Path(person).mkdir()
        face = random.integers(0, 150, (8, 8, 3))
        for index in range(4):
            cv2.imwrite(f"{person}/{index}.png", np.uint8(face + random.integers(0, 100, face.shape)))
    run("make_pairs", ".", "pairs.txt")
    write_teacher(tmp_path, data(TRAINED_ON) + EMBED)


def test_verify_through_a_teacher_scores_the_teachers_own_net():
    expected = scores(*BIG)
    assert expected["auc"] > 0.6
    assert scores(*model(data(STUDENTS) + teacher())) == expected


def test_a_teacher_for_testing_alone_is_loaded_for_verification_in_training():
    only_in_tests = teacher(more="include { phase: TEST }")
    model(data(STUDENTS) + only_in_tests + layer("Reduction", "loss_weight: 1", "data", "loss"))
    solver = 'net: "net.prototxt" max_iter: 1 test_interval: 1 base_lr: 0 lr_policy: "fixed"'
    entry = 'verification { pairs: "pairs.txt" blob: "e" } metrics_file: "run.jsonl"'
    Path("solver.prototxt").write_text(f"{solver} {entry}")
    run("train", "--cpu", "--solver", "solver.prototxt")
    lines = map(json.loads, Path("run.jsonl").read_text().splitlines())
    values = next(line["values"] for line in lines if line["scope"] == "verification/pairs")
    assert values["auc"] == pytest.approx(scores(*BIG)["auc"])


MOVES = (
    layer("Flip", "", "data", "flipped")
    + layer("Split", "", "flipped", "one two")
    + layer("Concat", "concat_param { axis: 3 }", "one two", "wide")
    + layer("Slice", "slice_param { axis: 3 }", "wide", "left right")
    + layer("Gather", "", "data_label right", "labels all")
    + layer("Crop", "", "all data", "moved")
)


@pytest.mark.parametrize("own", ["", f"transform_param {{ {TRAINED_ON} }}"])
def test_a_teacher_gets_its_preprocessing_behind_layers_that_move_pixels(own):
    rows, log = features(*model(data(STUDENTS) + MOVES + teacher("moved", own)))
    np.testing.assert_allclose(rows, features(*BIG)[0], atol=1e-4)
    assert "cannot be undone" not in log


@pytest.mark.parametrize(
    ("students", "own", "warns"),
    [
        (STUDENTS, "", True),
        (TRAINED_ON, "", False),
        (TRAINED_ON, f"transform_param {{ {TRAINED_ON} }}", True),
        ("", f"transform_param {{ {TRAINED_ON} }}", False),
    ],
)
def test_behind_another_layer_it_is_right_or_says_so(students, own, warns):
    unknown = layer("Power", "", "data", "data", "effect")
    rows, log = features(*model(data(students) + unknown + teacher(more=own)))
    assert ("layer 'mentor': the images come through layer 'effect'" in log) == warns
    assert np.allclose(rows, features(*BIG)[0], atol=1e-4) != warns


def test_an_exported_teacher_keeps_its_preprocessing():
    run("export", "--cpu", *BIG, "--blob", "e", "--output", "deploy.caffemodel")
    rows, _ = features(*model(data(STUDENTS) + teacher(name="deploy")))
    np.testing.assert_allclose(rows, features(*BIG)[0], atol=1e-4)


def test_images_of_two_preprocessings_are_refused_by_a_teacher():
    flags = (*model(joined(STUDENTS, "") + teacher()), "--iterations", 1)
    assert "layer 'a' and layer 'b', which differ in transform_param" in refused("time", "--cpu", *flags)


def test_data_layers_joined_along_the_batch_become_one_input():
    two = (*model(joined(TRAINED_ON, TRAINED_ON + " mirror: true") + EMBED), *BIG[2:])
    assert scores(*two) == scores(*BIG)
    run("export", "--cpu", *two, "--blob", "e", "--output", "out.caffemodel")
    assert [(each.type, *each.top) for each in read_net("out.prototxt").layer[:2]] == [
        ("Input", "data"),
        ("InnerProduct", "e"),
    ]
    expected, _ = features(*BIG)
    Path("net.prototxt").replace("teacher.prototxt")
    np.testing.assert_allclose(features(*model(data(STUDENTS) + teacher()))[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("sources", "command", "message"),
    [
        (joined(TRAINED_ON, ""), "export", "joins data layers that differ in transform_param"),
        (for_training(joined("", "")), "export", "gives 'data' in time.*data layer for TEST"),
        (joined("", ""), "soft_targets", "from one Data or ImageData layer"),
    ],
    ids=["differing", "joined for TRAIN alone", "soft targets"],
)
def test_data_layers_that_cannot_become_one_are_refused(sources, command, message):
    flags = (*model(sources + EMBED), *BIG[2:], "--blob", "e", "--output", "out.caffemodel")
    assert re.search(message, refused(command, "--cpu", *flags))


@pytest.mark.parametrize("rule", ["", TRAIN, "phase: TRAIN"])
def test_features_come_from_the_centre_of_each_stored_image(rule):
    source = data("mirror: true crop_size: 6", more="shuffle: true", source="uneven.h5")
    rows, _ = features(*model(source.replace("type:", f"{rule} type:")), blob="data")
    np.testing.assert_array_equal(rows, np.tile(HALF, (4, 1, 1, 2))[..., 1:7, 1:7])
