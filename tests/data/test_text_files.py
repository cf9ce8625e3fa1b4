"""Image lists and tables of numbers, as people save them."""

import os
from pathlib import Path

import numpy as np
import pytest

from caffepy.data.loaders.tables import TableLoader
from caffepy.data.loaders.windows import read_windows
from caffepy.data.samples import Damage
from caffepy.data.sources.base import Choices
from caffepy.data.sources.dataset import Dataset
from caffepy.errors import UserError
from caffepy.inference.pairs import read_pairs
from tests.support.cli import run
from tests.support.data import encoded, random_images, read_all

ENTRIES = [("a.jpg", 0), ("my cats/b 2, left.jpg", 12), ("猫/été.png", 3)]
TABLE = [[1.5, -2, 3], [0.004, 5, 6.25]]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def entries(text, encoding="utf-8", damage=None):
    Path("list").write_bytes(text.encode(encoding))
    Path("猫").mkdir(exist_ok=True)
    Path("猫/été.png").touch()
    (shard,) = Dataset.of_images("list", damage=damage).shards
    return [(shard.key(index), shard.label(index)) for index in range(len(shard))]


def table(text, encoding="utf-8", **choices):
    Path("table").write_bytes(text.encode(encoding))
    batch = read_all(Dataset.open("table", choices=Choices(**choices)))
    return np.column_stack([batch["image"][:, 0, 0], batch["label"]])


@pytest.mark.parametrize(
    ("top", "line", "encoding"),
    [
        ("", "{} {}\n", "utf-8"),
        ("", "{}\t{}\r\n", "utf-8-sig"),
        ("", "{}   {} \r", "utf-16"),
        ("", "  {} {}\n\n", "gbk"),
        ("path,label\n", '"{}",{}\n', "utf-8"),
        ("sep=;\nFile name;Class id\n", '"{}";"{}";;\n;;\n', "utf-8"),
        ("# made on 2024.01.02\n", "{}\xa0{}.0\n", "utf-8"),
        ("", "{} {:.18e}\n", "utf-8"),
        ("Training images\n\npath label\n", "{} {}\n", "utf-8"),
    ],
)
def test_lists_read_as_the_clean_one(top, line, encoding):
    assert entries(top + "".join(line.format(*entry) for entry in ENTRIES), encoding) == ENTRIES


@pytest.mark.parametrize(
    "line",
    [
        "b.jpg",
        "b.jpg cat",
        "b.jpg 1.5",
        "b.jpg 1,5",
        "b.jpg 1 2",
        "b.jpg 4294967296",
        "3 b.jpg",
        "x " * 10**5,
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_line_is_named_or_skipped(line, place):
    lines = ["a.jpg 0", "c.jpg 2"]
    lines.insert(place, line)
    with pytest.raises(UserError, match=f"^list:{place + 1}: "):
        entries("\n".join(lines))
    assert entries("\n".join(lines), damage=Damage(skip=True)) == [("a.jpg", 0), ("c.jpg", 2)]


@pytest.mark.parametrize(
    ("root", "listed"),
    [("d", "e/1.png"), ("d/", "e\\1.png"), ("d/e/", "/1.png"), ("d", "{}/d/e/1.png"), ("d/e/1", ".png")],
)
def test_how_a_root_and_a_path_join(tmp_path, root, listed):
    Path("d/e").mkdir(parents=True)
    Path("d/e/1.png").write_bytes(encoded(random_images(1)[0]))
    Path("list").write_text(f"{listed.format(tmp_path)} 0")
    np.testing.assert_array_equal(read_all(Dataset.of_images("list", root))["image"], random_images(1))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("  1.5  -2 3\n 4e-3   5 6.25", "utf-8"),
        ("a\tb\tprice\r\n1.5\t-2\t3\r\n\r\n.004\t+5\t6.25\r\n", "utf-16"),
        ('# houses\n"a","b","c"\n"1.5", "-2", "3",\n,,\n0.004,5,6.25,\n', "utf-8-sig"),
        ("sep=;\ngröße;b;c\n1,5;-2;3\n0,004;5;6,25\n", "cp1252"),
        ("Houses sold\n\nx 1,x 2,price\n1.5,\u22122,3\n0.004,5,6.25\n", "utf-8"),
        ("1,5 -2 3\n0,004 5 6,25\n", "utf-8"),
        ('"a, in m","b",c\n"1,5",-2,3\n"0,004",5,"6,25"\n', "utf-8"),
        ("a b\tlabel\n1.5 -2\t3\n0.004 5\t6.25\n", "utf-8"),
        ('"a" "b" "label"\n"1" 1.5 -2 3\n"Mazda RX4" 0.004 5 6.25\n', "utf-8"),
        ('"a","b","label"\n"1",1.5,-2,3\n"2",0.004,5,6.25\n', "utf-8"),
        ("0,1,2\n1.5,-2.0,3.0\n0.004,5.0,6.25\n", "utf-8"),
        ("0,1,label\n1.5,-2,3\n0.004,5,6.25\n", "utf-8"),
        ('Houses sold\n"1.5" -2 3\n"0.004" 5 6.25\n', "utf-8"),
        ("1.5\t\t-2\t3\n0.00400000\t5\t6.25\n", "utf-8"),
        ("\t1.5\t-2\t3\t\n\t0.004\t5\t6.25\t\n", "utf-8"),
        ("x,y,z\n1.5,-2,3\n0.004,5,6.25\n", "utf-8"),
    ],
)
def test_tables_read_as_the_clean_one(text, encoding):
    np.testing.assert_array_equal(table(text, encoding), np.float32(TABLE))


def test_the_label_column_is_chosen():
    assert table("7 1 2\n", label_column=0).tolist() == [[1, 2, 7]]
    assert table("label,a,b\n7,1,2\n", label_column=0).tolist() == [[1, 2, 7]]
    assert table("label,a,b\n7,1,2\n", label_column=-1).tolist() == [[7, 1, 2]]


def test_thousands_apart_by_a_no_break_space():
    assert table("1\xa0234,5\t2\n").tolist() == [[1234.5, 2]]


@pytest.mark.parametrize(
    ("text", "samples", "warning"),
    [
        ("0,1,2\n1.5,2.0,0.0\n", 1, "table:1: this line looks like pandas' header, and is left out"),
        ("# today\n# a Class b\n1 2 3\n", 1, "column 1 'class', but the label is by default the last"),
        ("y\tsepal width\tb\n1\t2\t3\n", 1, "set label_column to 0"),
        ("1\t\t3\n4\t\t6\n", 2, "a column is empty in every row"),
        ("# label comes last\n1 2 3\n", 1, "column 0 'label'"),
        ("Unnamed: 0,a,label\n7,0.5,1\n", 1, "first feature counts the rows"),
        ("0,1,2\n5,7,0\n", 2, "table:1: this line looks like pandas' header, and is read"),
        ("a label\n" + "".join(f"{n} 0.5 1\n" for n in range(1, 7)), 6, "first feature counts the rows"),
    ],
)
def test_a_doubtful_table_gets_a_warning(text, samples, warning, capsys):
    assert len(table(text)) == samples
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize("name", [b"caf\xe9", "人脸".encode("gbk"), "写真".encode("shift_jis")])
def test_names_that_are_not_utf8_in_every_kind_of_list(name):
    image, text = encoded(random_images(1)[0]), os.fsdecode(name)
    Path(f"{text}.png").write_bytes(image)
    Path("list").write_bytes(name + b".png 4")
    assert read_all(Dataset.of_images("list"))["label"].tolist() == [4]
    for backend in ("lmdb", "webdataset", "hdf5"):
        run("convert_imageset", ".", "list", f"{text}.{backend}", "--backend", backend)
        assert read_all(f"{text}.{backend}")["label"].tolist() == [4]
    assert Dataset.open(f"{text}.lmdb").shards[0].key(0) == f"00000000_{text}.png"

    Path("list").write_bytes(name + b".hdf5")
    assert len(TableLoader("list", ["label"], np.dtype("f4"))) == 1
    Path("list").write_bytes(b"# 0\n%s.png\n3 8 10\n0\n" % name)
    assert read_windows("list", "")[0] == [f"{text}.png"]
    Path("list").write_bytes(b"%s.png %s.png 1\n" % (name, name) * 2)
    assert read_pairs("list").photos[0].read() == image


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n4 5\n", "table:2: it has 2 numbers"),
        ("1 2 3\n4 NaN 6\n", "table:2: its value 2 is 'NaN'"),
        ("1,,3\n4,5,6\n", "table:1: its value 2 is ''"),
        ("1\t\t3\t0\n4\t5\t\t1\n", "table:1: it has 3 numbers, where the table has 4"),
        ("\t2\t0\n4\t5\t\n", "table:1: it has 2 numbers, where the table has 3"),
        ("1\t\t3\n4\t5\t6\n", "table:1: it has 2 numbers"),
        ("1 2 1e99\n", "table:1: its value 3"),
        ("1 2 16777217\n", "table:1: .*would be rounded"),
        ("1\t1,234\t3\n2\t5\t6\n", "table:1: .*'1,234'"),
        ("1.5;1,234;3\n", "table:1: .*'1,234'"),
        (",a,b\n0,1.5,2\n", "table:1: .*first column has no name"),
        ("1,2,3\n#DIV/0!,5,6\n", "table:2: .*#DIV/0!"),
        ("a,b,c\n1,2,\n4,5,\n", "table:2: it has 2 numbers"),
        ("1,2,3,seen\n", "table:1: its value 4 is 'seen'"),
        ("a.jpg 0\n", "ImageData"),
        ("label,pixel1,pixel2\n1,2,3\n", "column 0 'label'.*set label_column to 0"),
        ("label,a,b\n-,mm,kg\n1,2,3\n", "column 0 'label'"),
        ("label,0,1\n1,2,3\n", "column 0 'label'"),
        ("\t0\t1\n0\t1.5\t2\n", "table:2: it has 3 numbers"),
        (",0,1\n0,1.5,2\n", "table:1: .*first column has no name"),
        ("a\tb\tlabel\n1\t2\t\n", "table:2: it has 2 numbers"),
        ("\ta\tlabel\n0\t1.5\t2\n", "table:2: it has 3 numbers"),
        ("a\tlabel\n1 234\t2\n", "table:2: it has 3 numbers"),
    ],
)
def test_bad_tables_name_the_line(text, message):
    with pytest.raises(UserError, match=message):
        table(text)


def test_shards_as_split_makes_them():
    rows = np.arange(30).reshape(10, 3)
    lines = ["a b c\n", *(f"{a} {b} {c}\n" for a, b, c in rows)]
    for number, suffix in enumerate(["aa", "ab", "ac"]):
        Path(f"housing.data.{suffix}").write_text("".join(lines[4 * number : 4 * number + 4]))
    batch = read_all("housing.data.*")
    np.testing.assert_array_equal(batch["image"][:, 0, 0], rows[:, :2])
    np.testing.assert_array_equal(batch["label"], rows[:, 2])


def test_shards_whose_columns_are_in_another_order():
    Path("1.csv").write_text("a,b,label\n1,2,0\n")
    Path("2.csv").write_text("b,a,label\n2,1,0\n")
    with pytest.raises(UserError, match=r"2\.csv: its columns are in another order than in 1\.csv"):
        read_all("*.csv")
