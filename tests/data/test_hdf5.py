import gc
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from caffepy import comm
from caffepy.data.outputs import row_file as row_file_module
from caffepy.data.outputs.row_file import row_file
from caffepy.data.samples import Field
from caffepy.errors import UserError
from caffepy.graph import trace_fill
from caffepy.net.saving import save_weights
from tests.support.cli import refused, run, spawn
from tests.support.data import DataNet, encoded, random_images, read_all, write_dataset
from tests.support.mpi import needs_mpi, run_ranks
from tests.support.traces import trace_forward

IMAGES = random_images(23, (4, 5, 3))
BLOBS = IMAGES.transpose(0, 3, 1, 2)
LABELS = np.arange(23) % 5

DATA = """layer { name: "in" type: "Data" top: "data" top: "label" transform_param { scale: 0.5 }
                  data_param { source: "db" batch_size: 4 shuffle: true skip_bad: true } }"""
OUTPUT = """layer { name: "out" type: "HDF5Output" bottom: "data" bottom: "label"
                    hdf5_output_param { file_name: "out.h5" } }"""
FC = """layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                inner_product_param { num_output: 2 weight_filler { value: 1 } } }"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("db", IMAGES, LABELS)
    for name, rows, options in [("a.h5", slice(10), {}), ("b c.h5", slice(10, 23), {"compression": "gzip"})]:
        with h5py.File(name, "w") as file:
            file.create_dataset("data", data=BLOBS[rows], **options)
            file.create_dataset("index", data=LABELS[rows] + 2**24, **options)
            file.create_dataset("target", data=np.outer(LABELS, [0.5, 2])[rows], **options)
    Path("list").write_text("a.h5\r\n\r\nb c.h5\r\n", encoding="utf-8-sig")


def hdf5_data(fields="", source="list", tops=("data", "index", "target")):
    names = " ".join(f'top: "{top}"' for top in tops)
    param = f'source: "{source}" batch_size: 6 {fields}'
    return f'layer {{ name: "in" type: "HDF5Data" {names} hdf5_data_param {{ {param} }} }}'


def contents(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


@pytest.mark.parametrize("source", ["list", "*.h5"])
def test_hdf5_data_goes_through_its_files(source):
    blobs, rows = DataNet(hdf5_data(source=source)).take(5), np.arange(30) % 23
    np.testing.assert_array_equal(blobs["data"], BLOBS[rows])
    np.testing.assert_array_equal(blobs["index"], LABELS[rows] + 2**24)
    np.testing.assert_array_equal(blobs["target"], np.outer(LABELS, [0.5, 2])[rows])


def test_shuffled_rows_stay_together():
    blobs = DataNet(hdf5_data("shuffle: true")).take(4)
    rows = [BLOBS.tolist().index(image) for image in blobs["data"][:23].tolist()]
    assert sorted(rows) == list(range(23)) != rows
    np.testing.assert_array_equal(blobs["index"][:23], LABELS[rows] + 2**24)


def test_only_the_rows_needed_are_read():
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("data", (2**33, 100), "f4", chunks=(8, 100))[2**32 + 1] = 7
    net = DataNet(hdf5_data(source="huge.h5", tops=["data"]))
    net.layer.position = 2**32
    assert net.take(1)["data"][:, 0].tolist() == [0, 7, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"data": BLOBS}, r"a\.h5: it has no dataset 'index'"),
        ({"data": BLOBS, "index": LABELS[:5]}, "differ in their number of rows"),
        ({"data": BLOBS[:, :2], "index": LABELS}, r"b c\.h5: a row of 'data' has shape"),
        ({"data": BLOBS, "index": LABELS + 2**40}, "do not fit int32"),
        ({"data": BLOBS, "index": np.array([b"cat"] * 23)}, "not rows of numbers"),
        (None, r"list:1: no such file 'a\.h5'"),
    ],
)
def test_bad_files(datasets, message):
    os.remove("a.h5")
    if datasets:
        with h5py.File("a.h5", "w") as file:
            file.update(datasets)
    with pytest.raises(UserError, match=f"layer 'in': .*{message}"):
        DataNet(hdf5_data(tops=["data", "index"])).take(1)


def test_hdf5_output_has_each_sample_once_in_source_order():
    DataNet(DATA + OUTPUT).take(9)
    written = contents("out.h5")
    np.testing.assert_array_equal(written["data"], BLOBS / 2)
    np.testing.assert_array_equal(written["label"], LABELS)


def test_hdf5_output_appends_inputs_and_needs_no_close():
    net = DataNet(
        'layer { name: "in" type: "Input" top: "data" top: "label" input_param { shape { dim: 2 } } }'
        + OUTPUT
    )
    executable = net.runtime.load(trace_forward(net.graph).program)
    for values in ([1, 2], [3, 4]):
        net.runtime.memory.write(net.layer.tensors[0], values)
        executable.run()
    del net, executable
    gc.collect()
    assert contents("out.h5")["data"].tolist() == [1, 2, 3, 4]


def test_extract_features():
    write_dataset("damaged", [b"" if n == 6 else encoded(image) for n, image in enumerate(IMAGES)], LABELS)
    Path("net").write_text(DATA.replace('"db"', '"damaged"') + FC)
    run("extract_features", "--model", "net", "--blobs", "fc,label", "--output", "f.h5", "--cpu")
    written, good = contents("f.h5"), np.arange(23) != 6
    np.testing.assert_array_equal(written["fc"][:, 1], np.where(good, IMAGES.sum(axis=(1, 2, 3)) / 2, np.nan))
    np.testing.assert_array_equal(written["label"], np.where(good, LABELS, -1))
    assert "no blob 'fx'" in refused(
        "extract_features", "--model=net", "--blobs=fx", "--output=g.h5", "--cpu"
    )
    assert not Path("g.h5").exists()


def test_extract_features_in_caffes_form():
    Path("net").write_text(DATA + FC)
    net = DataNet(DATA + FC)
    net.runtime.load(trace_fill(net.graph)).run()
    save_weights(net.graph, net.runtime, "weights")
    run("extract_features", "weights", "net", "fc,data", "fc_db,data_db", 2, "lmdb", "CPU")
    assert read_all("fc_db")["image"].shape == (8, 1, 1, 2)
    np.testing.assert_array_equal(read_all("data_db")["image"], IMAGES[:8] / 2)


@needs_mpi
def test_ranks_extract_into_one_file():
    Path("net").write_text(DATA + OUTPUT)
    spawn("extract_features", "--model", "net", "--blobs", "data,label", "--output", "f.h5", "--cpu", ranks=3)
    for path in ("f.h5", "out.h5"):
        np.testing.assert_array_equal(contents(path)["data"], BLOBS / 2)
        np.testing.assert_array_equal(contents(path)["label"], LABELS)
    assert sorted(os.listdir()) == ["a.h5", "b c.h5", "db", "f.h5", "list", "net", "out.h5"]


def write_alternate_rows(path):
    world = comm.world()
    with row_file(path, 2**12, {"x": Field((2**18,), np.dtype("f4"))}, world) as write:
        rows = np.array([0, 2**12 - 2]) + world.rank
        write("x", rows, np.repeat(rows[:, None] + 1, 2**18, axis=1))


@pytest.mark.slow
def test_ranks_write_past_two_gigabytes():
    run_ranks(2, write_alternate_rows, os.path.abspath("big.h5"))
    with h5py.File("big.h5") as file:
        assert file["x"][[0, 1, 2, 4094, 4095], -1].tolist() == [1, 2, 0, 4095, 4096]


def test_transfers_are_bounded(monkeypatch):
    sizes, pwrite = [], os.pwrite
    monkeypatch.setattr(row_file_module, "MAX_TRANSFER_BYTES", 100)
    monkeypatch.setattr(
        os, "pwrite", lambda file, data, at: sizes.append(len(data)) or pwrite(file, data, at)
    )
    with row_file("f.h5", 23, {"x": Field((3, 4, 5), np.dtype("f4"))}, comm.world()) as write:
        write("x", np.arange(23), BLOBS)
    np.testing.assert_array_equal(contents("f.h5")["x"], BLOBS)
    assert max(sizes) == 100


@pytest.mark.slow
def test_hdf5_output_of_a_script_that_simply_ends():
    Path("net").write_text(
        """layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [2, 3] } } }
           layer { name: "out" type: "HDF5Output" bottom: "x" hdf5_output_param { file_name: "out.h5" } }"""
    )
    script = (
        "import caffepy; net = caffepy.Net('net', caffepy.TEST); net.blobs['x'].data[:] = 7; net.forward()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    with h5py.File("out.h5") as file:
        assert file["x"][:].tolist() == [[7] * 3] * 2


@pytest.mark.parametrize(("name", "message"), [("./a.h5", "would replace one"), ("db", "db is a folder")])
def test_hdf5_output_that_would_cost_an_input_or_the_whole_run(name, message):
    with pytest.raises(UserError, match=f"layer 'out': .*{message}"):
        DataNet(hdf5_data() + OUTPUT.replace("out.h5", name).replace('"label"', '"index"'))


@pytest.mark.parametrize(
    ("labels", "fields", "warns"),
    [(np.sort(LABELS), "", True), (np.sort(LABELS), "shuffle: true", False), (np.arange(23), "", False)],
)
def test_hdf5_data_that_is_sorted_by_class(labels, fields, warns, capsys):
    with h5py.File("sorted.h5", "w") as file:
        file.update(data=BLOBS, label=labels)
    DataNet(hdf5_data(fields, "sorted.h5", ("data", "label"))).take(1)
    assert ("sorted.h5 is sorted by label" in capsys.readouterr().err) == warns
