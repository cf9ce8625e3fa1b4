import json
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.cli import refused, run, spawn
from tests.support.faces import NET_FLAGS, write_faces

IDENTIFY = ("identify", "--gallery", "gallery.h5", "--probes", "probes.h5")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, rows, labels=None):
    """Version 1 of the format, as the manual describes it."""
    with h5py.File(f"{name}.h5", "w") as file:
        file.attrs.update(format="caffepy embeddings", version=1)
        file["embeddings"] = np.float32(rows)
        file["names"] = [f"{name[0]}{row}" for row in range(len(rows))]
        if labels is not None:
            file["labels"] = labels


def test_several_tiles_agree_with_plain_numpy_alone_and_on_three_ranks():
    random = np.random.default_rng(0)
    people = random.normal(size=(3000, 16))
    enrolled, sought = random.permutation(2100), random.integers(3000, size=1100)
    gallery, probes = (
        np.float32(people[enrolled]),
        np.float32(people[sought] + random.normal(0, 0.7, (1100, 16))),
    )
    write("gallery", gallery, enrolled)
    write("probes", probes, sought)
    printed = run(*IDENTIFY, "--top", 2, "--json").stdout
    result = json.loads(printed)

    unit_gallery, unit_probes = (
        x / np.linalg.norm(np.float64(x), axis=1)[:, None] for x in (gallery, probes)
    )
    cosines = (unit_probes @ unit_gallery.T).round(6)
    order, best = np.argsort(-cosines, axis=1, kind="stable"), cosines.max(axis=1)
    assert result.pop("probes") == [
        {
            "probe": f"p{probe}",
            "matches": [{"name": f"g{row}", "cosine": cosines[probe, row]} for row in rows],
        }
        for probe, rows in enumerate(order[:, :2])
    ]
    mated, is_mate = sought < 2100, enrolled[order] == sought[:, None]
    false_alarms = sorted(best[~mated], reverse=True)
    thresholds = {
        "0.1": false_alarms[len(false_alarms) // 10 - 1],
        "0.01": false_alarms[len(false_alarms) // 100 - 1],
    }
    assert result == {
        "mated": mated.sum(),
        "unmated": (~mated).sum(),
        "rank": {str(k): is_mate[mated, :k].any(axis=1).mean() for k in (1, 5, 10)},
        "tpir_at_fpir": {
            rate: (is_mate[:, 0] & (best > at))[mated].mean() for rate, at in thresholds.items()
        },
    }
    assert 0 < result["tpir_at_fpir"]["0.01"] < result["rank"]["1"] < result["rank"]["10"] < 1
    assert spawn(*IDENTIFY, "--top", 2, "--json", ranks=3).stdout == printed


def test_without_labels_there_are_matches_alone_and_the_earlier_row_wins_a_tie():
    write("gallery", [[-1, 0], [3, 4], [6, 8]], [0, 1, 2])
    write("probes", [[1, 0]])
    assert run(*IDENTIFY, "--top", 5).stdout == "p0: g1 (0.6000), g2 (0.6000), g0 (-1.0000)\n"
    matches = [{"name": "g1", "cosine": 0.6}]
    assert json.loads(run(*IDENTIFY, "--json").stdout) == {"probes": [{"probe": "p0", "matches": matches}]}


def test_people_are_known_by_their_folders_names():
    write_faces("gallery", ["bo/0.png", "cy/0.png"], [0, 1])
    write_faces("probes", ["ann/0.png", "cy/1.png"], [0, 1], seed=1)
    Path("probes/cy/1.png").write_bytes(Path("gallery/cy/0.png").read_bytes())
    for name in ("gallery", "probes"):
        run("embed", *NET_FLAGS, name, "--output", f"{name}.h5")
    result = run(*IDENTIFY, "--fpir", 0.5)
    assert result.stdout.splitlines()[1:] == [
        "cy/1.png: cy/0.png (1.0000)",
        "1 probes with a mate, 1 without: rank-1 = 1.0000, rank-5 = 1.0000, rank-10 = 1.0000, "
        "TPIR = 1.0000 at FPIR 0.5",
    ]
    assert "cannot measure an FPIR of 0.5" in result.stderr
    write("probes", np.ones((1, 588)), [1])
    assert "No probe's person is in the gallery" in run(*IDENTIFY).stderr


def test_the_gallery_is_never_held_whole():
    write("gallery", np.ones((30_000, 256)))
    write("probes", np.ones((2, 256)))
    run(*IDENTIFY)  # It loads the modules.
    tracemalloc.start()
    run(*IDENTIFY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 256 * 4 / 2


def test_unfit_files_are_refused():
    write("gallery", [[1, 0]])
    write("probes", [[1, 0, 0]])
    assert "have 3 values, but those of gallery.h5 have 2" in refused(*IDENTIFY)
    write("probes", [[1, np.nan]])
    assert refused(*IDENTIFY).startswith("probes.h5: the file is damaged")
    write("probes", [[1, 0]], [1, 2])
    assert refused(*IDENTIFY).startswith("probes.h5: the file is damaged")
    with h5py.File("probes.h5", "r+") as file:
        file.attrs["version"] = 2
    assert "version 2, and this caffepy reads 1" in refused(*IDENTIFY)
    h5py.File("probes.h5", "w").close()
    assert "not a file of embeddings" in refused(*IDENTIFY)
    assert "at most 1000" in run(*IDENTIFY, "--top", 1001, status=2).stderr
