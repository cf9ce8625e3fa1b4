"""Opening the files that users name, and writing files and folders that appear whole or not at all."""

import errno
import glob
import os
import secrets
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from caffepy.errors import UserError
from caffepy.text import OLD_ENCODINGS, as_written, decoded
from caffepy.urls import is_url

StrPath = str | os.PathLike[str]

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class MissingFile(UserError, RuntimeError):
    """An input is not there. A dry run can do without some."""


def open_input(path: StrPath) -> BufferedReader:
    """Opens a file that the user named."""
    try:
        return open(on_disk(os.fspath(path)), "rb")
    except FileNotFoundError:
        if is_url(os.fspath(path)):
            raise MissingFile(
                f"{path}: only a Data layer's shards may be remote; download it first."
            ) from None
        start = "" if os.path.isabs(path) else f" Relative paths start from {os.getcwd()}."
        raise MissingFile(f"{path}: no such file; check the path.{start}") from None
    except IsADirectoryError:
        raise UserError(f"{path}: this is a folder; name a file.") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}.") from None
    except ValueError:
        raise UserError(f"{os.fspath(path)!r}: not a possible file name; check the path.") from None


def on_disk(name: str, prefix: str = "") -> str:
    """`name`, or the spelling of it that exists after `prefix` if it was typed on another system."""
    if (name.isascii() and "\\" not in name) or os.path.lexists(prefix + name):
        return name
    spellings = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    for encoding in OLD_ENCODINGS:
        with suppress(UnicodeError):
            spellings.append(os.fsencode(name).decode(encoding))
        with suppress(UnicodeError):
            spellings.append(os.fsdecode(name.encode(encoding)))
    spellings += [spelling.replace("\\", "/") for spelling in spellings]
    return next((spelling for spelling in spellings if os.path.lexists(prefix + spelling)), name)


def read_text(path: StrPath, max_bytes: int | None = None) -> str:
    text = read_as_written(path, max_bytes)
    return text if "\0" in text else decoded(text)  # The caller refuses a binary file.


def read_as_written(path: StrPath, max_bytes: int | None = None) -> str:
    """The text of a file that names other files, whose names are bytes and have no encoding."""
    with open_input(path) as file:
        data = file.read(-1 if max_bytes is None else max_bytes + 1)
    if max_bytes is not None and len(data) > max_bytes:
        raise too_large(path, max_bytes)
    return as_written(data)


def obstacle_to_writing(path: str, *, is_folder: bool) -> str | None:
    """Why writing there would fail, once missing folders are made. It writes nothing."""
    if "\0" in path:
        return "it is not a possible path (write / in place of \\)"
    target = Path(os.path.abspath(path))
    nearest = next(place for place in (target, *target.parents) if os.path.lexists(place))
    if os.path.isdir(nearest) != (is_folder or nearest != target):
        return f"{nearest} is {'a' if os.path.isdir(nearest) else 'not a'} folder"
    if os.path.exists(nearest) and not os.access(nearest, os.W_OK):
        return f"{nearest} is not writable"
    return None


def too_large(path: StrPath, max_bytes: int) -> UserError:
    return UserError(
        f"{path}: larger than the limit of {max_bytes / 2**20:g} MiB; check that it is the right file."
    )


def require_writable(path: str) -> None:
    """For a file that is written only after long work."""
    if obstacle := obstacle_to_writing(path, is_folder=False):
        raise UserError(f"{path}: cannot be written: {obstacle}; write elsewhere.")
    if not Path(path).parent.is_dir():
        raise UserError(f"{path}: the folder {Path(path).parent} does not exist; create it.")


def refuse_to_replace(output: str, inputs: Iterable[StrPath]) -> None:
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise UserError(f"{output}: the output would replace one of the inputs; choose another name.")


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
        reason = os.strerror(error.errno) if error.errno else error.strerror or str(error)
        raise UserError(f"{path}: cannot be written: {reason}; {remedy} or write elsewhere.") from None
