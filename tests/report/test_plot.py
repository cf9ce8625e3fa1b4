import math
from xml.etree import ElementTree

from caffepy.report.curves import read_curves
from tests.support.cli import refused, run

LINES = """\
Solving net
Iteration 0, Testing net (#0)
    Test net output #0: $top_1$ = 0.1
    Test net output #1: recall = 0
    Test net output #2: recall = 0.5
Iteration 0, Testing net (#1)
    Test net output #0: $top_1$ = 0.2
Iteration 0 (-nan iter/s, 0.05s/100 iters), loss = 2.5
    Train net output #0: loss = 2.25 (* 1 = 2.25 loss)
Iteration 0, lr = 1e-05
Iteration 100 (31.5 iter/s, 3.2s/100 iters), loss = 9
    Train net output #0: aux = 9 (* 0.3 = 2.7 loss)
Resuming
Iteration 100 (31.5 iter/s, 3.2s/100 iters), loss = 1.5
    Train net output #0: aux = 0.5 (* 0.3 = 0.15 loss)
Verification of lfw at iteration 200: accuracy = 0.75000 +- 0.01000
Iteration 200, loss = -nan
"""
LOG = "".join(f"I0102 03:04:05.678901  4242 solver.cpp:218] {line}\n" for line in LINES.splitlines())


def test_curves_of_a_log(tmp_path):
    (tmp_path / "log").write_text(LOG)
    curves = {
        key: dict(zip(*curve, strict=True)) for key, curve in read_curves(str(tmp_path / "log")).items()
    }
    assert math.isnan(curves["train", "loss"].pop(200))
    assert curves == {
        ("train", "loss"): {0: 2.5, 100: 1.5},
        ("train", "lr"): {0: 1e-5},
        ("train", "aux"): {100: 0.5},
        ("test", "$top_1$"): {0: 0.1},
        ("test", "recall"): {0: 0.25},
        ("test1", "$top_1$"): {0: 0.2},
        ("verification/lfw", "accuracy"): {200: 0.75},
    }


def test_names_stay_text_in_the_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("_a.log", "<b>.log"):
        (tmp_path / name).write_text(LOG)
    run("plot", "_a.log", "<b>.log", "--output", "curves.svg")
    texts = {text.strip() for text in ElementTree.parse("curves.svg").getroot().itertext()}
    assert {"$top_1$", "_a.log: train", "<b>.log: test1"} <= texts


def test_broken_lines_of_a_metrics_file_get_one_warning(tmp_path):
    line = '{"iteration": 3, "scope": "train", "values": {"loss": 0.5}}'
    (tmp_path / "run").write_text(f"{line}\n\n{line[:9]}\n{line[:30]}\n")
    log = run("plot", tmp_path / "run", "--output", tmp_path / "a.svg").stderr
    assert log.count("broken lines") == log.count("run:3: broken lines") == 1


def test_bad_input(tmp_path):
    (tmp_path / "log").write_text(LOG)
    (tmp_path / "empty").touch()
    assert "holds no training values" in refused("plot", tmp_path / "empty", "--output", tmp_path / "a.png")
    assert "must end in one of .png" in refused("plot", tmp_path / "log", "--output", tmp_path / "a.gif")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["empty", "log"]
