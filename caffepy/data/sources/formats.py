"""The formats, and how to tell them apart. A new one is a module here and a line in the tables below."""

from collections.abc import Callable
from pathlib import Path

from caffepy.data.images import suffix_of
from caffepy.data.sources import hdf5, leveldb, lmdb, mxrecord, recordio, text, webdataset
from caffepy.data.sources.base import Choices, Shard, Writer
from caffepy.errors import UserError
from caffepy.files import open_input
from caffepy.text import looks_like_text
from caffepy.urls import is_url

READERS: dict[str, Callable[[str, Choices], Shard]] = {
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
    (0, hdf5.MAGIC, "hdf5"),
    (257, b"ustar", "webdataset"),
    *((0, magic, "webdataset") for magic in webdataset.COMPRESSIONS),
]


def open_shard(name: str, backend: str | None, choices: Choices) -> Shard:
    found = recognise(name)
    if backend and found not in (backend, "text", None):
        raise UserError(
            f"{name}: this is {found.upper()}, not {backend.upper()}; correct or remove the backend."
        )
    if not (backend := backend or found):
        raise UserError(
            f"{name}: not a dataset in a known format ({', '.join(READERS)}); "
            "check the path, or make one with caffepy convert_imageset."
        )
    return READERS[backend](name, choices)


def recognise(name: str) -> str | None:
    if is_url(name):
        return "webdataset"
    path = Path(name)
    if path.is_dir():
        if (path / "data.mdb").exists():
            return "lmdb"
        if (path / "CURRENT").exists():
            return "leveldb"
        raise UserError(f"{name}: this folder is not a database; make one with caffepy convert_imageset.")
    if path.exists() and not path.is_file():
        raise UserError(f"{name}: a pipe or a device cannot be a source; save the data to a file.")
    with open_input(path) as file:
        start = file.read(1024)
    for offset, signature, backend in _SIGNATURES:
        if start.startswith(signature, offset):
            return backend
    if path.suffix == ".tar":  # The oldest tars and empty ones have no signature.
        return "webdataset"
    return "text" if looks_like_text(start) and not suffix_of(start) else None
