"""JPEGs as cameras and careless programs write them."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

from caffepy.data.images import Decoding, decode
from caffepy.data.samples import BadRecord
from caffepy.data.sources.dataset import Dataset
from tests.support.cli import run
from tests.support.data import encoded, random_images, read_all, write_dataset

PIXELS = random_images(1, (24, 32, 3))[0]


@pytest.mark.parametrize(
    "options",
    [[], [cv2.IMWRITE_JPEG_PROGRESSIVE, 1], [cv2.IMWRITE_JPEG_RST_INTERVAL, 1]],
    ids=["plain", "progressive", "restarts"],
)
def test_only_the_end_marker_may_be_missing(options):
    file = cv2.imencode(".jpg", PIXELS, options)[1].tobytes()
    for missing in (1, 2):
        np.testing.assert_array_equal(decode(file[:-missing]), decode(file))
    for cut in [*(file[:length] for length in range(3, len(file) - 2)), file[:-99] + bytes(999)]:
        with pytest.raises(BadRecord):
            decode(cut)


def test_exif_turns_all_but_datums_as_in_caffe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plain = encoded(PIXELS, "jpg")
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    photo = plain[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + plain[2:]
    stored, upright = decode(plain), np.rot90(decode(plain), -1)

    np.testing.assert_array_equal(read_all(write_dataset("db", [photo], [0]))["image"], [stored])
    assert "EXIF" in capsys.readouterr().err
    run("convert_dataset", "db", "pixels.h5")
    np.testing.assert_array_equal(read_all("pixels.h5")["image"], [stored])

    Path("photo.jpg").write_bytes(photo)
    Path("list").write_text("photo.jpg 0")
    np.testing.assert_array_equal(read_all("db", decoding=Decoding(channels=3))["image"], [upright])
    for source in (Dataset.of_images("list"), write_dataset("a.tar", [photo], [0], "webdataset")):
        np.testing.assert_array_equal(read_all(source)["image"], [upright])
