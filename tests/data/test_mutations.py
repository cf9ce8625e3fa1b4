"""Whatever happens to a file, reading it gives samples or a message that names it."""

import os
import random
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from caffepy.data.loaders.sample_loader import SampleLoader
from caffepy.data.samples import Damage
from caffepy.data.sources.dataset import Dataset
from caffepy.errors import UserError
from tests.support.data import (
    encoded,
    random_images,
    snappy_recordio,
    write_dataset,
    write_image_list,
    write_tar,
)

IMAGES = random_images(5, (3, 3, 3))
FILES = [encoded(image) for image in IMAGES]
MUTATIONS = int(os.environ.get("CAFFEPY_MUTATIONS", 120))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mutated(data, rng):
    """Padding is mostly zeros, so changes aim near the other bytes."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        at = max(0, rng.choice(np.flatnonzero(data).tolist() or [0]) + rng.randrange(-3, 4))
        size = rng.choice([1, 1, 2, 4, 8])
        match rng.randrange(7):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + size]
            case 2:
                data[at:at] = rng.randbytes(size)
            case 3:
                data[at : at + size] = rng.choice([b"\0", b"\xff", b"\x7f", b"9"]) * size
            case _:
                data[at : at + size] = rng.randbytes(size)
    return bytes(data)


def load(dataset):
    loader = SampleLoader(dataset)
    rows = {name: np.zeros((len(dataset), *shape), dtype) for name, (shape, dtype) in loader.fields.items()}
    loader.fill({**rows, "index": np.arange(len(dataset))}, np.zeros(len(dataset), np.uint64))
    return rows["image"]


def survives(path, open_dataset, repair=lambda data: data):
    """Gives what each mutation that was accepted reads as."""
    original, rng, accepted, refusals = Path(path).read_bytes(), random.Random(0), [], 0
    assert len(load(open_dataset(Damage()))) == 5
    for number in range(MUTATIONS):
        Path(path).write_bytes(repair(mutated(original, rng)))
        try:
            accepted.append(load(open_dataset(Damage(skip=number % 3 == 0))))
        except UserError as error:
            assert str(error).startswith("sample"), error
            refusals += 1
    assert refusals > MUTATIONS // 5
    return accepted


def open_sample(damage):
    return Dataset.open("sample", damage=damage)


@pytest.mark.parametrize(
    ("backend", "path"),
    [
        ("lmdb", "sample/data.mdb"),
        ("webdataset", "sample"),
        ("mxrecord", "sample"),
        ("mxrecord", "sample.idx"),
    ],
)
def test_containers(backend, path):
    write_dataset("sample", FILES, range(5), backend)
    survives(path, open_sample)


def test_mxrecord_without_its_index():
    write_dataset("sample", FILES, range(5), "mxrecord")
    os.remove("sample.idx")
    survives("sample", open_sample)


def test_recordio_never_delivers_changed_pixels():
    write_dataset("sample", IMAGES, range(5), "recordio")
    for images in survives("sample", open_sample):
        np.testing.assert_array_equal(images, IMAGES)


def with_checksum(chunk):
    body = chunk[20:]
    return (
        chunk[:8] + struct.pack("<I", zlib.crc32(body)) + chunk[12:16] + struct.pack("<I", len(body)) + body
    )


@pytest.mark.parametrize("snappy", [False, True])
def test_recordio_behind_a_correct_checksum(snappy):
    body = Path(write_dataset("sample", IMAGES, range(5), "recordio")).read_bytes()[20:]
    if snappy:
        size = len(body) // 5
        Path("sample").write_bytes(
            snappy_recordio([body[at + 4 : at + size] for at in range(0, len(body), size)])
        )
    survives("sample", open_sample, with_checksum)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tars_with_long_names_and_json(mode):
    fields = [("png", FILES[0]), ("json", b'{"label": 3, "other": [1.5]}')]
    write_tar(
        "sample", [(f"{'é' * 60}{n}.{field}", content) for n in range(5) for field, content in fields], mode
    )
    survives("sample", open_sample)


def test_image_lists():
    os.rename(write_image_list(Path("images"), IMAGES, range(5)), "sample")
    survives("sample", lambda damage: Dataset.of_images("sample", "images", damage))


def test_tables():
    Path("sample").write_text("a,b,c\n" + "1.5,-2e3,7\n" * 5)
    survives("sample", open_sample)
