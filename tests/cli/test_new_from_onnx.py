"""`caffepy new` makes a net that starts as an ONNX file does, and fine-tunes it."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from caffepy.weights import read_weights
from tests.cli.test_new import findings
from tests.interchange.runtimes import assert_matches, in_onnxruntime
from tests.interchange.test_import_command import write
from tests.support.cli import refused, run
from tests.support.data import encoded, random_images, write_dataset

# Its blobs and layers have the names of those that `new` adds.
BODY = """
    edges = Conv(x, "loss.weight")
    bent = Relu(edges)
    pooled = GlobalAveragePool(bent)
    row = Flatten(pooled)
    embedding = MatMul(row, head)
"""
PHOTOS = random_images(8, (6, 5, 3))
SCALING = ["--mean", "100,120,140", "--std", "50,60,70"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("photos", map(encoded, PHOTOS), [0, 1] * 4)


def model(channels=3, body=BODY, outputs="embedding"):
    random = np.random.default_rng(0)
    weights = {"loss.weight": (4, channels, 3, 3), "head": (4, 7)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in weights.items()}
    return write(Path(), body, f"float[N, {channels}, 6, 5]", outputs, **weights)


def new(path, *flags, data="photos"):
    return ("new", "faces", "--data", data, "--backbone", path, *flags)


@pytest.mark.parametrize("order", [[], ["--bgr"]])
def test_the_net_gives_the_files_results_on_photos(order):
    run(*new(model(), *SCALING, *order))
    cut = ["--model", "faces/net.prototxt", "--weights", "faces/pretrained.caffemodel", "--blob", "features"]
    run("embed", "--cpu", *cut, "photos", "--nomirror", "--output", "rows.h5")
    pixels = np.array(PHOTOS)[..., :: 1 if order else -1]
    batch = np.float32((pixels - [100, 120, 140]) / [50, 60, 70]).transpose(0, 3, 1, 2)
    with h5py.File("rows.h5") as rows:
        assert_matches(rows["embeddings"][:], in_onnxruntime(Path("model.onnx"), {"x": batch}))


def test_it_is_cut_trained_and_exported():
    said = run(*new(model(channels=1), "--mean", 0, "--std", 255, "--blob", "reshape", "--epochs", 3)).stderr
    assert "blob 'reshape', with 4 values" in said
    assert findings("faces/solver.prototxt") == {}
    run("train", "--cpu", "--solver", "faces/solver.prototxt")
    files = "faces/pretrained.caffemodel", "faces/snapshots/tuned_iter_3.caffemodel"
    before, after = (read_weights(path) for path in files)
    assert list(before) == ["pretrained_loss"]
    change = np.abs(after["pretrained_loss"][0].read() - before["pretrained_loss"][0].read()).max()
    assert 0 < change < 1e-3
    cut = ["--model", "faces/net.prototxt", "--weights", files[1], "--blob", "embedding"]
    run("export", "--cpu", *cut, "--output", "tuned.onnx")


def test_what_does_not_fit_is_refused():
    assert "nearest the end are 'embedding', 'reshape'" in refused(*new(model(), *SCALING, "--blob", "relu"))
    assert "with its pooling" in refused(
        *new(model(body='y = Conv(x, "loss.weight")', outputs="y"), *SCALING)
    )
    assert "takes one photo" in refused(*new(model(channels=4), *SCALING))
    assert "--mean has 3 values for 1" in refused(*new(model(channels=1), *SCALING))
    grey = write_dataset("grey", random_images(4, (6, 5, 1)), [0, 1] * 2)
    assert "without --gray" in refused(*new(model(), *SCALING, data=grey))
    assert "give --mean and --std" in run(*new(model()), status=2).stderr
    assert "describe an ONNX file" in run(*new("mbf", *SCALING), status=2).stderr
    assert not Path("faces").exists()
