"""Values that come to mean something else."""

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.diagnose.findings.jobs import (
    CLASSIFIER,
    XAVIER,
    assert_finds,
    data,
    found,
    image_data,
    loss,
    table,
)
from tests.support.data import random_images, write_dataset, write_image_list
from tests.support.layers import layer

LABELS = [0, 1, 2, 0] * 2
MASKS = random_images(8, (8, 8, 1)) % 3


def segmentation(folder, masks=MASKS, fields="", more="", suffix="png", between="", size=8):
    photos = write_image_list(folder / "photos", random_images(8, (size, size, 3)), LABELS)
    listing = write_image_list(folder / "masks", masks, LABELS, suffix)
    net = image_data(photos, tops="x") + image_data(
        listing, f"is_color: false {fields}", more, "label", "masks"
    )
    scores = layer("Convolution", f"convolution_param {{ num_output: 3 kernel_size: 1 {XAVIER} }}", "x", "fc")
    return net + between + scores + loss()


def test_masks_that_stay_as_they_are_pass(tmp_path):
    assert found(segmentation(tmp_path, fields="new_height: 8 new_width: 8")) == []
    assert found(segmentation(tmp_path, MASKS * 64, more="transform_param { scale: 0.015625 }")) == []


POOL = layer("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }", "label", "label", "shrink")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fields": "new_height: 4 new_width: 4", "size": 4}, "masks: resizing blends"),
        ({"more": "transform_param { scale: 0.004 }"}, "masks: transform_param shifts or scales"),
        ({"masks": MASKS * np.uint8([0, 60, 120])}, "masks: their colours"),
        ({"suffix": "jpg"}, "masks: JPEG compression"),
        ({"between": POOL, "size": 4}, "shrink: it blends"),
    ],
)
def test_masks_treated_as_images(options, expected, tmp_path):
    assert_finds(f"changed_labels {expected}...layer 'loss'", segmentation(tmp_path, **options))


def test_masks_with_a_palette(tmp_path):
    net = segmentation(tmp_path)
    mask = Image.fromarray(MASKS[0, :, :, 0])
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save(tmp_path / "masks" / "0.png")
    assert_finds("changed_labels masks: the colours of a palette", net)


def test_labels_that_floats_do_not_hold(tmp_path):
    def net(labels):
        return table(tmp_path / f"{labels[1]}.h5", x=np.ones((4, 2), "f4"), label=labels) + CLASSIFIER

    assert found(net([0.0, 1, 2, 1])) == []
    assert_finds("changed_labels loss: 'label' holds 0.9, which it cuts to the label 0", net([0, 0.9, 2, 1]))
    assert_finds("changed_labels loss: ...16,777,216", net([0.0, 2**24 + 3, 2, 1]))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_deep_images(suffix, tmp_path):
    listing = write_image_list(tmp_path, random_images(8).astype(np.uint16) * 16, LABELS, suffix)
    assert cv2.imread(str(tmp_path / f"0.{suffix}"), cv2.IMREAD_UNCHANGED).max() > 255
    assert_finds("deep_images data", image_data(listing) + CLASSIFIER)


def test_what_does_not_suit_the_stored_values(tmp_path):
    def net(source, fields):
        return data(source, more=f"transform_param {{ {fields} }}") + CLASSIFIER

    pixels = write_dataset(tmp_path / "bytes", random_images(8), LABELS)
    floats = write_dataset(tmp_path / "floats", random_images(8) / np.float32(255), LABELS)
    assert (
        found(net(pixels, "mean_value: 120 force_color: true")) == found(net(floats, "mean_value: 0.5")) == []
    )
    assert_finds("mean_on_another_scale data: ...by 255", net(pixels, "mean_value: 0.485 std_value: 0.229"))
    assert_finds("mean_on_another_scale data: mean_value is 120", net(floats, "mean_value: 120"))
    assert_finds("unforced_channels data", net(pixels, "force_gray: true"))
