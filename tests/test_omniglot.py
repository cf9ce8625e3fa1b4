"""The recipe in models/omniglot, on zips that are laid out as the authors'."""

import json
import runpy
import sys
import zipfile

import cv2
import h5py
import numpy as np
import pytest

from benchmarks.gpu_stages.characters import write_made_up_zips, write_zips
from caffepy.schema import read_net, read_solver, to_text
from tests.support import cli, cuda
from tests.support.mpi import needs_mpi
from tests.support.paths import ROOT, SHARED, needs_shared

RECIPE = ROOT / "models" / "omniglot"
ZIPS = ("images_background.zip", "all_runs.zip")


@pytest.fixture
def script(monkeypatch, capsys):
    """Runs one of the recipe's scripts, and gives what it printed."""

    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        runpy.run_path(str(RECIPE / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def made_up_zips(tmp_path):
    write_made_up_zips(tmp_path, characters=2, runs=1)
    return [tmp_path / name for name in ZIPS]


def real_drawings(part):
    with np.load(SHARED / "data" / "omniglot.npz") as data:
        return np.unpackbits(data[part], axis=-1)[..., :105]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.png")}


def write_features(path, embeddings, labels):
    with h5py.File(path, "w") as file:
        file["embedding"], file["label"] = embeddings, labels
    return path


@needs_shared
def test_unpacking_puts_each_query_beside_its_example(tmp_path, script):
    examples, queries = real_drawings("one_shot_gallery")[:2], real_drawings("one_shot_probe")[:2]
    write_zips(tmp_path, examples[:, :3], examples, queries)
    printed = script("unpack.py", *(tmp_path / name for name in ZIPS), tmp_path)
    assert "6 drawings of 2 characters" in printed and "80 drawings of 40 characters" in printed
    pairs = [
        sorted(cv2.imread(path, cv2.IMREAD_GRAYSCALE).tobytes() for path in folder.iterdir())
        for folder in (tmp_path / "one_shot").iterdir()
    ]
    expected = [
        sorted((255 * (1 - ink[index])).tobytes() for ink in (examples, queries))
        for index in np.ndindex(2, 20)
    ]
    assert sorted(pairs) == sorted(expected)


def test_zips_packed_again_on_a_mac_give_the_same_files(tmp_path, made_up_zips, script):
    script("unpack.py", *made_up_zips, tmp_path / "clean")
    again = [path.with_stem(path.stem + " 2") for path in made_up_zips]
    for source, target in zip(made_up_zips, again, strict=True):
        with zipfile.ZipFile(source) as clean, zipfile.ZipFile(target, "w") as repacked:
            for name in clean.namelist():
                folder, _, file = name.rpartition("/")
                repacked.writestr(f"downloads/{name}", clean.read(name))
                repacked.writestr(f"__MACOSX/downloads/{folder}/._{file}", b"attributes")
    script("unpack.py", *again, tmp_path / "again")
    assert len(contents(tmp_path / "clean")) == 80
    assert contents(tmp_path / "again") == contents(tmp_path / "clean")


def test_wrong_zips_are_refused_before_anything_is_written(tmp_path, made_up_zips, script):
    background, runs = made_up_zips
    (page := tmp_path / "page.zip").write_text("<!DOCTYPE html>")
    for zips, message in [
        ((runs, background), "all_runs.zip: .*give images_background.zip"),
        ((background, background), "give all_runs.zip"),
        ((background, page), "page.zip: .*not as a web page"),
        ((background, tmp_path / "absent.zip"), "absent.zip: .*where to get it"),
    ]:
        with pytest.raises(SystemExit, match=message):
            script("unpack.py", *zips, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (tmp_path / "out" / "one_shot").mkdir(parents=True)
    with pytest.raises(SystemExit, match="one_shot exists already"):
        script("unpack.py", *made_up_zips, tmp_path / "out")
    assert not (tmp_path / "out" / "background").exists()


def test_a_query_is_matched_by_cosine_within_its_run(tmp_path, script):
    examples = np.tile(np.eye(20), (2, 1))  # the two runs are alike, so that mixing them would show
    queries = examples + 0.1
    queries[[3, 24, 25]] = queries[[4, 25, 24]]
    examples[0] *= 100  # would draw every query, by dot product
    embeddings, labels = np.stack([examples, queries], axis=1).reshape(80, 20), np.arange(40).repeat(2)
    printed = script("one_shot.py", write_features(tmp_path / "runs.h5", embeddings, labels))
    assert printed == "One-shot error: 7.50% (3 of 40 queries, in 2 runs)\n"


def test_features_that_cannot_be_scored_are_refused(tmp_path, script):
    embeddings, labels = np.ones((40, 8)), np.arange(20).repeat(2)
    for features, message in [
        (tmp_path / "absent.h5", "not an HDF5 file"),
        (write_features(tmp_path / "shuffled.h5", embeddings, labels[::-1]), "in their order"),
        (write_features(tmp_path / "short.h5", embeddings[:38], labels[:38]), "whole one-shot runs"),
        (write_features(tmp_path / "diverged.h5", embeddings * np.nan, labels), "zero or not finite"),
    ]:
        with pytest.raises(SystemExit, match=message):
            script("one_shot.py", features)


@pytest.mark.slow
@needs_shared
@needs_mpi
def test_the_first_steps_on_two_emulated_gpus_give_the_losses_of_the_cpu(tmp_path, script, monkeypatch):
    """The recipe's own net and solver, but for the batch size and the precision. No GPU is used."""
    monkeypatch.chdir(tmp_path)
    runs = real_drawings("one_shot_gallery")[:1], real_drawings("one_shot_probe")[:1]
    write_zips(tmp_path, real_drawings("background")[:, :1], *runs)
    script("unpack.py", *ZIPS, "data/omniglot")
    cli.run("convert_imageset", "--encoded", "data/omniglot/background", "data/omniglot/background_lmdb")

    def write_job(name, batch_size):
        net, solver = read_net(RECIPE / "net.prototxt"), read_solver(RECIPE / "solver.prototxt")
        net.layer[0].data_param.batch_size = batch_size
        solver.max_iter, solver.display, solver.average_loss = 3, 1, 1
        solver.net, solver.metrics_file, solver.precision = f"{name}_net.prototxt", f"{name}.jsonl", "FP32"
        (tmp_path / solver.net).write_text(to_text(net))
        (tmp_path / f"{name}.prototxt").write_text(to_text(solver))
        return "train", "--solver", f"{name}.prototxt"

    def losses(name):
        lines = (tmp_path / f"{name}.jsonl").read_text().splitlines()
        return [json.loads(line)["values"]["loss"] for line in lines]

    cli.run(*write_job("cpu", 4), "--cpu")
    log = cli.spawn(*write_job("gpu", 2), "--gpu", "0,1", ranks=2, env=cuda.environment(), timeout=600).stderr
    assert "Stand-in, not a GPU" in log
    assert len(losses("cpu")) >= 3 and losses("gpu") == pytest.approx(losses("cpu"), rel=1e-4)
