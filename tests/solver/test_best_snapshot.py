import json

import numpy as np
import pytest

import caffepy
from tests.solver.test_resume import WITH_BATCH_NORM
from tests.support.cli import refused, run
from tests.support.training import saved_weights, write_job

FIELDS = {"max_iter": 12, "test_iter": 0, "test_interval": 2, "snapshot": 2, "display": 2}


def job(folder, images, metric, **fields):
    best = {"snapshot_best": f"'{metric}'", "metrics_file": f"'{folder}/metrics'"}
    return write_job(folder, images, body=WITH_BATCH_NORM, **FIELDS | best | fields)


def train(solver, *flags):
    run("train", "--cpu", "--solver", solver, *flags)


def best_files(folder):
    return sorted(path.name for path in folder.glob("run_best*"))


@pytest.mark.parametrize(("name", "choose"), [("accuracy", max), ("loss", min)])
def test_the_best_is_kept_across_a_resume(name, choose, images, tmp_path):
    solver = job(tmp_path, images, f"test/{name}", snapshot_keep=1)
    train(solver, "--set", "max_iter=6")
    train(solver, "--snapshot", "auto", "--set", "base_lr=-0.3")  # Uphill, so the last is not the best.
    entries = map(json.loads, (tmp_path / "metrics").read_text().splitlines())
    values = {each["iteration"]: each["values"][name] for each in entries if each["scope"] == "test"}
    best = choose(values, key=values.get)
    assert 0 < best < 12
    assert best_files(tmp_path) == [f"run_best_iter_{best}.{kind}" for kind in ("caffemodel", "solverstate")]


def test_the_best_is_a_snapshot_like_any_other(images, tmp_path):
    """Even at the end, where the last display has moved BatchNorm's statistics and the data on."""
    caffepy.get_solver(job(tmp_path, images, "test/loss", max_iter=4)).solve()
    solver, ends = job(tmp_path, images, "test/loss", max_iter=6, display=0), []
    for start in ("run_best_iter_4", "run_iter_4"):
        train(solver, "--snapshot", tmp_path / f"{start}.solverstate")
        ends.append(saved_weights(tmp_path / "run_iter_6.caffemodel"))
    np.testing.assert_array_equal(*ends)


def test_a_metric_that_is_not_measured_is_refused(images, tmp_path):
    plan = ("dry-run", "--cpu", "--solver", job(tmp_path, images, "accuracy"))
    assert "choose from 'test/accuracy', 'test/loss'" in refused(*plan)
    assert "needs test_interval" in refused(*plan, "--set", "test_interval=0")
