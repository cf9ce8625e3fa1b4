import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from caffepy.data.alignment import aligned
from caffepy.data.images import Decoding
from caffepy.inference import ijb
from caffepy.inference.scores import score
from tests.support.cli import refused, run, spawn
from tests.support.faces import NET_FLAGS, SIDE, landmark_lines, plain_embedding, read, write_faces

VERIFY = ("verify", *NET_FLAGS, "--ijb", "set", "--json")
FACES, MEMBERS, PAIRS = (
    Path(f"set/meta/ijbc_{ending}.txt")
    for ending in ("name_5pts_score", "face_tid_mid", "template_pair_label")
)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """Thirty templates of ten people, with sparse ids. Their photos are mixed, and they share media ids."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ijb, "_LINES_AT_ONCE", 100)
    random = np.random.default_rng(0)
    ids = random.choice(200_000, 30, replace=False)
    members = random.permutation([*range(30), *random.integers(30, size=71)])
    names = [f"{row + 1}.png" for row in range(len(members))]
    media, scores = random.integers(2, size=len(names)), random.uniform(0.1, 1, len(names)).round(3)
    landmarks = write_faces("set/loose_crop", names, members % 10)
    FACES.parent.mkdir()
    FACES.write_text(landmark_lines(names, landmarks, scores))
    MEMBERS.write_text("".join(map("{} {} {}\n".format, names, ids[members], media)))
    PAIRS.write_text(
        "".join(f"{ids[a]} {ids[b]} {a % 10 == b % 10:d}\n" for a, b in combinations(range(30), 2))
    )
    return list(zip(names, landmarks, scores, ids[members], media, strict=True))


def test_scores_agree_with_plain_numpy_alone_and_on_three_ranks(photos):
    by_template = {}
    for name, points, detector_score, template, media in photos:
        face = aligned(read(f"set/loose_crop/{name}"), np.float32(points), Decoding(3, (SIDE, SIDE)))
        by_template.setdefault(template, {}).setdefault(media, []).append(
            plain_embedding(face) * detector_score
        )
    sums = {key: sum(np.mean(rows, axis=0) for rows in media.values()) for key, media in by_template.items()}
    unit = {key: row / np.linalg.norm(row) for key, row in sums.items()}
    pairs = np.loadtxt(PAIRS, int)
    cosines = np.array([unit[first] @ unit[second] for first, second, _ in pairs])
    genuine, impostor = cosines[pairs[:, 2] == 1], cosines[pairs[:, 2] == 0]
    curve = [((impostor >= at).mean(), (genuine >= at).mean()) for at in [*cosines, 2]]

    result = run(*VERIFY, "--far", "0.3,0.15,1e-2,1e-6", "--plot", "roc.png")
    scores = json.loads(result.stdout)
    assert scores["tar_at_far"] == {
        rate: max(tar for far, tar in curve if far <= float(rate))
        for rate in ("0.3", "0.15", "0.01", "1e-06")
    }
    assert scores["auc"] == (genuine[:, None] > impostor).mean()
    assert 0.55 < scores["auc"] < 1
    assert "405 impostor pairs cannot measure a FAR of 1e-06" in result.stderr
    assert spawn(*VERIFY, "--far", "0.3,0.15,1e-2,1e-6", ranks=3).stdout == result.stdout


def test_one_false_accept_in_a_million():
    distance = np.array([0.5, 1.5, 2.5, 3.5, *range(1, 1_000_001)])
    scores = score(distance, np.arange(len(distance)) < 4, 10, (1e-6, 2e-6, 9e-7))
    assert scores.tar_at_far == {"1e-06": 0.5, "2e-06": 0.75, "9e-07": 0.25}


def test_lists_that_went_through_a_spreadsheet_give_the_same():
    clean = run(*VERIFY).stdout
    assert list(json.loads(clean)["tar_at_far"]) == ["0.1", "0.01", "0.001", "0.0001", "1e-05", "1e-06"]
    for path in (FACES, MEMBERS, PAIRS):
        text = "first;second;third\n\n" + path.read_text().replace(" ", ";")
        path.with_name(path.name.replace("ijbc", "ijbb")).write_text(text, "utf-16", newline="\r\n")
        path.unlink()
    assert run(*VERIFY).stdout == clean


@pytest.mark.parametrize(
    ("path", "number", "line", "message"),
    [
        (PAIRS, 1, "12 x", "label.txt:1: expected 'template1 template2 1|0'"),
        (PAIRS, 201, "rubbish", "label.txt:201: expected"),
        (PAIRS, 230, "5 6 2", "label.txt:230: expected"),
        (PAIRS, 230, "999999 999999 1", "label.txt:230: template 999999 has no photos"),
        (
            MEMBERS,
            7,
            "8.png 1 1",
            "mid.txt:7: it names '8.png', but set/meta/ijbc_name_5pts_score.txt:7 names",
        ),
        (MEMBERS, 7, "7.png 1.5 1", "mid.txt:7: the template and the media must be whole"),
        (MEMBERS, 101, "", "mid.txt: it ends after 100 photos"),
        (FACES, 9, "9.png 1 2", "score.txt:9: expected"),
    ],
)
def test_a_damaged_line_is_named(path, number, line, message):
    lines = path.read_text().split("\n")
    lines[number - 1] = line
    path.write_text("\n".join(lines))
    assert message in refused(*VERIFY)


def test_photos_folders_and_flags_are_checked():
    assert "would replace one of the inputs" in refused(*VERIFY, "--plot", "set/loose_crop/3.png")
    assert "absent: it has no meta/ijbb_name_5pts_score.txt" in refused(*VERIFY, "--ijb", "absent")
    assert "rates between 0 and 1" in run(*VERIFY, "--far", "1e-4,1", status=2).stderr
    Path("set/loose_crop/3.png").write_text("no photo")
    assert refused(*VERIFY).startswith("set/loose_crop/3.png: it is not an image")
    Path("set/loose_crop/3.png").unlink()
    assert "score.txt:3: there is no photo set/loose_crop/3.png" in refused(*VERIFY)
