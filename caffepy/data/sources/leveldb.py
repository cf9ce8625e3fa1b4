"""LevelDB databases of Datums.

Only one process may open a LevelDB, it must be able to write there, and it cannot ask for the i-th record.
So the records are copied to a local LMDB on first use.
"""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from caffepy import logs
from caffepy.data.samples import Sample
from caffepy.data.sources.base import Choices, Writer, write_error
from caffepy.data.sources.changes import Watch
from caffepy.data.sources.datum import serialize_datum
from caffepy.data.sources.lmdb import LmdbShard, LmdbWriter
from caffepy.data.store.kept import kept_folder, version_of
from caffepy.errors import UserError
from caffepy.extras import require

_OPEN_FILES = 74  # The fewest that the library allows.


def open_leveldb(name: str, path: Path, choices: Choices) -> LmdbShard:
    files = sorted(file for file in path.resolve().iterdir() if not file.name.startswith("LO"))
    version = [(file.name, version_of(file)) for file in files]
    copy = kept_folder("copies", os.path.realpath(name), version, lambda folder: _copy(name, files, folder))
    shard = LmdbShard(name, copy, choices)
    shard.watches.append(Watch(path / "CURRENT", name))  # Whoever opens the database writes this anew.
    return shard


def _copy(name: str, files: list[Path], folder: Path) -> None:
    plyvel = require("plyvel", "leveldb")
    logs.info(f"Copying {name} to a local LMDB, once")
    with tempfile.TemporaryDirectory(dir=folder) as twin, closing(LmdbWriter(folder)) as writer:
        for file in files:  # Opening rewrites everything but the tables.
            (os.symlink if file.suffix in (".ldb", ".sst") else shutil.copyfile)(file, Path(twin, file.name))
        try:
            with closing(
                plyvel.DB(os.fsencode(twin), paranoid_checks=True, max_open_files=_OPEN_FILES)
            ) as database:
                for key, value in database.iterator(verify_checksums=True, fill_cache=False):
                    writer.put(key, value)
        except plyvel.Error as error:
            raise UserError(f"{name}: not a usable LevelDB: {error}. Copy or convert it again.") from None


class LeveldbWriter(Writer):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._plyvel = require("plyvel", "leveldb")
        try:
            self._database = self._plyvel.DB(bytes(path), create_if_missing=True, max_open_files=_OPEN_FILES)
        except self._plyvel.Error as error:
            raise write_error(path, error) from None

    def add(self, key: str, sample: Sample) -> None:
        try:
            self._database.put(key.encode(errors="surrogateescape"), serialize_datum(sample))
        except self._plyvel.Error as error:
            raise write_error(self.path, error) from None

    def close(self) -> None:
        self._database.close()
