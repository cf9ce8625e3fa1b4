"""The formats, and how to tell them apart. A new one is a module here and a line in the tables below."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from caffepy import hdf5_files
from caffepy.data.images import suffix_of
from caffepy.data.sources import hdf5, leveldb, lmdb, mxrecord, recordio, tar, text, webdataset
from caffepy.data.sources.base import Choices, Shard, Writer
from caffepy.data.store.download import discard_copy, local_copy
from caffepy.errors import UserError
from caffepy.files import open_input
from caffepy.text import looks_like_text
from caffepy.urls import is_url, without_secrets

READERS: dict[str, Callable[[str, Path, Choices], Shard]] = {
    "lmdb": lmdb.LmdbShard,
    "leveldb": leveldb.open_leveldb,
    "webdataset": webdataset.WebDatasetShard,
    "recordio": recordio.RecordioShard,
    "mxrecord": mxrecord.MxRecordShard,
    "hdf5": hdf5.Hdf5Shard,
    "text": text.TextShard,
}

WRITERS: dict[str, type[Writer]] = {
    "lmdb": lmdb.LmdbWriter,
    "leveldb": leveldb.LeveldbWriter,
    "webdataset": webdataset.WebDatasetWriter,
    "recordio": recordio.RecordioWriter,
    "mxrecord": mxrecord.MxRecordWriter,
    "hdf5": hdf5.Hdf5Writer,
}

# The offset and the bytes that give a format away.
_SIGNATURES = [
    (16, lmdb.MAGIC, "lmdb"),
    (24, lmdb.MAGIC, "lmdb"),
    (0, recordio.MAGIC, "recordio"),
    (0, mxrecord.MAGIC, "mxrecord"),
    (257, b"ustar", "webdataset"),
    *((0, magic, "webdataset") for magic in webdataset.COMPRESSIONS),
]


def open_shard(name: str, backend: str | None, choices: Choices) -> Shard:
    if not is_url(name):
        return _open(name, Path(name), backend, choices)
    path = local_copy(name, partial(looks_whole, name))
    try:
        return open_download(name, path, backend, choices)
    except UserError:
        discard_copy(name)  # The server may do better next time.
        raise


def looks_whole(url: str, path: Path) -> bool:
    return _recognise(url, path) != "webdataset" or not tar.is_cut(path)


def open_download(url: str, path: Path, backend: str | None, choices: Choices) -> Shard:
    if _recognise(url, path) in ("text", None):
        raise UserError(f"{url}: the server sent no shard but text, such as an error page; check the URL.")
    return _open(without_secrets(url), path, backend, choices)


def _open(name: str, path: Path, backend: str | None, choices: Choices) -> Shard:
    found = _recognise(name, path)
    if backend and found not in (backend, "text", None):
        raise UserError(
            f"{name}: this is {found.upper()}, not {backend.upper()}; correct or remove the backend."
        )
    if not (backend := backend or found):
        raise UserError(
            f"{name}: not a dataset in a known format ({', '.join(READERS)}); "
            "check the path, or make one with caffepy convert_imageset."
        )
    return READERS[backend](name, path, choices)


def _recognise(name: str, path: Path) -> str | None:
    if path.is_dir():
        if (path / "data.mdb").exists():
            return "lmdb"
        if (path / "CURRENT").exists():
            return "leveldb"
        raise UserError(f"{name}: this folder is not a database; make one with caffepy convert_imageset.")
    if path.exists() and not path.is_file():
        raise UserError(f"{name}: a pipe or a device cannot be a source; save the data to a file.")
    with open_input(path) as file:
        start = file.read(hdf5_files.START_BYTES)
    for offset, signature, backend in _SIGNATURES:
        if start.startswith(signature, offset):
            return backend
    if hdf5_files.is_hdf5(start):
        return "hdf5"
    # The oldest tars and empty ones have no signature.
    if path.suffix == ".tar" or (without_secrets(name).endswith(".tar") and start[511:512] == b"\0"):
        return "webdataset"
    return "text" if looks_like_text(start[:1024]) and not suffix_of(start) else None
