import gzip
import os
import struct
import subprocess
from pathlib import Path

import cv2
import lmdb
import numpy as np
import pytest

from caffepy.cli.conversion import BACKENDS
from caffepy.data.sources import hdf5
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.formats import WRITERS
from caffepy.files import draft_beside
from caffepy.weights import read_blob
from tests.support.cli import refused, run, spawn
from tests.support.data import encoded, random_images, read_all, write_dataset, write_image_list
from tests.support.paths import BVLC_CAFFE, needs_caffe

IMAGES = random_images(12)
LABELS = np.arange(12) % 3


@pytest.fixture(autouse=True)
def image_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image_list(tmp_path / "images", IMAGES, LABELS)


def convert_imageset(*words):
    return run("convert_imageset", "images/", "images/list.txt", *words)


def caffe_tool(name, *words):
    subprocess.run([BVLC_CAFFE / "bin" / name, *words], check=True, capture_output=True)


def records(path):
    with lmdb.open(path, readonly=True, lock=False) as database, database.begin() as transaction:
        return list(transaction.cursor())


def write_mnist():
    Path("images.idx").write_bytes(struct.pack(">4I", 0x803, 12, 8, 10) + IMAGES[..., 0].tobytes())
    Path("labels.idx").write_bytes(struct.pack(">2I", 0x801, 12) + LABELS.astype("u1").tobytes())


def test_the_flags_offer_every_writer():
    assert set(BACKENDS) == set(WRITERS)


@pytest.mark.parametrize("backend", BACKENDS)
def test_convert_dataset_round_trips_through_every_format(backend):
    if backend == "leveldb":
        pytest.importorskip("plyvel")
    convert_imageset("first")
    run("convert_dataset", "first", "second", "--backend", backend, "--shard-size", 5)
    run("convert_dataset", "second", "third", "--decoded")
    assert Dataset.open("second").sizes.tolist() == [5, 5, 2]
    assert [value for _, value in records("third")] == [value for _, value in records("first")]


@pytest.mark.parametrize("output", ["out.tar", "out.recordio", "out.h5"])
def test_floats_survive_the_formats_that_hold_them(output):
    Path("table").write_text("1.5 2 0.25\n3 4 -7\n")
    run("convert_dataset", "table", output)
    batch = read_all(output)
    assert batch["image"].reshape(2, 2).tolist() == [[1.5, 2], [3, 4]]
    assert batch["label"].tolist() == [0.25, -7]


def test_a_label_is_never_rounded():
    Path("table").write_text("1.5 2 0.25\n")
    assert "table:1: its label 0.25 is not one whole number" in refused("convert_dataset", "table", "db")
    write_dataset("big", IMAGES[:1], [2**24 + 1])
    assert "16777217" in refused("convert_dataset", "big", "big.rec")


def test_files_that_need_no_change_keep_their_bytes():
    write_image_list(Path("photos"), IMAGES, LABELS, "jpg")
    run("convert_imageset", "photos", "photos/list.txt", "out.tar", "--backend", "webdataset")
    assert Dataset.open("out.tar").read(2).content == Path("photos/2.jpg").read_bytes()


def test_shuffling_keeps_images_with_their_labels():
    convert_imageset("db", "--shuffle")
    order = [int(key[9:-4]) for key, _ in records("db")]
    assert sorted(order) == list(range(12)) != order
    batch = read_all("db")
    np.testing.assert_array_equal(batch["image"], IMAGES[order])
    np.testing.assert_array_equal(batch["label"], LABELS[order])


def test_a_folder_for_each_class():
    for name, image in [("zebra/a.PNG", 0), ("猫/deep/b.png", 1), ("ant/c.png", 2), ("ant/._c.png", 3)]:
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_bytes(encoded(IMAGES[image]))
    Path("root/ant/Thumbs.db").touch()
    Path("root/bee").mkdir()
    Path("root/ant/d.heic").touch()
    Path("root/ant/more").symlink_to("../zebra")
    log = run("convert_imageset", "root", "db").stderr
    assert "such as 'bee', get no label" in log
    assert "2 file(s) not named as images, such as ant/d.heic" in log
    batch = read_all("db")
    np.testing.assert_array_equal(batch["image"], IMAGES[[2, 0, 1]])
    assert batch["label"].tolist() == [0, 1, 2]
    assert Path("db.classes.txt").read_text() == "ant\nzebra\n猫\n"


@pytest.mark.parametrize("flags", [[], ["--shard-size", 2], ["--backend", "mxrecord"], ["--backend", "hdf5"]])
def test_a_failed_conversion_leaves_nothing(flags):
    os.remove("images/7.png")
    message = refused("convert_imageset", "images/", "images/list.txt", "db", *flags)
    assert "images/list.txt:8: images/7.png" in message
    assert "--skip-bad" in message
    assert os.listdir() == ["images"]


def test_what_a_killed_conversion_left_is_named():
    left = draft_beside(Path("db"))
    left.mkdir()
    assert f"{left} is from a conversion that was killed" in convert_imageset("db").stderr
    assert "killed" not in convert_imageset("other").stderr


def test_a_compressed_output_is_refused():
    write_dataset("db", IMAGES, LABELS)
    assert "write a .tar" in run("convert_dataset", "db", "out.tar.gz", status=2).stderr


def test_skipped_files_are_counted():
    Path("images/7.png").write_text("not an image")
    assert "Wrote 11 samples to db; 1 bad records skipped" in convert_imageset("db", "--skip-bad").stderr
    np.testing.assert_array_equal(read_all("db")["image"], np.delete(IMAGES, 7, axis=0))


@pytest.mark.parametrize("backend", ["lmdb", "webdataset"])
def test_an_existing_output_is_left_alone(backend):
    convert_imageset("db", "--backend", backend)
    words = ["convert_imageset", "images/", "images/list.txt", "db", "--gray", "--backend", backend]
    assert "db: already exists" in refused(*words)
    np.testing.assert_array_equal(read_all("db")["image"], IMAGES)


def test_bad_flags_are_explained():
    words = ["convert_imageset", "images/", "images/list.txt", "db"]
    assert "make both positive" in refused(*words, "--resize-width", 5)
    assert "cannot be encoded as 'xyz'" in refused(*words, "--encode-type", "xyz")
    cv2.imwrite("images/4.png", IMAGES[4, :5])
    assert "images/4.png: its shape is (5, 10, 3)" in refused(*words, "--check-size")


def test_the_map_grows_while_writing(monkeypatch):
    monkeypatch.setattr("caffepy.data.sources.lmdb._TRANSACTION_BYTES", 1 << 16)
    images = random_images(40, (64, 64, 3))
    np.testing.assert_array_equal(read_all(write_dataset("db", images, range(40)))["image"], images)


def test_mnist_plain_gzipped_and_wrong():
    write_mnist()
    Path("images.gz").write_bytes(gzip.compress(Path("images.idx").read_bytes()))
    run("convert_mnist_data", "images.gz", "labels.idx", "db")
    np.testing.assert_array_equal(read_all("db")["image"], IMAGES[..., :1])
    assert "give the images first" in refused("convert_mnist_data", "labels.idx", "images.idx", "other")
    os.truncate("images.idx", 100)
    assert "images.idx: cut short" in refused("convert_mnist_data", "images.idx", "labels.idx", "other")


def test_cifar():
    images = random_images(6, (32, 32, 3))
    for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        Path(f"{name}.bin").write_bytes(bytes([number]) + images[number].transpose(2, 0, 1).tobytes())
    run("convert_cifar_data", ".", "out", "lmdb")
    np.testing.assert_array_equal(read_all("out/cifar10_train_lmdb")["image"], images[:5])
    assert read_all("out/cifar10_test_lmdb")["label"].tolist() == [5]


def test_the_mean_image():
    convert_imageset("db", "--encoded")
    log = run("compute_image_mean", "db", "mean").stderr
    np.testing.assert_allclose(read_blob("mean")[0], IMAGES.mean(axis=0).transpose(2, 0, 1), rtol=1e-6)
    assert f"mean_value channel [2]: {IMAGES[..., 2].mean():g}" in log


def test_the_mean_does_not_replace_its_source():
    convert_imageset("db.h5", "--backend", "hdf5")
    assert "would replace one of the inputs" in refused("compute_image_mean", "db.h5", "db.h5")
    np.testing.assert_array_equal(read_all("db.h5")["image"], IMAGES)


def test_values_that_a_conversion_loses_get_a_warning():
    assert "bits" not in convert_imageset("plain").stderr
    cv2.imwrite("images/0.png", IMAGES[0].astype(np.uint16) * 200)
    assert "over 8 bits a channel" in convert_imageset("deep").stderr
    assert "bits" not in convert_imageset("kept", "--encoded").stderr
    pytest.importorskip("PIL.Image").fromarray(IMAGES[0]).convert("P").save("images/0.png")
    assert "palette" in convert_imageset("masks", "--gray").stderr


@pytest.mark.slow
def test_under_mpirun_one_rank_converts():
    spawn("convert_imageset", "images/", "images/list.txt", "db", ranks=2)
    np.testing.assert_array_equal(read_all("db")["image"], IMAGES)


@needs_caffe
@pytest.mark.parametrize("flags", [[], ["-encoded"], ["-resize_width=5", "-resize_height=4"]])
def test_databases_equal_caffes(flags):
    convert_imageset("ours", *flags)
    caffe_tool("convert_imageset", *flags, "images/", "images/list.txt", "theirs")
    assert records("ours") == records("theirs")


@needs_caffe
@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_each_reads_the_others_database(backend):
    if backend == "leveldb":
        pytest.importorskip("plyvel")
    write_mnist()
    run("convert_mnist_data", "images.idx", "labels.idx", "ours", "--backend", backend)
    caffe_tool("convert_mnist_data", f"-backend={backend}", "images.idx", "labels.idx", "theirs")
    run("compute_image_mean", "theirs", "our_mean")
    caffe_tool("compute_image_mean", f"-backend={backend}", "ours", "their_mean")
    np.testing.assert_allclose(read_blob("our_mean"), read_blob("their_mean"), rtol=1e-6)


@pytest.mark.parametrize("backend", ["hdf5", "recordio"])
@pytest.mark.parametrize("labels", [[2.0**24 + 1, 3], [[2**40, 1], [2, 3]]])
def test_wide_labels_are_not_narrowed(backend, labels):
    dataset = Dataset.open(write_dataset("out", IMAGES[:2], labels, backend))
    assert [np.asarray(dataset.read(n).label).tolist() for n in range(2)] == labels


def test_hdf5_refuses_values_that_its_first_rows_cannot_hold(monkeypatch):
    monkeypatch.setattr(hdf5, "_PIECE_BYTES", 0)
    write_dataset("a", IMAGES[:1], [0], "hdf5")
    write_dataset("b", IMAGES[:1].astype(np.uint16) + 256, [0], "hdf5")
    assert "began as uint8 and goes on as uint16" in refused("convert_dataset", "a,b", "out.h5")
