"""The crop fields of the MPI forks, against every crop that their definition allows."""

from collections import Counter
from itertools import product

import cv2
import numpy as np
import pytest

from caffepy.devices import DeviceRequest, open_device
from caffepy.errors import UserError
from caffepy.weights import write_blob
from tests.support.cuda import stand_ins
from tests.support.data import DataNet, random_images, write_dataset

HEIGHT, WIDTH, SIZE = 40, 51, 28
(IMAGE,) = random_images(1, (HEIGHT, WIDTH, 3))
MEAN = random_images(1, (HEIGHT, WIDTH, 3), seed=1)[0].astype(np.float32)
FIVE = ["00", "04", "40", "44", "22"]
THIRTEEN = [*FIVE, "02", "42", "20", "24", "11", "13", "31", "33"]


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("db", [IMAGE], [0])
    write_blob("mean", MEAN.transpose(2, 0, 1)[None])


def samples(transform, count, **options):
    text = f"""layer {{ name: "in" type: "Data" top: "data" transform_param {{ {transform} }}
                        data_param {{ source: "db" batch_size: {count} prefetch: 1 }} }}"""
    return DataNet(text, **options).take(1)["data"].transpose(0, 2, 3, 1)


def fixed_windows(sides, places, max_distort=1):
    pairs = [(h, w) for (i, h), (j, w) in product(enumerate(sides), repeat=2) if abs(i - j) <= max_distort]
    return [
        (int(a) * ((HEIGHT - h) // 4), int(b) * ((WIDTH - w) // 4), h, w) for h, w in pairs for a, b in places
    ]


def cut(image, window):
    top, left, height, width = window
    return cv2.resize(image[top : top + height, left : left + width], (SIZE, SIZE))


@pytest.mark.parametrize(
    ("fields", "windows"),
    [
        ("", fixed_windows([SIZE], FIVE)),
        ("more_fix_crop: true", fixed_windows([SIZE], THIRTEEN)),
        # Of 40 these are 40, 35, 30 and 26, and the last two are within 2 of the crop's size.
        ("multi_scale: true", fixed_windows([40, 35, SIZE, SIZE], FIVE)),
        (
            "multi_scale: true scale_ratios: [0.9, 0.775, 0.5] max_distort: 0",
            fixed_windows([36, 31, 20], FIVE, 0),
        ),
    ],
)
def test_fixed_crops_are_drawn_evenly(fields, windows):
    count = 40 * len(windows)
    drawn = samples(f"crop_size: {SIZE} fix_crop: true {fields}", count).astype(np.uint8)
    found = Counter(each.tobytes() for each in drawn)
    shares = Counter(cut(IMAGE, window).tobytes() for window in windows)
    assert found.keys() == shares.keys()
    assert all(abs(found[crop] - 40 * share) < 4 * (40 * share) ** 0.5 for crop, share in shares.items())


def test_without_fix_crop_a_scaled_crop_lies_anywhere():
    drawn = samples(f"crop_size: {SIZE} multi_scale: true scale_ratios: 0.95", 400).astype(np.uint8)
    anywhere = {cut(IMAGE, (top, left, 38, 38)).tobytes() for top, left in product(range(3), range(14))}
    assert {each.tobytes() for each in drawn} == anywhere


def test_the_test_phase_keeps_to_the_centre():
    drawn = samples(f"crop_size: {SIZE} multi_scale: true fix_crop: true", 3, phase="TEST")
    np.testing.assert_array_equal(drawn, [IMAGE[6:34, 11:39]] * 3)


SCALED = f"""crop_size: {SIZE} multi_scale: true scale_ratios: [1, 0.5] fix_crop: true
             mirror: true mean_file: 'mean'"""


def test_the_mean_image_is_cut_and_resized_with_the_sample():
    plain = [cut(IMAGE, window) - cut(MEAN, window) for window in fixed_windows([40, 20], FIVE)]
    allowed = np.array([*plain, *(each[:, ::-1] for each in plain)])
    for sample in samples(SCALED, 40):
        assert np.abs(allowed - sample).max(axis=(1, 2, 3)).min() < 0.01


def test_the_cuda_kernels_agree_when_emulated():
    with stand_ins():
        emulated = samples(SCALED, 4, device=open_device(DeviceRequest("gpu")))
    np.testing.assert_allclose(emulated, samples(SCALED, 4), atol=1e-3)


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_a_mirror_reverses_the_flow_to_the_right(phase):
    mirrored = IMAGE[:, ::-1].astype(np.float32)
    mirrored[..., [0, 2]] = 255 - mirrored[..., [0, 2]]
    drawn = samples("is_flow: true mirror: true mean_value: 100", 12, phase=phase) + 100
    assert {each.tobytes() for each in drawn} == {IMAGE.astype(np.float32).tobytes(), mirrored.tobytes()}


@pytest.mark.parametrize(
    "fields", ["scale_ratios: [1, 1.2]", "scale_ratios: 0", "scale_ratios: nan", "max_distort: -1"]
)
def test_impossible_crops_are_refused(fields):
    with pytest.raises(UserError, match=f"layer 'in': {fields.split(':')[0]} must be"):
        samples(f"crop_size: {SIZE} multi_scale: true {fields}", 1)
