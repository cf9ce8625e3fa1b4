import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support import cli
from tests.support.data import encoded, read_all, write_dataset
from tests.support.mpi import run_ranks

COUNT = 23
IMAGES = np.arange(COUNT, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones((4, 4, 3), np.uint8)
# The mean of 2^label tells which samples were taken, and how often.
NET = """layer { name: "in" type: "Data" top: "data" top: "label"
                 data_param { source: "db" batch_size: 6 %s } }
         layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                 inner_product_param { num_output: 1 } }
         layer { name: "hush" type: "Silence" bottom: "fc" }
         layer { name: "power" type: "Exp" bottom: "label" top: "power" exp_param { base: 2 scale: 0.25 } }
         layer { name: "mean" type: "Reduction" bottom: "power" top: "mean"
                 reduction_param { operation: MEAN } }"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_job(fields, bad=()):
    files = [b"junk" if index in bad else encoded(pixels) for index, pixels in enumerate(IMAGES)]
    write_dataset("db", files, np.arange(COUNT), shard_size=5)
    Path("net").write_text(NET % fields)
    Path("solver").write_text("""net: "net" test_iter: 0 test_interval: 1 max_iter: 0 lr_policy: "fixed"
                                 snapshot_after_train: false random_seed: 1""")


def mean_of_a_test():
    log = cli.run("train", "--cpu", "--solver", "solver").stderr
    return [float(value) for value in re.findall(r"Test net output #0: mean = (\S+)", log)]


def expected(bad=()):
    return [pytest.approx(np.mean(2 ** (np.delete(np.arange(COUNT), list(bad)) / 4)), rel=2e-5)]


@pytest.mark.parametrize("fields", ["shuffle_window: 3", "epoch_size: 40", "images_per_class: 2"])
def test_a_whole_test_ignores_the_order_of_training(fields):
    write_job(fields)
    assert mean_of_a_test() == expected()


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_whole_test_leaves_bad_records_out(ranks):
    bad = [0, 7, 8, 22]
    write_job("skip_bad: true", bad)
    assert (run_ranks(ranks, mean_of_a_test)[0] if ranks > 1 else mean_of_a_test()) == expected(bad)


def test_caffes_form_of_extract_features_marks_bad_records():
    write_job("skip_bad: true", bad=[2])
    Path("solver").write_text('net: "net" lr_policy: "fixed" snapshot_prefix: "run"')
    cli.run("train", "--cpu", "--solver", "solver")
    cli.run("extract_features", "run_iter_0.caffemodel", "net", "data", "out", 5, "lmdb", "CPU")
    values = read_all("out")["image"].reshape(30, -1)[:, 0]
    np.testing.assert_array_equal(values, [np.nan if n % COUNT == 2 else n % COUNT for n in range(30)])


def test_windows_are_extracted_in_the_order_of_their_file():
    Path("a.png").write_bytes(encoded(IMAGES[9]))
    Path("windows").write_text("# 0\na.png\n3\n4\n4\n3\n2 0.9 0 0 3 3\n3 0.1 0 0 2 2\n4 0.8 1 1 3 3\n")
    Path("net").write_text("""layer { name: "in" type: "WindowData" top: "data" top: "label"
        transform_param { crop_size: 4 } window_data_param { source: "windows" batch_size: 2 } }""")
    cli.run("extract_features", "--cpu", "--model", "net", "--blobs", "data,label", "--output", "out.h5")
    with h5py.File("out.h5") as file:
        assert file["label"][:].tolist() == [2, 0, 4]
        assert (file["data"][:] == 9).all()


@pytest.mark.parametrize("kind", ["Data", "HDF5Data"])
def test_features_do_not_replace_their_source(kind):
    write_dataset("set.h5", IMAGES, np.arange(COUNT), "hdf5")
    field = "data_param" if kind == "Data" else "hdf5_data_param"
    Path("net").write_text(
        f'layer {{ type: "{kind}" top: "data" {field} {{ source: "*.h5" batch_size: 4 }} }}'
    )
    words = "extract_features", "--cpu", "--model", "net", "--blobs", "data", "--output", "./set.h5"
    assert "would replace one of the inputs" in cli.refused(*words)


def test_features_of_memory_data_are_refused():
    Path("net").write_text("""layer { name: "in" type: "MemoryData" top: "data" top: "label"
        memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 } }""")
    words = "extract_features", "--cpu", "--model", "net", "--blobs", "data", "--output", "out.h5"
    assert "no data layer that reads files" in cli.refused(*words)
