import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.inference.packed import unpack
from caffepy.inference.pairs import read_pairs
from tests.support.cli import refused, run

IMAGES = [b"\xff\xd8one", b"\xff\xd8two", b"\xff\xd8one", b"\xff\xd8\x00three"]
SAME = [True, False]
AS_ARRAYS = [np.frombuffer(image, np.uint8).reshape(-1, 1).copy() for image in IMAGES]
CONTENTS = [(IMAGES, SAME), (AS_ARRAYS, np.array(SAME)), [IMAGES, list(np.array(SAME))], (IMAGES, [1, 0])]
CONTENTS += [(list(map(bytearray, IMAGES)), [1, -1])]


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize("content", CONTENTS)
def test_bin_files_of_every_kind(content, protocol):
    assert unpack(pickle.dumps(content, protocol), "lfw.bin") == (IMAGES, SAME)


def test_bin_file_from_python_2():
    strings = b"".join(b"U" + bytes([len(image)]) + image for image in IMAGES)
    assert unpack(b"\x80\x02](" + strings + b"e](\x88\x89e\x86.", "lfw.bin") == (IMAGES, SAME)


def test_a_photo_is_kept_once(tmp_path):
    (tmp_path / "lfw.bin").write_bytes(pickle.dumps((IMAGES, SAME)))
    pairs = read_pairs(str(tmp_path / "lfw.bin"))
    assert [photo.read() for photo in pairs.photos] == [IMAGES[0], IMAGES[1], IMAGES[3]]
    assert pairs.pairs.tolist() == [[0, 1], [0, 2]]


def test_a_pickle_cannot_call_anything(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match=r"lfw\.bin: .*mkdir"):
        unpack(pickle.dumps(([MakesFolder()], [])), "lfw.bin")
    assert not (tmp_path / "made").exists()


def test_too_few_images():
    with pytest.raises(UserError, match="2 pairs need 4 images, but it holds 3"):
        unpack(pickle.dumps((IMAGES[:3], SAME)), "lfw.bin")


def test_a_damaged_bin_file_is_read_or_refused_by_name():
    generator = random.Random(0)
    originals = [pickle.dumps(content, protocol) for content in CONTENTS for protocol in (2, 5)]
    refusals = 0
    for _ in range(3000):
        content = bytearray(generator.choice(originals))
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(content))
            content[at : at + generator.randint(0, 2)] = generator.randbytes(generator.randint(0, 2))
        try:
            images, same = unpack(bytes(content), "lfw.bin")
        except UserError as error:
            assert str(error).startswith("lfw.bin: ")
            refusals += 1
        else:
            assert [type(item) for item in images + same] == [bytes] * 2 * len(same) + [bool] * len(same)
    assert 1000 < refusals < 3000


@pytest.fixture
def people(tmp_path):
    for name, suffix in [("Ann", "jpg"), ("Bo Li", "png"), ("#3", "jpg")]:
        (tmp_path / name).mkdir()
        for number in (1, 2, 3):
            (tmp_path / name / f"{name}_{number:04d}.{suffix}").touch()
    return tmp_path


def listed(folder, text, encoding="utf-8"):
    (folder / "pairs.txt").write_bytes(text.encode(encoding))
    pairs = read_pairs(str(folder / "pairs.txt"))
    names = [[Path(pairs.photos[index].place).stem for index in pair] for pair in pairs.pairs]
    return names, pairs.same.tolist(), pairs.folds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "1\t1\nAnn\t1\t2\nAnn\t3\tBo Li\t1\n",
        "1\r\n\r\nAnn 1  2 \r\nAnn\t3\tBo Li\t1\t",
        "# no header\nAnn/Ann_0001.jpg Ann/Ann_0002.jpg 1\nAnn/Ann_0003.jpg\tBo Li/Bo Li_0001.png\t0\n",
        "Ann/Ann_0001.jpg Ann\\Ann_0002.jpg 1.0\nAnn/Ann_0003.jpg\tBo Li/Bo Li_0001.png\t-1\n",
        "name,imagenum1,imagenum2,\nAnn,1,2,\n,,,\nAnn, 3, Bo Li, 1\n",
        'sep=;\nPairs\n"Ann";"1";"2"\nAnn/Ann_0003.jpg;Bo Li/Bo Li_0001.png;0\n',
    ],
)
def test_pair_lists(people, text, encoding):
    expected = [["Ann_0001", "Ann_0002"], ["Ann_0003", "Bo Li_0001"]]
    assert listed(people, text, encoding) == (expected, SAME, 10)


def test_the_header_gives_the_folds(people):
    assert listed(people, "2 1\n" + "Ann 1 2\nAnn\t1\tBo Li\t1\n" * 2)[2] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("10 300\nAnn 1 2\nAnn 1 3\n", r"pairs.txt:1: the header promises 6000 pairs, but 2 follow"),
        ("Ann 1 2\nAnn 1\n", r"pairs.txt:2: expected 'name i j'"),
        ("Ann 1 2\n\nAnn 1 4\n", r"pairs.txt:3: there is no photo .*Ann_0004.jpg.*--images"),
        ("", "holds 0 pairs"),
        ("Ann/Ann_0001.jpg Ann/Ann_0002.jpg 0\nAnn/Ann_0001.jpg Ann/Ann_0003.jpg -1\n", "both 0 and -1"),
        ("a.jpg b.jpg yes\nAnn 1 2\n", "pairs.txt:1: expected"),
    ],
)
def test_bad_pair_lists(people, text, message):
    with pytest.raises(UserError, match=message):
        listed(people, text)


def test_drawn_pairs_are_distinct_balanced_and_rightly_marked(people):
    (people / "Ann/@eaDir").mkdir()
    (people / "Ann/@eaDir/thumbnail.jpg").touch()
    run("make_pairs", people, people / "pairs.txt")
    pairs = read_pairs(str(people / "pairs.txt"))
    owners = np.array([Path(photo.place).parent.name for photo in pairs.photos])[pairs.pairs]
    assert pairs.same.tolist() == (owners[:, 0] == owners[:, 1]).tolist() == [True, False] * 9
    assert len({frozenset(pair) for pair in pairs.pairs.tolist()}) == 18


def test_drawing_needs_people(people):
    assert "a folder for each" in refused("make_pairs", people / "Ann", people / "pairs.txt")
