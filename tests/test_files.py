import errno
import os

import pytest

from caffepy.errors import UserError
from caffepy.files import atomic_file, atomic_folder, atomic_path, read_text, write_text

TEXT = "name: 'net'  # 卷积层\nlayer {}\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"]
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "text").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "text") == TEXT


def test_lines_may_differ_in_encoding(tmp_path):
    lines = {
        "niño\n": "cp1252",
        "größe\n": "cp1252",
        "人脸\n": "gbk",
        "/home/张/db\n": "gbk",
        "été\n": "utf-8",
    }
    (tmp_path / "text").write_bytes(b"".join(text.encode(encoding) for text, encoding in lines.items()))
    assert read_text(tmp_path / "text") == "".join(lines)


def test_reading_names_what_is_wrong(tmp_path):
    with pytest.raises(UserError, match="absent: no such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(UserError, match="is a folder"):
        read_text(tmp_path)
    write_text(tmp_path / "long", "x" * 11)
    assert read_text(tmp_path / "long", max_bytes=11) == "x" * 11
    with pytest.raises(UserError, match="larger than the limit"):
        read_text(tmp_path / "long", max_bytes=10)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.txt"
    write_text(path, "old")
    with pytest.raises(UserError, match=r"out\.txt: cannot be written: No space"), atomic_file(path) as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, "full")
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["out.txt"]


def test_errors_about_other_files_are_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), atomic_file(tmp_path / "out"):
        (tmp_path / "input").read_bytes()


def test_replacing_keeps_links_permissions_and_the_suffix(tmp_path):
    real, link = tmp_path / "real.png", tmp_path / "link.png"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real)
    with atomic_path(link) as draft:
        assert draft.suffix == ".png"
        draft.write_text("new")
    assert link.is_symlink() and real.read_text() == "new"
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="absent does not exist"):
        write_text(tmp_path / "absent" / "out", "")


def test_a_folder_appears_only_when_complete(tmp_path):
    target = tmp_path / "db"
    with pytest.raises(KeyboardInterrupt), atomic_folder(target) as draft:
        (draft / "data").write_text("half")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == []
    with atomic_folder(target) as draft:
        (draft / "data").write_text("whole")
        assert not target.exists()
    with pytest.raises(UserError, match="already exists"), atomic_folder(target):
        pass
    assert (target / "data").read_text() == "whole"


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (b"caf\xe9", b"caf\xe9"),
        (b"\x8e\xca\x90^", b"\x8e\xca\x90^"),
        (b"caf\xe9", "café".encode()),
        ("人脸".encode("gbk"), "人脸".encode()),
        ("café".encode(), b"caf\xe9"),
        ("café".encode(), "cafe\u0301".encode()),
        (b"a\\caf\xe9", "a/café".encode()),
        (b"a\\b", b"a\\b"),
    ],
)
def test_a_name_from_another_system_is_found(tmp_path, monkeypatch, typed, stored):
    monkeypatch.chdir(tmp_path)
    os.mkdir("a")
    write_text(os.fsdecode(stored), "found")
    assert read_text(os.fsdecode(typed)) == "found"


def test_the_name_as_written_comes_first(tmp_path):
    write_text(tmp_path / "café", "other")
    write_text(tmp_path / os.fsdecode(b"caf\xe9"), "as written")
    assert read_text(tmp_path / os.fsdecode(b"caf\xe9")) == "as written"
