import os
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from tests.support.cli import refused, run, spawn
from tests.support.cuda import stand_ins
from tests.support.faces import (
    NET,
    NET_FLAGS,
    SIDE,
    landmark_lines,
    plain_alignment,
    plain_embedding,
    read,
    write_faces,
)

NAMES = [f"{person}/{index}.png" for person in ("=ann", "bo 2", "zoë") for index in range(3)]
LABELS = [0, 0, 0, 1, 1, 1, 2, 2, 2]
EMBED = ("embed", *NET_FLAGS, "--output", "out.h5")


@pytest.fixture(autouse=True)
def landmarks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    landmarks = write_faces("photos", NAMES, LABELS)
    Path("points.txt").write_text(landmark_lines(NAMES, landmarks))
    return landmarks


def stored():
    with h5py.File("out.h5") as file:
        assert dict(file.attrs) == {"format": "caffepy embeddings", "version": 1}
        return {
            name: (each.asstr() if each.dtype == object else each)[:].tolist() for name, each in file.items()
        }


def resized_rows(mirror=True):
    photos = (cv2.resize(read(f"photos/{name}"), (SIDE, SIDE)) for name in NAMES)
    return [plain_embedding(photo, mirror).tolist() for photo in photos]


@pytest.mark.parametrize("mirror", [True, False])
def test_folders_of_people(mirror):
    run(*EMBED, "photos", f"--mirror={mirror}")
    classes = ["=ann", "bo 2", "zoë"]
    assert stored() == {
        "embeddings": resized_rows(mirror),
        "names": NAMES,
        "labels": LABELS,
        "classes": classes,
    }


def test_a_folder_with_loose_photos_has_no_labels():
    shutil.copy(f"photos/{NAMES[0]}", os.fsdecode(b"photos/\xe9t\xe9.png"))
    run(*EMBED, "photos")
    assert stored() == {"embeddings": [*resized_rows(), resized_rows()[0]], "names": [*NAMES, "été.png"]}


def test_lists_with_and_without_labels():
    Path("photos/paths.txt").write_text("\n".join(["file", *NAMES]))
    run(*EMBED, "photos/paths.txt")
    assert stored() == {"embeddings": resized_rows(), "names": NAMES}
    Path("labelled.txt").write_text("".join(f"{name} {7 * row}\n" for row, name in enumerate(NAMES)))
    run(*EMBED, "labelled.txt", "--images", "photos")
    assert stored() == {"embeddings": resized_rows(), "names": NAMES, "labels": list(range(0, 63, 7))}


@pytest.mark.parametrize(("backend", "names"), [("lmdb", NAMES), ("hdf5", list("012345678"))])
def test_a_data_source(backend, names):
    run("convert_imageset", "--backend", backend, "photos", "packed")
    run(*EMBED, "packed")
    assert stored() == {"embeddings": resized_rows(), "names": names, "labels": LABELS}


def test_a_data_source_without_labels():
    with h5py.File("bare.h5", "w") as file:
        file["data"] = [read(f"photos/{name}").transpose(2, 0, 1) for name in NAMES]
    run(*EMBED, "bare.h5")
    assert stored() == {"embeddings": resized_rows(), "names": list("012345678")}


def test_aligned_photos_alone_and_on_two_ranks(landmarks):
    run(*EMBED, "photos", "--landmarks", "points.txt")
    alone = stored()
    faces = map(plain_alignment, (read(f"photos/{name}") for name in NAMES), landmarks)
    assert abs(np.array(alone["embeddings"]) - list(map(plain_embedding, faces))).mean() < 0.4
    os.remove("out.h5")
    spawn(*EMBED, "photos", "--landmarks", "points.txt", ranks=2)
    assert stored() == alone


@pytest.mark.slow
def test_an_emulated_gpu_gives_the_same():
    with stand_ins():
        run(*EMBED, "photos", "--gpu", 0)
    assert stored()["embeddings"] == resized_rows()


def test_bad_input_is_named_and_the_old_output_stays():
    Path("out.h5").write_text("old")
    Path("photos/list.txt").write_text(f"{NAMES[0]}\nabsent.png\n")
    assert refused(*EMBED, "photos/list.txt").startswith("photos/list.txt:2: photos/absent.png: it cannot be")
    Path("photos/list.txt").write_text(f"{NAMES[0]}\n{NAMES[1]} 3\n")
    assert refused(*EMBED, "photos/list.txt").startswith("photos/list.txt:2: expected a photo's path alone")
    Path("photos/list.txt").write_text(f"zoë/0.pn\n{NAMES[0]}\n")
    assert refused(*EMBED, "photos/list.txt").startswith("photos/list.txt:1: expected a photo's path alone")
    Path("few.txt").write_text(Path("points.txt").read_text().partition("\n")[2])
    assert "few.txt has no line for '=ann/0.png'" in refused(*EMBED, "photos", "--landmarks", "few.txt")
    Path("nan.prototxt").write_text(NET.replace("0.5", "nan"))
    assert "=ann/0.png: blob 'row' holds NaN" in refused(*EMBED, "photos", "--model", "nan.prototxt")
    run("convert_imageset", "--gray", "photos", "grey")
    assert "it has 1 channel(s), but the net takes 3" in refused(*EMBED, "grey")
    Path("photos", NAMES[-1]).write_text("no photo")
    assert refused(*EMBED, "photos").startswith("photos/zoë/2.png: it is not an image")
    assert Path("out.h5").read_text() == "old"
    assert not list(Path().glob(".partial*"))


def test_the_output_is_checked_before_the_work():
    run("convert_imageset", "--backend", "hdf5", "photos", "packed.h5")
    os.remove("net.prototxt")
    assert "would replace one of the inputs" in refused(*EMBED, "pack*.h5", "--output", "packed.h5")
    assert "end its name in .h5" in refused(*EMBED, "photos", "--output", f"photos/{NAMES[0]}")
    assert "the folder absent does not exist" in refused(*EMBED, "photos", "--output", "absent/out.h5")
