from pathlib import Path

import numpy as np
import pytest

from caffepy.data.alignment import aligned
from caffepy.data.images import Decoding
from caffepy.data.landmarks import Landmarks
from caffepy.data.sources.dataset import Dataset
from caffepy.errors import UserError
from tests.support.cli import refused, run
from tests.support.faces import TARGETS, landmark_lines, plain_alignment, read, write_faces

POINTS = "10.5 20 30 20 20 30 12 40 28 40.25"
NAMES = ["ann/0.png", "ann/1.png", "bo/0.png"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("size", "targets"),
    [
        ((112, 112), TARGETS),
        ((224, 224), TARGETS * 2),
        ((128, 128), TARGETS + np.array([8, 0])),
        ((112, 96), TARGETS - np.array([8, 0])),
    ],
)
def test_alignment_is_the_least_squares_similarity(size, targets):
    for name, points in zip(NAMES, write_faces(".", NAMES, [0, 0, 1]), strict=True):
        actual = aligned(Path(name).read_bytes(), points, Decoding(3, size))
        error = abs(actual - plain_alignment(read(name), points, size, targets))
        # OpenCV may round a position to 1/32 pixel, which shows at the black border.
        assert error.mean() < 0.35
        assert error.max() < 8


@pytest.mark.parametrize(
    "text",
    [
        f"é 1/a b.png {POINTS}",
        f"1\nlefteye_x lefteye_y\n\n./é 1/a b.png  {POINTS} 0.9\r\n",
        f'\ufeffname,x1,y1\n"é 1\\a b.png",{POINTS.replace(" ", ",")},\n',
        f"e\u0301 1/a b.png;{POINTS.replace(' ', ';').replace('.', ',')}",
        f"# found by a detector\né 1/a b.png\t{POINTS}\né 1/a b.png\t{POINTS}",
    ],
)
def test_landmarks_as_people_save_them(text):
    Path("points.txt").write_text(text)
    assert Landmarks("points.txt").of("é 1/a b.png").ravel().tolist() == list(map(float, POINTS.split()))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b.png 1 2 3", "points.txt:2: expected 'name x1 y1"),
        (f"b.png {POINTS.replace('12', 'nan')}", "points.txt:2: expected"),
        (f"b.png n/a {POINTS}", "points.txt:2: expected"),
        (f"b.png {POINTS} 0.9", "points.txt:2: it has 11 numbers, but line 1 has 10"),
        (f"b.png {POINTS}e99", "points.txt:2: a value is past"),
        ("b.png" + " 0" * 10, "points.txt:2: the five points lie within one pixel"),
        (f"a.png {POINTS}9", "points.txt:2: line 1 gives other points"),
    ],
)
def test_a_damaged_line_is_named(line, message):
    Path("points.txt").write_text(f"a.png {POINTS}\n{line}\n")
    with pytest.raises(UserError, match=message):
        Landmarks("points.txt")


def test_convert_imageset_aligns_and_names_a_photo_without_landmarks():
    landmarks = write_faces("photos", NAMES, [0, 0, 1])
    Path("points.txt").write_text(landmark_lines(NAMES[:0:-1], landmarks[:0:-1]))
    command = ("convert_imageset", "--landmarks", "points.txt", "photos", "lmdb")
    assert refused(*command).startswith("photos/ann/0.png: points.txt has no line for 'ann/0.png'")
    assert not Path("lmdb").exists()

    run(*command, "--skip-bad")
    packed = Dataset.open("lmdb")
    for sample, name, points in zip(
        map(packed.read, range(len(packed))), NAMES[1:], landmarks[1:], strict=True
    ):
        expected = plain_alignment(read(f"photos/{name}"), points, (112, 112), TARGETS)
        assert abs(sample.content - expected).mean() < 0.35
