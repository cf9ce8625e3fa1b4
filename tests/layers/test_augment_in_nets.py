"""Augment among other layers: behind data layers, before a Teacher, in a replay, and when it is mis-set."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import caffepy
from caffepy.errors import UserError
from tests.diagnose.findings.jobs import assert_finds, found
from tests.layers.cases.augment import EVERY_STEP
from tests.support.cli import run
from tests.support.layers import layer
from tests.support.teachers import source, write_teacher
from tests.support.training import BODY, DATA, write_images, write_job

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 3, 6, 5), dtype="u1")  # BGR
STUDENTS = "rgb: true mean_value: [90, 100, 110] std_value: 60"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, images in (("bytes.h5", PIXELS), ("floats.h5", np.float32(PIXELS / 255))):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = images, np.arange(len(images))


def data(transform="", top="data", path="bytes.h5"):
    fields = f'data_param {{ source: "{path}" batch_size: 8 }} transform_param {{ {transform} }}'
    return layer("Data", fields, "", top, top)


def augment(fields=EVERY_STEP, top="data", more=""):
    return layer("Augment", f"augment_param {{ {fields} }} {more}", "data", top)


def net_of(text, phase=caffepy.TRAIN):
    Path("net.prototxt").write_text(text)
    caffepy.set_random_seed(1)
    return caffepy.Net("net.prototxt", phase)


def test_the_data_layers_preprocessing_does_not_change_the_pixels():
    plain = net_of(data() + augment()).forward()["data"]
    assert np.abs(plain - PIXELS).mean() > 20
    normalised = net_of(data(STUDENTS) + augment()).forward()["data"]
    pixels = normalised * 60 + np.reshape([90, 100, 110], (3, 1, 1))
    np.testing.assert_allclose(pixels[:, ::-1], plain, atol=0.01)


def test_a_teacher_behind_it_gets_the_changed_pixels_in_its_own_preprocessing():
    own = data("mean_value: 20 scale: 0.5") + augment() + layer("Power", "", "data", "seen")
    teacher = layer(
        "Teacher", f'teacher_param {{ {write_teacher(Path(), own)} blob: "seen" }}', "data", "seen"
    )
    pixels = net_of(data() + augment()).forward()["data"]
    seen = net_of(data(STUDENTS) + augment() + teacher).forward()["seen"]
    np.testing.assert_allclose(seen, (pixels - 20) * 0.5, atol=0.01)


def test_each_pass_draws_anew_and_a_replay_draws_the_same():
    net = net_of(data() + augment(top="changed") + layer("Power", "power_param { scale: 2 }", "changed"))
    first = net.forward()["y"].copy()
    second = net.forward()["y"]
    assert np.abs(second - first).mean() > 20
    np.testing.assert_array_equal(2 * net.blobs["changed"].data, second)


def test_it_does_nothing_in_test():
    np.testing.assert_array_equal(net_of(data() + augment(), caffepy.TEST).forward()["data"], PIXELS)


def test_a_dry_run_needs_no_data():
    solver = write_job("job", "absent", body=augment() + BODY)
    assert "Augment" in run("dry-run", "--solver", solver, "--input-shape", "3,10,10").stdout


def test_only_a_field_that_does_nothing_is_a_finding():
    def net(*fields, **more):
        return DATA.format(source="images", batch=8) + augment(*fields, **more) + BODY

    write_images(Path("images"))
    usual = found(net().replace(augment(), ""))
    assert found(net()) == found(net("preset: ADAFACE", more="transform_param { scale: 2 }")) == usual
    assert_finds("layers_in_doubt Augment: its warp step has no amount", net("warp { probability: 0.5 }"))
    assert_finds(
        "unread_fields Augment: transform_param.mirror", net(more="transform_param { mirror: true }")
    )


JOINED = data(top="a") + data(STUDENTS, "b") + layer("Concat", "concat_param { axis: 0 }", "a b", "data")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (data() + augment(""), "give augment_param a preset, or some of the steps warp, crop"),
        (data() + augment("gray { probability: 20 }"), "gray.probability must be from 0 to 1, not 20"),
        (data() + augment("warp { zoom: 1.2 }"), "warp.zoom must be from 0 to 0.9, not 1.2"),
        (data() + augment("blur { max_sigma: nan }"), "blur.max_sigma must be from 0.01 to 50, not nan"),
        (
            data() + augment("cutout { min_area: 0.5 }"),
            "cutout.min_area is 0.5, which is above max_area, 0.3",
        ),
        (data() + augment("gray {} fill: -1"), "fill must be from 0 to 255"),
        (source((2, 4, 5, 5)) + augment(), "its bottom has shape (2, 4, 5, 5); give it images"),
        (source((2, 3, 5, 5)) + augment(), "it cannot tell black and white in the values of layer 'data'"),
        (data(path="floats.h5") + augment(), "it cannot tell black and white"),
        (data() + augment(more="transform_param { mean_file: 'm' }"), "it cannot undo the mean_file"),
        (data("scale: 0") + augment(), "layer 'data' has a scale of 0"),
        (JOINED + augment(), "its images come from layer 'a' and layer 'b', which differ in transform_param"),
    ],
    ids=lambda text: "" if "layer {" in text else text[:30],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(UserError, match=rf"net.prototxt:\d+.*layer 'Augment': {re.escape(message)}"):
        net_of(text)
