"""Every run of models/compare_losses.py, for two steps on made-up characters, and its one-shot score."""

import importlib
import re
import shutil
import sys
import zipfile
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu_stages.characters import write_made_up_zips
from caffepy.schema import read_solver
from tests.interchange.runtimes import assert_matches, in_caffe, in_caffepy, in_onnxruntime
from tests.support.cli import run
from tests.support.paths import ROOT, needs_caffe


@pytest.fixture
def script(tmp_path, monkeypatch):
    """The script, in a folder whose recipes take two steps."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "models")
    monkeypatch.setattr(sys, "argv", ["compare_losses.py"])
    for path in shutil.copytree(ROOT / "models" / "losses", Path("models/losses")).glob("*.prototxt"):
        path.write_text(re.sub(r"(max_iter: |_iter_)\d+", r"\g<1>2", path.read_text()))
    return importlib.import_module("compare_losses")


@pytest.fixture
def zips(script):
    """One alphabet of 40 characters is held out, and one of 16 is for training and for evaluation."""
    folder = script.data.ZIPS
    folder.mkdir(parents=True)
    write_made_up_zips(folder, characters=56, runs=1)
    with (
        zipfile.ZipFile(folder / "images_background.zip") as background,
        zipfile.ZipFile(folder / "images_evaluation.zip", "w") as evaluation,
    ):
        for name in background.namelist()[-16 * 20 :]:
            evaluation.writestr(name.replace("background", "evaluation"), background.read(name))


@pytest.mark.slow
def test_the_recipes_run_and_fill_the_tables(script, zips, monkeypatch, capsys):
    monkeypatch.setattr(script, "SEEDS", (1, 1))
    script.main()
    first = capsys.readouterr()
    errors = re.findall(r"^\| [^|]+ \| ([\d.]+) ± 0.0 \| [\d.]+ ± 0.0 \|", first.out, re.MULTILINE)
    assert len(errors) == sum(map(len, script.TABLES.values()))
    assert all(0 < float(error) < 90 for error in errors), "even an untrained net does better than chance"
    assert first.err.count("Trained snapshots/losses/cosface_1 ") == 1
    script.main()
    assert capsys.readouterr() == (first.out, "")


def test_a_missing_zip_is_named_and_nothing_is_left(script):
    with pytest.raises(SystemExit, match=r"images_background.zip: .*where to get it"):
        script.main()
    assert not script.data.FOLDER.exists()


def test_the_error_of_all_runs_is_the_mean_over_each_of_them(script):
    random, characters, drawers = np.random.default_rng(0), 22, 3
    embeddings = random.normal(size=(characters, 1, 8)) + 0.6 * random.normal(size=(characters, drawers, 8))
    mistakes = importlib.import_module("omniglot.one_shot").mistakes
    runs = [
        embeddings[np.ix_(chosen, pair)]
        for chosen in combinations(range(characters), 20)
        for pair in permutations(range(drawers), 2)
    ]
    expected = mistakes(np.reshape(runs, (-1, 8))).mean()
    assert 0.1 < expected < 0.9
    assert importlib.import_module("losses.scores").alphabet_error(embeddings) == pytest.approx(expected)


@needs_caffe
@pytest.mark.parametrize(("solver", "stage"), [("teacher_solver", ""), ("solver", "lvq")])
def test_the_nets_export(solver, stage, script, zips, tmp_path):
    script.data.prepare()
    path = f"models/losses/{solver}.prototxt"
    run("train", "--cpu", "--solver", path, f"--stage={stage}")
    net, weights = read_solver(path).net, f"{read_solver(path).snapshot_prefix}_iter_2.caffemodel"
    inputs, expected = in_caffepy(net, "embedding", weights)
    onnx, caffemodel = tmp_path / "export.onnx", tmp_path / "export.caffemodel"
    for output in (onnx, caffemodel):
        run("export", "--cpu", "--model", net, "--weights", weights, "--blob=embedding", "--output", output)
    assert_matches(in_onnxruntime(onnx, inputs), expected)
    assert_matches(*in_caffe([(caffemodel, "embedding", inputs)]), expected)
