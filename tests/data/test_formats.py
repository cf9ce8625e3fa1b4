import gzip
import os
import struct
import tarfile
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest

from caffepy.cli.conversion import BACKENDS
from caffepy.data.cache.sample_cache import CacheSettings
from caffepy.data.images import Decoding
from caffepy.data.loaders.cropping import Cropping
from caffepy.data.order.sampling import Sampling
from caffepy.data.samples import Damage, Sample
from caffepy.data.sources import mxrecord, recordio
from caffepy.data.sources.base import Choices
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.datum import serialize_datum
from caffepy.data.sources.lmdb import LmdbShard
from caffepy.data.sources.paths import expand
from caffepy.data.store import kept as store
from caffepy.errors import UserError
from tests.support.cli import run
from tests.support.data import (
    encoded,
    open_feed,
    random_images,
    read_all,
    snappy_recordio,
    take,
    write_dataset,
    write_image_list,
    write_tar,
)
from tests.support.paths import SHARED, needs_shared

IMAGES = random_images(20)
LABELS = np.arange(20) % 7
PNG = encoded(IMAGES[0])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("flags", [[], ["--encoded", "--shard-size", 6]])
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_format_gives_the_same_batches_with_and_without_the_cache(backend, flags):
    if backend == "leveldb":
        pytest.importorskip("plyvel")
    listing = write_image_list(Path("images"), IMAGES, LABELS, "jpg")
    run("convert_imageset", "images", listing, "out", "--backend", backend, *flags)
    options = {
        "sampling": Sampling(shuffle=True),
        "decoding": Decoding(size=(9, 9)),
        "cropping": Cropping(7, True, True),
    }
    expected = take(open_feed(Dataset.of_images(listing, "images"), 8, **options), 5)
    for cache in (None, CacheSettings("same"), CacheSettings("same")):
        feed = open_feed("out", 8, cache=cache, **options)
        for name, values in take(feed, 5).items():
            np.testing.assert_array_equal(values, expected[name], strict=True)
    assert feed.loader.cache.misses == 0


def test_ways_to_name_shards():
    beside = ["s/a-09.parquet", "s/a-09.rec~", "s/README", "s/Thumbs.db", "s/classes.txt", "s/_SUCCESS"]
    beside.append("s/~$labels.xlsx")
    for name in ["s/a-10.rec", "s/a-09.rec", "s/a-09.idx", "s/a-08.rec", "s/.hidden", "odd {1,2}*", *beside]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    shards = ["s/a-08.rec", "s/a-09.rec", "s/a-10.rec"]
    for source in ["s", "s/a-*", "s/a-{08..10}.rec", "s/a-{08,09}.rec, s/a-10.rec", "::".join(shards)]:
        assert expand(source) == shards
    assert expand("odd {1,2}*") == ["odd {1,2}*"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "the source is empty"),
        ("absent", "absent: no such file"),
        ("data\0901/*", "write / between folders"),
        ("absent*", "nothing matches"),
        ("a{1..2", "braces do not match"),
        ("a{0..999999999999}", "past the limit of 100,000 shards"),
        ("image.png", "not a dataset in a known format"),
        ("empty", "it holds no samples"),
    ],
)
def test_bad_sources(source, message):
    Path("image.png").write_bytes(PNG)
    Path("empty").touch()
    with pytest.raises(UserError, match=message):
        read_all(source)


def test_a_wrong_backend_is_named():
    with pytest.raises(UserError, match="db: this is LMDB, not LEVELDB"):
        len(Dataset.open(write_dataset("db", IMAGES, LABELS), "leveldb"))


def test_an_index_is_kept_until_its_file_changes(monkeypatch):
    monkeypatch.setattr(store, "_SMALL", 0)
    scans, scan = [], LmdbShard.scan
    monkeypatch.setattr(LmdbShard, "scan", lambda *arguments: scans.append(1) or scan(*arguments))
    write_dataset("db", IMAGES, LABELS)
    assert (len(Dataset.open("db")), len(Dataset.open("db")), len(scans)) == (20, 20, 1)
    os.replace(write_dataset("new", IMAGES[:3], LABELS[:3]) + "/data.mdb", "db/data.mdb")
    assert (len(Dataset.open("db")), len(scans)) == (3, 2)
    (index,) = store.store_folder().rglob("rows.npy")
    os.truncate(index, 10)
    np.testing.assert_array_equal(read_all("db")["image"], IMAGES[:3])
    assert os.listdir("db") == ["data.mdb"]


@pytest.mark.parametrize("engine", [{}, {"lib_version": 1}], ids=["0.9", "1.0"])
def test_lmdb_reading_agrees_with_the_library(engine):
    if engine and int(lmdb.__version__.split(".")[0]) < 3:
        pytest.skip("needs the LMDB 1.0 engine")
    rng = np.random.default_rng(0)
    with lmdb.open("db", map_size=1 << 28, sync=False, **engine) as database:
        for _ in range(5):  # Overwriting and deleting scatter the pages.
            with database.begin(write=True) as transaction:
                for number in rng.integers(0, 2000, 600).tolist():
                    key = b"%d" % number + b"k" * (number % 200)
                    transaction.put(
                        key, serialize_datum(Sample(rng.bytes(rng.choice([1, 90, 2100, 9000])), number))
                    )
                    transaction.delete(b"%d" % (200 * (number % 10)))
        with database.begin() as transaction:
            expected = list(transaction.cursor())
        assert database.stat()["depth"] > 2
        shard = Dataset.open("db").shards[0]
        assert [
            (shard.key(n).encode(), serialize_datum(shard.read(n))) for n in range(len(shard))
        ] == expected


def test_float_datums():
    values = np.random.default_rng(0).normal(size=(3, 2, 4, 5)).astype(np.float32)
    np.testing.assert_array_equal(
        read_all(write_dataset("db", values, [0, 1, 2]))["image"], values, strict=True
    )


@pytest.mark.parametrize("backend", ["lmdb", "webdataset", "recordio", "mxrecord"])
def test_a_cut_file_is_named_with_the_offset(backend):
    write_dataset("cut", [encoded(image) for image in random_images(20, (40, 40, 3))], LABELS, backend)
    path = "cut/data.mdb" if backend == "lmdb" else "cut"
    os.truncate(path, os.path.getsize(path) * 2 // 3)
    with pytest.raises(UserError, match=r"^cut, .*byte \d+: the file is cut short"):
        read_all("cut")


def test_huge_images_are_refused_by_their_header():
    huge_png = PNG[:16] + struct.pack(">II", 60000, 60000) + PNG[24:]
    jpeg = encoded(IMAGES[0], "jpg")
    frame = jpeg.index(b"\xff\xc0")
    huge_jpeg = jpeg[: frame + 5] + struct.pack(">HH", 60000, 60000) + jpeg[frame + 9 :]
    for number, file in enumerate([huge_png, huge_jpeg]):
        with pytest.raises(UserError, match="60000x60000 pixels, past the limit"):
            read_all(write_dataset(f"db{number}", [file], [0]))


def test_huge_records_are_refused_unread():
    Path("list").write_text("huge.jpg 0\n")
    with open("huge.jpg", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(UserError, match="past the limit of 256 MiB"):
        read_all(Dataset.of_images("list"))


@needs_shared
@pytest.mark.parametrize("name", ["flat", "with_header"])
@pytest.mark.parametrize("suffixes", [[".rec", ".idx"], [".rec"]])
def test_files_that_mxnet_wrote(name, suffixes):
    for suffix in suffixes:
        Path(f"train{suffix}").symlink_to(SHARED / "samples" / f"{name}{suffix}")
    _, labels, sums = np.loadtxt(SHARED / "samples/expected.tsv", int, skiprows=1).T
    batch = read_all(".")
    np.testing.assert_array_equal(batch["label"], labels)
    np.testing.assert_array_equal(batch["image"].sum(axis=(1, 2, 3)), sums)


def test_mxnet_records_are_cut_at_the_magic():
    contents = [b"abcde", b"WXYZ" + 2 * mxrecord.MAGIC + b"q" + mxrecord.MAGIC, b"WXYZ" + mxrecord.MAGIC]
    dataset = Dataset.open(write_dataset("a.rec", contents, [7, 3, 1], "mxrecord"))
    assert [dataset.read(n) for n in range(3)] == list(zip(contents, [7, 3, 1], strict=True))
    assert (
        Path("a.rec").read_bytes()[:40]
        == bytes.fromhex("0a23d7ce 1d000000 00000000 0000e040") + bytes(16) + b"abcde\0\0\0"
    )
    observed = (
        "0a23d7ce 24000020 02000000 00000000 02"
        + "00" * 15
        + "00004040 00000000 5758595a 0a23d7ce 01000060 71000000"
    )
    Path("b.rec").write_bytes(bytes.fromhex(observed))
    assert Dataset.open("b.rec").read(0) == (b"WXYZ" + mxrecord.MAGIC + b"q", 3)


def test_the_published_snappy_vector():
    body = bytes.fromhex("736e6170707900 01 0010 16b8dd69 232848656c6c6f20776f726c645e0600")
    assert recordio._unpack(body, 1)[0] == b"Hello" + b" world" * 5


def test_snappy_recordio_with_batches_in_its_records():
    values = np.arange(48, dtype="<f4").reshape(2, 2, 3, 4)
    data = struct.pack("<IQII", 0, 0, 0, 10) + bytes.fromhex("0805 1002 1002 1003 1004") + values.tobytes()
    labels = bytes.fromhex(
        "00000000 0000000000000000 00000000 06000000 080310021001 0500000000000000 0900000000000000"
    )
    chunk = snappy_recordio([struct.pack("<I", 2) + data + labels, b""])
    Path("a").write_bytes(3 * chunk)
    batch = read_all("a")
    np.testing.assert_array_equal(batch["image"], np.tile(values.transpose(0, 2, 3, 1), (3, 1, 1, 1)))
    assert batch["label"].tolist() == [5, 9] * 3

    Path("b").write_bytes(chunk + chunk[:-1] + b"!" + chunk)
    with pytest.raises(UserError, match=f"b, chunk at byte {len(chunk)}: its checksum is wrong"):
        read_all("b")
    assert len(Dataset.open("b", damage=Damage(skip=True))) == 4


def test_the_webdataset_package_and_we_read_each_others_shards():
    webdataset = pytest.importorskip("webdataset")
    write_dataset("ours", map(encoded, IMAGES), LABELS, "webdataset", shard_size=8)
    samples = list(webdataset.WebDataset("ours/ours-{000000..000002}.tar", shardshuffle=False).decode("rgb8"))
    np.testing.assert_array_equal([sample["png"][..., ::-1] for sample in samples], IMAGES)
    assert [sample["cls"] for sample in samples] == LABELS.tolist()

    with webdataset.TarWriter("theirs.tar") as writer:
        for number, image in enumerate(IMAGES):
            writer.write({"__key__": f"a/{number}", "png": image[..., ::-1], "cls": int(LABELS[number])})
    batch = read_all("theirs.tar")
    np.testing.assert_array_equal(batch["image"], IMAGES)
    np.testing.assert_array_equal(batch["label"], LABELS)


@needs_shared
def test_the_webdataset_projects_own_sample():
    path = SHARED / "samples/webdataset_sample.tgz"
    with tarfile.open(path) as tar:
        labels = [int(tar.extractfile(member).read()) for member in tar if member.name.endswith(".cls")]
    assert read_all(path)["label"].tolist() == labels


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_label_saved_on_windows(encoding):
    members = [("a.png", PNG), ("a.cls", "3\r\n".encode(encoding))]
    assert read_all(write_tar("a", members))["label"].tolist() == [3]


def test_a_tar_beside_its_packed_self_gets_a_warning(capsys):
    for name, mode in [("a.tar", "w"), ("a.tar.gz", "w:gz")]:
        write_tar(name, [("a.png", PNG), ("a.cls", b"3")], mode)
    assert len(Dataset.open("a.tar*")) == 2
    assert "a.tar.gz is read beside its unpacked copy" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tar_dialects_and_the_key_rule(mode, dialect):
    deep = "v1.0/" + "d" * 90 + "/" + "é" * 20
    members = [("README", b""), ("__meta__/a.b", b""), (".hidden", b""), (f"{deep}/._x.png", b"")]
    members += [
        (name, b"x") for name in ("a/.DS_Store", "Thumbs.db", "README.md", ".ipynb_checkpoints/a.png")
    ]
    for label, key in enumerate([f"{deep}/x", f"{deep}/y", f"{deep}/x"]):
        members += [(f"{key}.cls", b"%d\n" % label), (f"{key}.seg.png", b""), (f"{key}.PNG", PNG)]
    assert read_all(write_tar("a", members, mode, format=dialect))["label"].tolist() == [0, 1, 2]


def test_chosen_fields():
    members = [("a.png", b""), ("a.small.png.gz", gzip.compress(PNG)), ("a.json", b'{"who": {"id": 41}}')]
    batch = read_all(Dataset.open(write_tar("a.tar", members), choices=Choices("small.png", "json:who.id")))
    np.testing.assert_array_equal(batch["image"], IMAGES[:1])
    assert batch["label"].tolist() == [41]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            ["a.png", "b.png", "a.cls", "b.cls"],
            r"key 'a' at byte 512: it has no label .*\(png\).*must be adjacent",
        ),
        (["22.05.png", "22.05.cls"], r"key '22'.*\(05.png, 05.cls\).*first dot"),
        (["a.png", "a.txt"], "Choose one with label_field"),
        (["a.png", "a.PNG", "a.cls"], "a field comes twice"),
    ],
)
def test_incomplete_samples_are_explained(names, message):
    with pytest.raises(UserError, match=f"a.tar, .*{message}"):
        read_all(write_tar("a.tar", [(name, PNG if "png" in name else b"1") for name in names]))


def test_a_tar_cut_between_samples_is_noticed():
    write_tar("a.tar", [("a.png", PNG), ("a.cls", b"1"), ("b.png", PNG), ("b.cls", b"2")])
    os.truncate("a.tar", 2048)
    with pytest.raises(UserError, match="byte 2048: the file is cut short"):
        read_all("a.tar")
    assert read_all(Dataset.open("a.tar", damage=Damage(skip=True)))["label"].tolist() == [1]


def test_a_cut_compressed_tar_is_refused():
    write_tar("a.tgz", [("a.png", PNG), ("a.cls", b"1")], "w:gz")
    os.truncate("a.tgz", 200)
    with pytest.raises(UserError, match=r"a\.tgz: damaged"):
        read_all("a.tgz")


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_hdf5_with_several_labels(options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=IMAGES.transpose(0, 3, 1, 2).astype(">f8"), **options)
        file.create_dataset("y", data=np.outer(LABELS, [0.5, 2]), **options)
    batch = read_all(Dataset.open("a.h5", choices=Choices("x", "y")))
    np.testing.assert_array_equal(batch["image"], IMAGES)
    np.testing.assert_array_equal(batch["label"], np.outer(LABELS, [0.5, 2]))
    with pytest.raises(UserError, match="no dataset 'data', but x, y"):
        read_all("a.h5")


def test_hdf5_from_matlab_that_a_script_has_open():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["data"], file["label"] = IMAGES.transpose(0, 3, 1, 2), LABELS
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    with h5py.File("a.mat"):
        np.testing.assert_array_equal(read_all("a.mat")["image"], IMAGES)


def link(name, kind, target):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_links_in_a_tar_are_followed(dialect):
    long = "d" * 120
    write_tar("a.tar", [(f"./{long}/1.png", PNG), (f"./{long}/1.cls", b"7")], format=dialect)
    with tarfile.open("a.tar", "a", format=dialect) as tar:
        for field in ("png", "cls"):
            tar.addfile(link(f"e/2.{field}", tarfile.SYMTYPE, f"../3.{field}"))
        for field in ("png", "cls"):
            tar.addfile(link(f"3.{field}", tarfile.LNKTYPE, f"{long}/1.{field}"))
    batch = read_all("a.tar")
    assert batch["label"].tolist() == [7] * 3
    np.testing.assert_array_equal(batch["image"], IMAGES[[0] * 3])

    with tarfile.open("a.tar", "a", format=dialect) as tar:
        tar.addfile(link("4.png", tarfile.SYMTYPE, "/photos/4.png"))
        tar.addfile(link("4.cls", tarfile.SYMTYPE, "4.cls"))
    with pytest.raises(UserError, match=r"key '4'.*a link out of the tar"):
        read_all("a.tar")


@pytest.mark.parametrize(
    ("fields", "label", "warning"),
    [
        ({"id": b"500", "json": b'{"label": 1}'}, 1, None),
        ({"id": b"500", "json": b'{"kind": 1}'}, 500, "taken from .id; confirm or choose with label_field"),
        ({"cls": b"1", "webp": b""}, 1, "taken from .png and not .webp; choose with image_field"),
    ],
)
def test_fields_that_compete(fields, label, warning, capsys, monkeypatch):
    monkeypatch.setattr(store, "_SMALL", 0)
    write_tar("a.tar", [("a.png", PNG), *((f"a.{field}", content) for field, content in fields.items())])
    for _ in ("indexing", "with the kept index"):
        assert read_all("a.tar")["label"].tolist() == [label]
        log = capsys.readouterr().err
        assert warning in log if warning else not log
