"""Folders and arrays that are made once for each version of a source.

They live in the user's cache folder, since the data's own may be read-only.
"""

import ctypes
import fcntl
import hashlib
import mmap
import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from caffepy import logs
from caffepy.data.samples import Array
from caffepy.errors import UserError
from caffepy.files import explain_write_errors, publish, sync

Arrays = dict[str, Array]

_LAYOUT_VERSION = 1
_SMALL = 1 << 20  # A smaller file is indexed faster than its index is found, and read rather than mapped.


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii((_LAYOUT_VERSION, *parts)).encode()).hexdigest()[:20]


def version_of(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does, even if its modification time is put back."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def kept_arrays(source: Path, purpose: object, version: object, build: Callable[[], Arrays]) -> Arrays:
    """Arrays that depend only on a version of `source` and on `purpose`. Large ones are shared by mapping."""
    if source.stat().st_size < _SMALL:
        return build()

    def save(folder: Path) -> None:
        arrays = built()
        for name, array in arrays.items():
            np.save(folder / name, array)
        (folder / "names").write_text(" ".join(arrays))

    def load(folder: Path) -> Arrays:
        return {name: _load(folder / f"{name}.npy") for name in (folder / "names").read_text().split()}

    built, identity = cache(build), (os.path.realpath(source), purpose)
    for _ in range(2):
        try:
            return load(kept_folder("indexes", identity, version, save))
        except (OSError, ValueError, EOFError):  # The kept index is damaged.
            forget("indexes", identity, version)
        except UserError:  # If it is not the store's fault, building raises it again.
            break
    arrays = built()
    _warn_of_unkept_indexes(os.environ.get("CAFFEPY_STORE", "the store"))
    return arrays


@cache
def _warn_of_unkept_indexes(store: str) -> None:
    logs.warning(f"Indexes cannot be kept in {store}, so each run makes them; free it, or set CAFFEPY_STORE")


def kept_folder(kind: str, identity: object, version: object, fill: Callable[[Path], None]) -> Path:
    """A folder that one process fills while the others wait. It replaces this host's earlier version.

    Other hosts' versions stay: nodes that share a home folder may have their own copies at one path."""
    home = store_folder() / kind / digest(identity)
    folder = home / digest(version)
    if folder.exists():
        return folder
    with explain_write_errors(home, only_about=home):
        home.mkdir(parents=True, exist_ok=True)
        with locked(home / "lock") as alone:
            if not folder.exists():
                note = home / f"host-{digest(socket.gethostname())}"  # A link to this host's version.
                for old in home.glob(f"{note.name}*") if alone else ():  # Drafts of killed processes too.
                    shutil.rmtree(old.resolve(), ignore_errors=True)
                _make(folder, fill, draft_prefix=note.name)
                with suppress(OSError):  # Without it, an outdated version only takes up space.
                    note.unlink(missing_ok=True)
                    note.symlink_to(folder.name)
    return folder


def forget(kind: str, identity: object, version: object) -> None:
    shutil.rmtree(store_folder() / kind / digest(identity) / digest(version), ignore_errors=True)


def store_folder() -> Path:
    if chosen := os.environ.get("CAFFEPY_STORE"):
        return Path(chosen)
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "caffepy")
    with suppress(OSError):
        usual.mkdir(mode=0o700, parents=True, exist_ok=True)
    return (
        usual if os.access(usual, os.W_OK) else private_folder(Path(tempfile.gettempdir()), "caffepy-store")
    )


def private_folder(parent: Path, stem: str) -> Path:
    """A folder of this user's alone, in a place where anyone may write."""
    folder = parent / f"{stem}-{os.getuid()}"
    with explain_write_errors(folder):
        parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise UserError(f"{folder}: other users own it or may use it; remove it, or set its mode to 700.")
    return folder


def _make(folder: Path, fill: Callable[[Path], None], draft_prefix: str) -> None:
    draft = Path(tempfile.mkdtemp(prefix=draft_prefix, dir=folder.parent))
    try:
        fill(draft)
        for file in draft.iterdir():
            sync(file)
        try:
            publish(draft, folder)
        except OSError:
            if not folder.exists():  # Without locks, another process may have been first.
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Tells whether the lock is held: some cluster file systems have none."""
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            held = True
        except OSError:
            held = False
        try:
            yield held
        finally:
            if held:  # Closing the file would leave it locked by any child that was forked meanwhile.
                fcntl.flock(file, fcntl.LOCK_UN)


def _load(path: Path) -> Array:
    if (size := path.stat().st_size) <= _SMALL:
        return np.asarray(np.load(path))
    # Python's own mapping holds its file open, and there is an index for each shard.
    layout, libc = np.load(path, mmap_mode="r"), ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    with path.open("rb") as file:
        length = ctypes.c_size_t(size)
        address = libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), ctypes.c_long(0))
    if address == -1:
        return np.array(layout)
    pages = (ctypes.c_char * size).from_address(address)
    weakref.finalize(pages, libc.munmap, ctypes.c_void_p(address), length).atexit = False
    return np.ndarray(layout.shape, layout.dtype, memoryview(pages).toreadonly(), layout.offset)
