"""Inputs that change under a run, and sources of more files than may be open."""

import gc
import gzip
import os
import shutil
from contextlib import closing
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest

from caffepy.data.convert import Destination, Recoding, convert
from caffepy.data.images import Decoding
from caffepy.data.outputs.soft_targets import DATASET, Provenance, TargetFile
from caffepy.data.samples import Damage, Sample
from caffepy.data.sources.changes import Watch
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.datum import serialize_datum
from caffepy.data.store import kept
from caffepy.errors import UserError
from caffepy.schema import pb
from caffepy.weights import Payload, read_weights, write_caffemodel
from tests.support.data import (
    DataNet,
    encoded,
    open_feed,
    random_images,
    read_all,
    take,
    write_dataset,
    write_image_list,
)

IMAGES = random_images(8, (20, 20, 3))
LABELS = np.arange(8)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def layer(kind, source, fields="", transform=""):
    param = {"Data": "data", "ImageData": "image_data", "HDF5Data": "hdf5_data", "WindowData": "window_data"}
    return f"""layer {{ name: "in" type: "{kind}" top: "data" top: "label" {transform}
                       {param[kind]}_param {{ source: "{source}" batch_size: 8 {fields} }} }}"""


def write_hdf5(path, rows=slice(None), **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=IMAGES[rows].transpose(0, 3, 1, 2), **options)
        file.create_dataset("label", data=LABELS[rows], **options)
    return path


def net_reading(kind, fields):
    """Writes the files of a source, and gives a net that reads them."""
    match kind:
        case "text":
            Path("db").write_text("1.5 2 3\n" * 8)
        case "gzip":
            plain = Path(write_dataset("plain", IMAGES, LABELS, "webdataset"))
            Path("db").write_bytes(gzip.compress(plain.read_bytes()))
        case "chunked":
            write_hdf5("db", compression="gzip")
        case "HDF5Data":
            Path("list").write_text(write_hdf5("db", compression="gzip"))
            return layer(kind, "list")
        case "ImageData":
            return layer(kind, write_image_list(Path("db"), IMAGES, LABELS), f'root_folder: "db" {fields}')
        case "WindowData":
            Path("db").write_bytes(encoded(IMAGES[0]))
            Path("list").write_text("# 0\ndb\n3 20 20\n2\n1 1 0 0 9 9\n0 0 5 5 19 19\n")
            return layer(kind, "list", transform="transform_param { crop_size: 4 }")
        case _:
            if kind == "leveldb":
                pytest.importorskip("plyvel")
            write_dataset("db", IMAGES if kind == "hdf5" else map(encoded, IMAGES), LABELS, kind)
    return layer("Data", "db", fields)


CHANGES = {
    "cut": lambda path: os.truncate(path, os.path.getsize(path) // 3),
    "overwritten": lambda path: Path(path).write_bytes(bytes(os.path.getsize(path))),
    "removed": os.remove,
}
WATCHED = [
    *[(kind, "db") for kind in ("webdataset", "gzip", "recordio", "mxrecord", "hdf5", "chunked", "text")],
    ("lmdb", "db/data.mdb"),
    ("leveldb", "db/CURRENT"),
    ("mxrecord", "db.idx"),
    ("ImageData", "db/list.txt"),
    ("ImageData", "db/3.png"),
    *[(kind, path) for kind in ("HDF5Data", "WindowData") for path in ("db", "list")],
]


@pytest.mark.parametrize(
    ("change", "fields"), [("cut", "skip_bad: true"), ("overwritten", ""), ("removed", "cache {}")]
)
@pytest.mark.parametrize(("kind", "path"), WATCHED)
def test_a_change_under_a_net_is_one_error_that_names_the_file(kind, path, change, fields, capsys):
    text = net_reading(kind, fields)
    os.utime(path, (0, 0))  # The file system's clock is coarse.
    net = DataNet(text)
    with closing(net.graph):
        net.layer.feed(net.runtime)
        CHANGES[change](path)
        name = "db" if kind.endswith("db") else path
        with pytest.raises(UserError, match=rf"layer 'in': \S*{name}: it (changed|vanished) while in use"):
            for _ in range(6):  # Batches that were read before the change are good.
                net.layer.feed(net.runtime)
    assert "Skipping" not in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "path"), WATCHED)
def test_a_touch_or_an_identical_copy_is_no_change(kind, path):
    text = net_reading(kind, "cache {}" if kind == "ImageData" else "")
    net = DataNet(text)
    with closing(net.graph):
        net.layer.feed(net.runtime)
        os.utime(path, (5, 5))
        for _ in range(6):
            net.layer.feed(net.runtime)
        os.replace(shutil.copyfile(path, "copy"), path)
        delivered = net.take(6)["data"]
    expected = DataNet(text).take(13)["data"]
    np.testing.assert_array_equal(delivered, expected[-len(delivered) :])


def test_a_large_file_is_compared_in_places_and_says_so(capsys):
    Path("db").write_bytes(bytes(5 << 20))
    watch = Watch("db")
    os.utime("db", (5, 5))
    watch.check()
    watch.check()
    assert capsys.readouterr().err.count("db: it has a new time") == 1
    Path("db").write_bytes(bytes((5 << 20) - 1) + b"1")
    with pytest.raises(UserError, match="db: it changed while in use"):
        watch.check()


def test_an_lmdb_that_is_being_written_even_if_its_time_stays():
    dataset = Dataset.open(write_dataset("db", IMAGES, LABELS))
    before = os.stat("db/data.mdb")
    with lmdb.open("db", map_size=1 << 20, writemap=True) as database:
        os.utime("db/data.mdb", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert len(dataset) == 8
        with database.begin(write=True) as transaction:
            transaction.put(b"00000002", serialize_datum(Sample(IMAGES[0], 0)))
        os.utime("db/data.mdb", ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(UserError, match="db: it changed while in use"):
            read_all(dataset)


def test_a_link_or_a_new_mode_or_another_working_folder_is_no_change():
    feed = open_feed(write_dataset("db", IMAGES, LABELS, "hdf5"), 8)
    assert feed.length == 8
    os.link("db", "backup")
    os.chmod("db", 0o400)
    os.chdir("..")
    np.testing.assert_array_equal(take(feed, 1)["image"], IMAGES)


def test_soft_targets_that_change():
    with h5py.File("targets.h5", "w") as file:
        file[DATASET] = np.eye(8)
        file.attrs.update(Provenance("db", 8, 0, 8, 0).attributes())
    targets = TargetFile("targets.h5")
    assert targets.read(np.array([5, 2, 5])).argmax(axis=1).tolist() == [5, 2, 5]
    CHANGES["cut"]("targets.h5")
    with pytest.raises(UserError, match=r"targets\.h5: it changed while in use"):
        targets.read(np.array([7]))


def test_a_conversion_whose_source_changes_writes_nothing():
    class Interfering(Recoding):
        def __call__(self, content, lossless):
            with open("db", "ab") as file:
                file.write(b"more")
            return super().__call__(content, lossless)

    dataset = Dataset.open(write_dataset("db", IMAGES, LABELS, "recordio"), damage=Damage(skip=True))
    with pytest.raises(UserError, match="db: it changed while in use"):
        convert(dataset, Destination("copy"), Interfering(Decoding()))
    assert os.listdir() == ["db"]


def test_a_virtual_dataset_needs_its_sources():
    with h5py.File("all.h5", "w") as file, h5py.File(write_hdf5("part.h5")) as part:
        for name, dataset in part.items():
            layout = h5py.VirtualLayout(dataset.shape, dataset.dtype)
            layout[:] = h5py.VirtualSource(dataset)
            file.create_virtual_dataset(name, layout)
    np.testing.assert_array_equal(read_all("all.h5")["image"], IMAGES)
    os.remove("part.h5")
    with pytest.raises(UserError, match=r"all\.h5: .* needs part\.h5"):
        read_all("all.h5")


def open_files():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("kind", ["lmdb", "webdataset", "recordio", "mxrecord", "hdf5", "HDF5Data"])
def test_open_files_do_not_grow_with_the_shards(kind, monkeypatch):
    monkeypatch.setattr("caffepy.data.sources.open_files.MAX_OPEN_FILES", 3)
    monkeypatch.setattr(kept, "_SMALL", 0)  # Every index is mapped.
    contents = map(encoded, IMAGES) if kind == "mxrecord" else IMAGES
    write_dataset("db", contents, LABELS, kind.replace("HDF5Data", "hdf5"), shard_size=1)
    net = DataNet(layer("HDF5Data" if kind == "HDF5Data" else "Data", "db"))
    before = open_files()
    blobs = net.take(2)
    assert open_files() <= before + 3
    np.testing.assert_array_equal(blobs["data"], np.tile(IMAGES.transpose(0, 3, 1, 2), (2, 1, 1, 1)))


@pytest.mark.parametrize("as_hdf5", [False, True])
def test_weights_that_are_cut_after_they_were_opened(as_hdf5):
    write_caffemodel(
        "net.caffemodel", pb.NetParameter(), {"fc": [Payload.of(np.ones(50_000, np.float32))]}, as_hdf5
    )
    (blob,) = read_weights("net.caffemodel")["fc"]
    assert blob.read().sum() == 50_000
    CHANGES["cut"]("net.caffemodel")
    with pytest.raises(UserError, match=r"net\.caffemodel: it changed while in use"):
        blob.read()


def test_a_store_that_cannot_be_written_is_one_warning(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(kept, "_SMALL", 0)
    write_dataset("db", IMAGES, LABELS, shard_size=2)
    (tmp_path / "file").touch()
    monkeypatch.setenv("CAFFEPY_STORE", str(tmp_path / "file/store"))
    monkeypatch.setattr("caffepy.data.sources.dataset._INDEXING_THREADS", 1)
    np.testing.assert_array_equal(read_all("db")["image"], IMAGES)
    assert capsys.readouterr().err.count("Indexes cannot be kept") == 1
