import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import caffepy
from tests.support import cli
from tests.support.cuda import stand_ins
from tests.support.data import encoded, random_images, write_dataset
from tests.support.mpi import run_ranks

SIZES = [(4, 5), (4, 5), (7, 3), (6, 6), (4, 5)]
IMAGES = [random_images(1, (*size, 3), seed)[0] for seed, size in enumerate(SIZES)]
MEANS = np.array([image.mean(axis=(0, 1)) for image in IMAGES])
DATA = """layer { name: "in" type: "Data" top: "data" top: "label"
                  data_param { source: "db" batch_size: 1 cache { name: "test" } } }"""
POOL = """layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
                  pooling_param { pool: AVE global_pooling: true } }"""
HEAD = """layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
                  inner_product_param { num_output: 2 } }
          layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }"""
SOLVER = """net: "net" base_lr: 1e-5 lr_policy: "fixed" max_iter: 6 display: 1 test_iter: 0 test_interval: 3
            snapshot_after_train: false"""


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("db", map(encoded, IMAGES), np.arange(5) % 2)


def test_the_top_takes_each_images_size():
    Path("net").write_text(DATA)
    net = caffepy.Net("net", caffepy.TEST)
    for image in IMAGES * 2:
        np.testing.assert_array_equal(net.forward()["data"][0], image.transpose(2, 0, 1))


def losses(*device):
    log = cli.run("train", "--solver", "solver", *(device or ["--cpu"])).stderr
    return [float(value) for value in re.findall(r"net output #0: loss = (\S+)", log)]


@pytest.mark.parametrize("setting", ["one rank", "two ranks", pytest.param("gpu", marks=pytest.mark.slow)])
def test_training_equals_that_on_the_pooled_images(setting):
    def train():
        if setting == "gpu":
            with stand_ins():
                return losses("--gpu", 0)
        return run_ranks(2, losses)[0] if setting == "two ranks" else losses()

    write_dataset("means", MEANS.astype(np.float32).reshape(-1, 1, 1, 3), np.arange(5) % 2)
    Path("solver").write_text(SOLVER)
    Path("net").write_text(DATA + POOL + HEAD)
    varying = train()
    Path("net").write_text(DATA.replace('"db"', '"means"') + POOL + HEAD)
    assert len(set(varying)) > 6
    assert varying == pytest.approx(train(), rel=1e-3)


def test_images_and_masks_change_size_together():
    write_dataset("masks", [image[..., :1] % 3 for image in IMAGES], np.zeros(5, int))
    Path("net").write_text("""
        layer { name: "in" type: "Data" top: "data" data_param { source: "db" batch_size: 1 } }
        layer { name: "masks" type: "Data" top: "mask" data_param { source: "masks" batch_size: 1 } }
        layer { name: "hits" type: "Accuracy" bottom: "data" bottom: "mask" top: "hits" }""")
    Path("solver").write_text(SOLVER)
    log = cli.run("train", "--cpu", "--solver", "solver").stderr
    logged = [float(value) for value in re.findall(r"Train net output #0: hits = (\S+)", log)]
    hits = [np.mean(image.argmax(axis=2) == image[..., 0] % 3) for image in IMAGES]
    assert logged == pytest.approx([*hits, hits[0]], rel=1e-5)


def test_a_net_that_cannot_follow_names_the_image():
    Path("net").write_text(DATA + HEAD.replace('"pool"', '"data"'))
    Path("solver").write_text(SOLVER)
    log = cli.run("train", "--cpu", "--solver", "solver", status=1).stderr
    assert re.search("key '00000002' .* set new_height and new_width(.*\n)+E.*layer 'fc'", log)


def test_features_need_one_shape():
    Path("net").write_text(DATA + POOL)
    command = "extract_features", "--cpu", "--model", "net", "--output", "out.h5", "--blobs"
    assert "blob 'data' changes its shape to (1, 3, 7, 3)" in cli.refused(*command, "data")
    cli.run(*command, "pool")
    with h5py.File("out.h5") as file:
        np.testing.assert_allclose(file["pool"][:, :, 0, 0], MEANS, rtol=1e-6)
