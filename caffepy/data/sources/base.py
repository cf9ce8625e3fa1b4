"""What a format provides: a shard that reads sample i, and a writer."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from caffepy.data.samples import Array, BadRecord, Label, Sample, class_id
from caffepy.data.sources.changes import Watch, checked_after
from caffepy.data.sources.open_files import File
from caffepy.data.store.kept import Arrays, kept_arrays, version_of

_INDEX_VERSION = 2  # Raise it whenever a file would now give other samples.
ANY_LABELS = "--backend hdf5 or recordio holds any labels"


@dataclass(frozen=True)
class Choices:
    """Which parts of a record are the image and the label, in the formats that leave it open."""

    image_field: str = ""
    label_field: str = ""
    label_column: int | None = None  # None: the last, unless the header says otherwise.
    root_folder: str = ""
    labelled: bool = True  # Without it, a record that has no label gets 0.


class Shard:
    """One file or database. Opening it is cheap, and `read` may be called from several threads."""

    streamed: ClassVar[bool] = False  # Whether such shards are meant to be read front to back.
    holds_datums: ClassVar[bool] = False
    leaves_open: ClassVar[tuple[str, ...]] = ()  # The choices of image and label that it follows.
    keeps_index = True  # Whether what it works out from the file is kept in the store.

    def __init__(self, name: str, path: Path, choices: Choices) -> None:
        self.name = name  # For messages.
        self.path = path
        self.choices = choices
        self.watches = [Watch(path, name)] if path.is_file() else []

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, index: int) -> Sample:
        raise NotImplementedError

    def place(self, index: int) -> str:
        """Where a record is, for a message."""
        raise NotImplementedError

    def prepare(self) -> list[str]:
        """Does the slow work that reading needs, and lists the damage that was found on the way."""
        return []

    def index_bytes(self) -> int:
        return 0

    def doubts(self) -> list[str]:
        """What was read in one way and may be meant in another."""
        return []

    def check_agrees_with(self, first: "Shard") -> None:
        """Refuses a shard whose values mean something else than those of the source's first."""

    def check_unchanged(self) -> None:
        for watch in self.watches:
            watch.check()

    def read_ahead(self) -> None:
        """Says that the neighbours of each record read will soon be wanted too."""

    def first(self, count: int) -> Iterable[Callable[[], Sample]]:
        """Readers of the first few samples, which tell the shape of the rest."""
        return (partial(self.read, index) for index in range(min(count, len(self))))

    def key(self, index: int) -> str:
        """The name that the record has, if the format gives it one."""
        return ""

    def label(self, index: int) -> Label:
        return self.read(index).label

    def labels(self) -> Array:
        """Every label, as float64. A record that cannot be read has NaN."""

        def build() -> Arrays:
            with checked_after([self.check_unchanged]):
                return {"labels": self.read_labels()}

        return self._kept("labels", build)["labels"]

    def read_labels(self) -> Array:
        """The slow work behind `labels`, which keeps the result."""

        def label(index: int) -> float:
            try:
                return float(np.ravel(self.label(index))[0])
            except BadRecord:
                return np.nan

        return np.fromiter(map(label, range(len(self))), np.float64, len(self))

    @cached_property
    def version(self) -> object:
        """Differs whenever the samples may."""
        with checked_after([self.check_unchanged]):
            return _INDEX_VERSION, os.path.realpath(self.path), version_of(self.path), self.depends_on()

    def depends_on(self) -> object:
        """Whatever decides the samples besides the file and the choices."""
        return None

    def stamp(self, index: int) -> int:
        """Changes whenever a sample does, if it can without `version` changing."""
        return 0

    def _kept(self, purpose: str, build: Callable[[], Arrays]) -> Arrays:
        if not self.keeps_index:
            return build()
        return kept_arrays(self.path, (purpose, self.choices), self.version, build)


class IndexedShard(Shard):
    """A shard whose records are found by one pass over the file. The result is kept between runs."""

    row_type: ClassVar[DTypeLike]
    _index: Arrays | None = None
    _doubt = ""  # `scan` may set it.

    def scan(self, problems: list[str]) -> Arrays:
        """The index, with one of `rows` for each sample. Damage is added to `problems`."""
        raise NotImplementedError

    @property
    def index(self) -> Arrays:
        # Not a cached_property: in Python 3.11 its one lock would index the shards one after another.
        if self._index is None:
            self._index = self._kept(type(self).__name__, self._build_index)
        return self._index

    @cached_property
    def rows(self) -> Array:
        return self.index["rows"]

    @cached_property
    def file(self) -> "File":
        return File(self.path)

    def __len__(self) -> int:
        return len(self.rows)

    def prepare(self) -> list[str]:
        problems = self.index["problems"].tobytes().decode(errors="replace")
        return [f"{self.name}{problem}" for problem in problems.split("\0")[:-1]]

    def index_bytes(self) -> int:
        return sum(array.nbytes for array in self.index.values())

    def doubts(self) -> list[str]:
        doubt = self.index["doubt"].item()
        return [f"{self.name}{doubt}"] if doubt else []

    def read_ahead(self) -> None:
        self.file.reads_ahead = True

    def labels(self) -> Array:
        if "label" in (self.rows.dtype.names or ()):
            return self.rows["label"].astype(np.float64)
        return super().labels()

    def _build_index(self) -> Arrays:
        problems: list[str] = []
        with checked_after([self.check_unchanged]):
            arrays = {**self.scan(problems), "doubt": np.array(self._doubt)}
        joined = "".join(problem.replace("\0", "") + "\0" for problem in problems)
        return {**arrays, "problems": np.frombuffer(joined.encode(errors="replace"), np.uint8)}


class Writer:
    """Writes one shard at `path`, which does not exist yet. Keys come in ascending order."""

    suffix: ClassVar[str] = ""  # A format without one is a folder.
    holds_files: ClassVar[bool] = True  # Whether it can hold image files as well as pixels,
    prefers_files: ClassVar[bool] = False  # and whether it does unless told otherwise.

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def storable(sample: Sample) -> Sample:
        """The sample in a form that the format holds. This is the slow part, so threads do it."""
        return sample

    @staticmethod
    def companions(path: Path) -> list[Path]:
        """The files that are written beside `path`."""
        return []

    def add(self, key: str, sample: Sample) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def write_error(folder: Path, error: Exception) -> OSError:
    """A database library's error as the system's. They call a short write to a full disk many things."""
    is_full = "No space" in str(error) or shutil.disk_usage(folder.parent).free < 1 << 20
    return OSError(errno.ENOSPC if is_full else None, str(error), str(folder))


def stored_label(label: Label) -> Array:
    """In 32 bits, unless that would change a whole number."""
    wide = np.asarray(label)
    narrow = wide.astype(np.float32 if wide.dtype.kind == "f" else np.int32)
    return narrow if ((narrow == wide) | (wide != np.round(wide))).all() else wide


def whole_label(label: Label, holder: str) -> int:
    """A label for a format that holds only class ids."""
    if np.size(label) != 1 or not float(value := np.ravel(label)[0]).is_integer():
        raise BadRecord(
            f"its label {label} is not one whole number, which is all that {holder} holds; {ANY_LABELS}"
        )
    return class_id(int(value))
