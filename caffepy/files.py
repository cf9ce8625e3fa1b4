"""Writing files and folders that appear whole or not at all, and reading text as people save it."""

import codecs
import errno
import glob
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from caffepy.errors import UserError

StrPath = str | os.PathLike[str]

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def open_input(path: StrPath) -> BinaryIO:
    """Opens a file that the user named."""
    try:
        return open(path, "rb")
    except FileNotFoundError:
        start = "" if os.path.isabs(path) else f" Relative paths start from {os.getcwd()}."
        raise UserError(f"{path}: no such file; check the path.{start}") from None
    except IsADirectoryError:
        raise UserError(f"{path}: this is a folder; name a file.") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}.") from None
    except ValueError:
        raise UserError(f"{os.fspath(path)!r}: not a possible file name; check the path.") from None


def read_text(path: StrPath, max_bytes: int | None = None) -> str:
    """The text of a file in any of the encodings that `decode_text` knows."""
    with open_input(path) as file:
        data = file.read(-1 if max_bytes is None else max_bytes + 1)
    if max_bytes is not None and len(data) > max_bytes:
        raise UserError(
            f"{path}: larger than the limit of {max_bytes / 2**20:g} MiB; check that it is the right file."
        )
    return decode_text(data)


def decode_text(data: bytes) -> str:
    """Decodes UTF-8, UTF-16, UTF-32, GBK or Windows-1252. Every line ending becomes a line feed."""
    if encoding := _wide_encoding(data):
        text = data.decode(encoding, errors="replace")
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            # Line by line, since a file that went through several editors may mix encodings.
            text = "".join(map(decode_line, data.splitlines(keepends=True)))
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if re.match(rb"([\t-~]\0){2}", data):
        return "utf-16-le"
    if re.match(rb"(\0[\t-~]){2}", data):
        return "utf-16-be"
    return None


def decode_line(line: bytes) -> str:
    """Decodes UTF-8, GBK or Windows-1252, whichever is the first to fit."""
    # GBK would swallow an accented letter and the ASCII one after it, so it needs two high bytes in a row.
    for encoding in ("utf-8", "gb18030") if re.search(rb"[\x80-\xff]{2}", line) else ():
        try:
            return line.decode(encoding)
        except UnicodeDecodeError:
            continue
    return line.decode("cp1252", errors="replace")


def write_text(path: StrPath, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="surrogateescape"))


@contextmanager
def atomic_file(path: StrPath) -> Iterator[BinaryIO]:
    """An open file that replaces `path` if the block ends without an error."""
    with atomic_path(path) as draft, open(draft, "wb") as file:
        yield file


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """The name of an empty file with the same suffix, which replaces `path` if the block ends well."""
    if os.path.isdir(path):
        raise UserError(f"{path}: this is a folder; name a file to write.")
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    draft = draft_beside(target)
    with explain_write_errors(path):
        draft.touch(exist_ok=False)
    try:
        with explain_write_errors(path, only_about=draft):
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: StrPath) -> Iterator[Path]:
    """An empty folder that becomes `path` if the block ends well. A `path` with content is refused."""
    target = Path(os.path.realpath(path))
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise UserError(f"{path}: already exists; remove it or choose another name.")
    with draft_folder(target) as draft:
        yield draft
        for child in draft.rglob("*"):
            sync(child)
        publish(draft, target)


@contextmanager
def draft_folder(path: StrPath) -> Iterator[Path]:
    """A hidden folder beside `path` to write in. Whatever is left of it afterwards is removed."""
    draft = draft_beside(Path(path))
    with explain_write_errors(path):
        draft.mkdir()
    try:
        with explain_write_errors(path, only_about=draft):
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def draft_beside(path: Path) -> Path:
    return path.with_name(f".partial-{secrets.token_hex(4)}-{path.name[-60:]}")


def drafts_beside(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f".partial-????????-{glob.escape(path.name[-60:])}"))


def publish(draft: Path, target: Path) -> None:
    """Renames `draft`, so that even after a power cut `target` is the old thing or the whole new one."""
    sync(draft)
    os.replace(draft, target)
    sync(target.parent)


def sync(path: StrPath) -> None:
    """Waits until a file, or the entries of a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not os.path.isdir(path):  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


@contextmanager
def explain_write_errors(path: StrPath, only_about: Path | None = None) -> Iterator[None]:
    """Words a system error as one about `path`. With `only_about`, errors that name other files pass."""
    try:
        yield
    except OSError as error:
        if only_about and error.filename and not str(error.filename).startswith(str(only_about)):
            raise
        if only_about and not error.filename and error.errno not in _OUT_OF_SPACE:
            raise
        if isinstance(error, FileNotFoundError) and not Path(path).parent.is_dir():
            raise UserError(f"{path}: the folder {Path(path).parent} does not exist; create it.") from None
        remedy = "free some space" if error.errno in _OUT_OF_SPACE else "check the folder"
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise UserError(f"{path}: cannot be written: {reason}; {remedy} or write elsewhere.") from None
