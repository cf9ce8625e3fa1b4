import errno
import os

import pytest

from caffepy.errors import UserError
from caffepy.files import atomic_file, atomic_folder, atomic_path, decode_text, read_text, write_text

TEXT = "name: 'net'  # 卷积层\nlayer {}\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"]
)
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    assert decode_text(TEXT.replace("\n", newline).encode(encoding)) == TEXT


def test_lines_may_differ_in_encoding():
    lines = [("données\n", "cp1252"), ("人脸\n", "gbk"), ("größe\n", "utf-8")]
    assert (
        decode_text(b"".join(text.encode(encoding) for text, encoding in lines)) == "données\n人脸\ngröße\n"
    )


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
