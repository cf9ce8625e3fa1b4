"""Image lists with several labels, or with fractions."""

from pathlib import Path

import numpy as np
import pytest

from caffepy.data.samples import Damage
from caffepy.data.sources.base import Choices
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.photos import open_photos
from caffepy.errors import UserError
from tests.support.cli import refused, run
from tests.support.data import DataNet, random_images, read_all, write_image_list

ENTRIES = [("a.jpg", [1.5, 0, -2]), ("set 2.png/b 3, left 4.JPG", [7, 0.25, 1])]
AGES = [*range(20, 40), *np.arange(10) + 0.5]  # The first samples do not show that there are fractions.


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def entries(text, damage=None):
    Path("list").write_text(text)
    (shard,) = Dataset.of_images("list", damage=damage).shards
    return [(shard.key(index), np.asarray(shard.label(index)).tolist()) for index in range(len(shard))]


def write_list(labels):
    rows = [" ".join(map(str, np.ravel(row))) for row in labels]
    return write_image_list(Path("images"), random_images(len(labels)), rows)


def image_data(labels, fields=""):
    return f"""layer {{ name: "in" type: "ImageData" top: "data" top: "label" image_data_param {{
                 source: "{write_list(labels)}" root_folder: "images"
                 batch_size: {len(labels)} {fields} }} }}"""


@pytest.mark.parametrize(
    ("top", "line", "point"),
    [
        ("", "{} {} {} {}\n", "."),
        ("2\n" + "Arched_Eyebrows " * 40 + "\n", "{}  {:5} {:5} {:5}\r\n", "."),
        ("image\tx\ty\tz\n", "{}\t{}\t{}\t{}\t\n", "."),
        ("", "{} {},{},{}\n", "."),
        ("", "{}, {:e}, {:+}, {}\n", "."),
        ("", '"{}","{}","{}","{}"\n', ","),
        ("sep=;\n", "{};{};{};{};;\n", ","),
    ],
)
def test_lists_read_as_the_clean_one(top, line, point):
    def spelled(labels):
        return labels if point == "." else [str(label).replace(".", point) for label in labels]

    assert entries(top + "".join(line.format(path, *spelled(labels)) for path, labels in ENTRIES)) == ENTRIES


def test_only_quotes_or_a_suffix_end_a_path_that_holds_numbers():
    assert entries("scans/no 12 3\n") == [("scans/no 12", 3)]
    assert entries('"scans/no 12" 3 4\n') == [("scans/no 12", [3, 4])]
    Path("list").write_text("scans/no 12 3\n")
    with pytest.raises(UserError, match=r"scans/no 12: it cannot be read.*put the path in quotes"):
        read_all(Dataset.of_images("list"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (" 1 2", "it has 2 label.*other lines have 3"),
        (" 1 nan 2", "'1 nan' holds what is not a number"),
        (',"1,234",2,3', "may mark thousands"),
        (",1,,2,3", "its label 2 is ''"),
        (",,1,2,3", "first label is missing"),
        ("\t1\t\t2\t3", "its label 2 is ''"),
        (" 1 2 1e999", "its label 3 is '1e999'"),
        (" 1,5 2,5 3,5", "may be a decimal point"),
        (" 1 2 3e10", "does not fit 32 bits"),
        (" 16777217 2 3", "would be rounded"),
    ],
)
def test_a_bad_line_is_named_or_skipped(labels, message):
    text = f"b.jpg{labels}\n" + "a.jpg 0.5 1 2\n" * 2
    with pytest.raises(UserError, match=f"^list:1: .*{message}"):
        entries(text)
    assert entries(text, Damage(skip=True)) == [("a.jpg", [0.5, 1, 2])] * 2


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [(AGES, "f4"), ([23.5, 40], "f4"), ([[2**24 + 1, -1], [0, 1]], "i4"), ([[3, 0.1], [4, -7]], "f4")],
)
@pytest.mark.parametrize("fields", ["", "cache { name: 'labels' }"])
def test_the_top_holds_the_labels(labels, dtype, fields):
    text = image_data(labels, fields)
    for _ in range(2):  # The second finds a full cache.
        top = DataNet(text, "TEST").take(1)["label"]
        np.testing.assert_array_equal(top, np.array(labels, dtype), strict=True)


def test_label_offset_moves_a_lists_labels():
    text = image_data([0, -1, 2], f"label_offset: {2**24 + 1}")
    assert DataNet(text).take(1)["label"].tolist() == [2**24 + 1, -1, 2**24 + 3]


@pytest.mark.parametrize("labels", [AGES, [[2**24 + 1, 0], [1, -1]], [[1, 2], [0.25, 3]]])
def test_converting_keeps_the_labels_or_names_a_format_that_can(labels):
    listing = write_list(labels)
    for backend in ("hdf5", "recordio", *["webdataset"] * (labels is AGES)):
        run("convert_imageset", "images", listing, backend, "--backend", backend)
        assert read_all(backend)["label"].tolist() == labels
    for backend in ("lmdb", *["webdataset", "mxrecord"] * (labels is not AGES)):
        message = refused("convert_imageset", "images", listing, "out", "--backend", backend)
        assert "--backend hdf5" in message and not Path("out").exists()


@pytest.mark.parametrize("labels", [[[1, 2]], [0.5]])
def test_photos_to_identify_take_only_class_ids(labels):
    with pytest.raises(UserError, match=r"list\.txt:1: .*one whole number as its class"):
        len(open_photos(write_list(labels), "", Choices()).dataset)
