"""The file that `embed` writes: HDF5, with an embedding, a name and perhaps a label for each photo."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from caffepy.comm import World
from caffepy.data.outputs.row_file import row_file
from caffepy.data.samples import Array, Field, Indices, blocks, runs
from caffepy.data.sources.hdf5 import open_hdf5
from caffepy.data.sources.photos import Photos
from caffepy.errors import UserError
from caffepy.text import decoded

VERSION = 1
_FORMAT = "caffepy embeddings"


@contextmanager
def embedding_writer(
    path: str, photos: Photos, width: int, world: World
) -> Iterator[Callable[[Indices, Array], None]]:
    """All ranks enter together, and each writes its own rows."""
    fields = {"embeddings": Field((width,), np.dtype(np.float32))}
    attributes = {"format": _FORMAT, "version": VERSION}
    with row_file(path, len(photos.dataset), fields, world, attributes, partial(_describe, photos)) as write:
        yield partial(write, "embeddings")


def _describe(photos: Photos, file: Any) -> None:
    import h5py

    count = len(photos.dataset)
    names = file.create_dataset("names", (count,), h5py.string_dtype())
    for block in blocks(count):
        names[block] = [photos.name(index) for index in range(block.start, block.stop)]
    if photos.is_labelled:
        labels = photos.dataset.labels()
        if (labels == labels.round()).all():  # Others are no people, but such things as ages.
            file["labels"] = labels.astype(np.int64)
    if photos.classes:
        file.create_dataset("classes", data=list(map(decoded, photos.classes)), dtype=h5py.string_dtype())


class EmbeddingFile:
    """Reads only the rows that are asked for."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open_hdf5(path)
        attributes = dict(self._file.attrs)
        if str(attributes.get("format")) != _FORMAT:
            raise UserError(f"{path}: not a file of embeddings; `caffepy embed` writes them")
        if str(attributes.get("version")) != str(VERSION):
            raise UserError(
                f"{path}: its format has version {attributes.get('version')}, and this caffepy reads "
                f"{VERSION}; upgrade caffepy, or embed the photos again"
            )
        with self._intact():
            self.length, self.width = self._file["embeddings"].shape
            self.is_labelled = "labels" in self._file
            columns = ["names", "labels"] if self.is_labelled else ["names"]
            if not self.length or any(self._file[name].shape != (self.length,) for name in columns):
                raise ValueError

    def embeddings(self, rows: slice) -> Array:
        with self._intact():
            values = np.asarray(self._file["embeddings"][rows], np.float32)
            if not np.isfinite(values).all():
                raise ValueError
        return values

    def names(self, rows: Indices) -> Array:
        """In the shape of `rows`."""
        wanted, places = np.unique(rows, return_inverse=True)
        with self._intact():
            names = self._file["names"].asstr()
            found = [name for run in runs(wanted, len(wanted)) for name in names[_span(wanted[run])]]
        return np.array(found, object)[places]

    def people(self) -> tuple[list[str], Indices]:
        """The people, by their folders' names or else by their labels, and which of them each row shows."""
        with self._intact():
            labels, person_of_row = np.unique(self._file["labels"][:], return_inverse=True)
            people = self._file["classes"].asstr()[:][labels] if "classes" in self._file else labels
        return list(map(str, people)), person_of_row

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _intact(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, IndexError, KeyError, OSError, TypeError, ValueError):
            raise UserError(f"{self.path}: the file is damaged; embed the photos again") from None


def _span(adjacent: Indices) -> slice:
    return slice(adjacent[0], adjacent[-1] + 1)
