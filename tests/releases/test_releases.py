"""What each release promised and stored still holds. record.py adds a release's folder."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import caffepy
from tests.releases import readings
from tests.releases.surface import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.npz"))


def recorded(kind, only=""):
    """Runs a test for each release's cases of this kind, with the results that the release gave."""
    cases = defaultdict(dict)
    for release in RELEASES:
        with np.load(release / "results.npz") as results:
            for key in results:
                its_kind, case, name = key.split("|")
                if its_kind == kind and only in case:
                    cases[release, case][name] = results[key]
    assert cases
    rows = [pytest.param(*key, arrays, id=f"{key[0].name}-{key[1]}") for key, arrays in cases.items()]
    return pytest.mark.parametrize(("release", "case", "expected"), rows)


@pytest.fixture(autouse=True)
def in_a_copy(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "release"))
    caffepy.set_mode_cpu()


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 2e-4, 2e-5, err_msg=name, strict=True)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_names_flags_fields_and_layer_types_remain(release):
    today = set(surface("snapshots/sgd/solver.prototxt"))
    assert [line for line in Path("surface.txt").read_text().splitlines() if line not in today] == []


@recorded("snapshot")
def test_a_snapshot_resumes_as_it_did(release, case, expected):
    assert_same(readings.resumed(case), expected)


@recorded("snapshot", only="sampled_adamw")
def test_a_run_goes_on_rounding_its_sample_rate(release, case, expected, capsys):
    """It rounded 0.28 to the 0.25 that it was recorded with."""
    folder = Path("snapshots", case)
    net = folder / "net.prototxt"
    net.write_text(net.read_text().replace("sample_rate: 0.25", "sample_rate: 0.28"))
    assert_same(readings.resumed(case), expected)

    # Also through pycaffe, and after a snapshot of today's.
    first, second = (caffepy.get_solver(str(folder / "solver.prototxt")) for _ in range(2))
    first.step(1)
    first.restore(folder / f"run_iter_{readings.SAVED_AT}.solverstate")
    first.step(1)
    first.snapshot()
    second.restore(folder / f"run_iter_{first.iter}.solverstate")
    second.step(readings.LAST_STEP - second.iter)
    head = second.net.params["head"][0].data.ravel()
    assert_same({"head": head}, {"head": expected[f"weights at {readings.LAST_STEP}"][-head.size :]})
    assert "sample_rate 0.28 stays rounded to 1/4" in capsys.readouterr().err


@pytest.mark.slow
@recorded("snapshot", only="companions")
def test_a_snapshot_resumes_on_more_ranks(release, case, expected):
    net = Path("snapshots", case, "net.prototxt")
    net.write_text(net.read_text().replace("batch_size: 4", "batch_size: 2"))
    assert_same(readings.resumed(case, ranks=2), expected)


@recorded("data")
def test_a_data_set_gives_the_same_samples(release, case, expected):
    if "leveldb" in case:
        pytest.importorskip("plyvel")
    assert_same(readings.samples(case), expected)


@recorded("store")
def test_the_store_gives_the_same_samples(release, case, expected):
    if "leveldb" in case:
        pytest.importorskip("plyvel")
    assert_same(readings.samples_through_the_store(case), expected)


@pytest.mark.slow
@recorded("extension")
def test_layers_written_for_it_give_the_same_results(release, case, expected):
    assert_same(readings.extension_results(), expected)
