"""Every run of models/compare_losses.py, for two steps on random images, and the export of its nets."""

import re
import runpy
import shutil
import sys

import cv2
import numpy as np
import pytest

from caffepy.schema import read_solver, to_text
from tests.interchange.runtimes import assert_matches, in_caffe, in_caffepy, in_onnxruntime
from tests.support.cli import run
from tests.support.paths import ROOT, needs_caffe


def write_data(folder):
    random = np.random.default_rng(0)
    for index in range(40):
        (folder / "held_out" / str(index % 10)).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(
            f"{folder}/held_out/{index % 10}/{index}.png", random.integers(0, 256, (28, 28), np.uint8)
        )
    run("convert_imageset", "--gray", "--shuffle", folder / "held_out", folder / "train_lmdb")
    run("make_pairs", folder / "held_out", folder / "pairs.txt", "--count", 2)
    shutil.copytree(folder / "train_lmdb", folder / "test_lmdb")


@pytest.fixture(autouse=True)
def short_recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path / "data" / "orl")
    (tmp_path / "data" / "mnist").symlink_to("orl")
    for path in shutil.copytree(ROOT / "models", tmp_path / "models").glob("*/*.prototxt"):
        if path.stem.endswith("solver"):
            solver = read_solver(path)
            solver.max_iter = solver.test_interval = 2
            path.write_text(to_text(solver))
        else:
            path.write_text(path.read_text().replace("teacher_iter_1800", "teacher_iter_2"))


def test_the_recipes_run_and_fill_the_tables(monkeypatch, capsys):
    main = runpy.run_path("models/compare_losses.py")["main"]
    main.__globals__.update(
        caffepy=lambda log, *words: run(*words), SEEDS=(1,), TEACHER="snapshots/teacher_iter_2.caffemodel"
    )
    monkeypatch.setattr(sys, "argv", ["compare_losses.py"])
    main()
    means = re.findall(r"^\|.*\| ([\d.]+) \| [\d.]+ \|$", capsys.readouterr().out, re.MULTILINE)
    assert len(means) == 11 and all(float(mean) <= 100 for mean in means)


@needs_caffe
@pytest.mark.parametrize(
    ("recipe", "stage", "blob"),
    [
        ("distillation/teacher_solver", "", "logits"),
        ("distillation/solver", "", "logits"),
        ("light/solver", "", "feature"),
        ("metric/solver", "lvq", "embedding"),
    ],
)
def test_the_nets_export(recipe, stage, blob, tmp_path):
    path = f"models/{recipe}.prototxt"
    run("train", "--cpu", "--solver", path, f"--stage={stage}")
    solver = read_solver(path)
    weights = f"{solver.snapshot_prefix}_iter_2.caffemodel"
    inputs, expected = in_caffepy(solver.net, blob, weights)
    onnx, caffemodel = tmp_path / "export.onnx", tmp_path / "export.caffemodel"
    for output in (onnx, caffemodel):
        run(
            "export", "--cpu", "--model", solver.net, "--weights", weights, "--blob", blob, "--output", output
        )
    assert_matches(in_onnxruntime(onnx, inputs), expected)
    assert_matches(*in_caffe([(caffemodel, blob, inputs)]), expected)
