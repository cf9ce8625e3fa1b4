"""Lists of image files with their labels, as Caffe's ImageData and convert_imageset take them."""

import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from caffepy import logs
from caffepy.data.images import SUFFIXES
from caffepy.data.samples import Array, BadRecord, Label, Sample, blocks, spread_over
from caffepy.data.sources.base import Choices, IndexedShard
from caffepy.data.sources.changes import ImageFiles
from caffepy.data.sources.list_lines import (
    Entry,
    parsed_lines,
    path_and_class,
    path_and_labels,
    with_equal_counts,
)
from caffepy.data.sources.paths import is_clutter
from caffepy.data.store.kept import Arrays
from caffepy.errors import UserError
from caffepy.files import on_disk, open_input, too_large
from caffepy.text import looks_like_text, streamed

MAX_LIST_BYTES = 4 << 30
_ENDS_IN_A_NUMBER = re.compile(r"[\s,;][-+.0-9]+$")
_FEWEST_FRACTIONS = 10  # Fewer, among class ids, are taken for slips.


class ImageList(IndexedShard):
    """Its labels are int32 if all are whole, and otherwise float32."""

    row_type = np.dtype([("start", "<u8"), ("size", "<u4"), ("line", "<u4")])

    @classmethod
    def open(cls, listing: str, root_folder: str = "") -> Self:
        open_input(listing).close()
        return cls(listing, Path(on_disk(listing)), Choices(root_folder=on_disk(root_folder)))

    def depends_on(self) -> object:
        return "a table of labels"  # An index of release 0.1.0 has none, and is made anew.

    def scan(self, problems: list[str]) -> Arrays:
        if not looks_like_text(self.file.read(0, min(self.file.size, 1024))):
            raise UserError(
                f"{self.name}: this is not text; an image list has a path and a label on each line."
            )
        if self.file.size > MAX_LIST_BYTES:
            raise too_large(self.path, MAX_LIST_BYTES)
        with open_input(self.path) as file:
            return self._tabulate(self.entries(streamed(file), problems), problems)

    def entries(self, text: Iterable[str], problems: list[str]) -> Iterator[Entry]:
        return with_equal_counts(parsed_lines(text, path_and_labels, problems), problems)

    def key(self, index: int) -> str:
        start, size, _ = self.rows.item(index)
        return on_disk(os.fsdecode(self.index["paths"][start : start + size].tobytes()), self._root)

    def spread_paths(self, most: int) -> list[str]:
        """Those of up to `most` images from all over the list, made absolute."""
        names, rows = self.index["paths"], self.rows[spread_over(len(self), most)]
        spans = zip(rows["start"].tolist(), rows["size"].tolist(), strict=True)
        root = os.path.join(os.getcwd(), self._root)
        listed = (os.fsdecode(names[start : start + size].tobytes()) for start, size in spans)
        return [
            os.path.normpath(name if name[:1] == "/" and not self._root else root + name) for name in listed
        ]

    def label(self, index: int) -> Label:
        table = self.index["labels"]
        label: Label = table.item(index) if table.shape[1] == 1 else table[index]
        return label

    def labels(self) -> Array:
        return self.index["labels"][:, 0].astype(np.float64)

    def read(self, index: int) -> Sample:
        path = self.image_path(index)
        try:
            content = self._images.read(index, path)
        except BadRecord as problem:
            hint = "; if its last numbers are labels, put the path in quotes"
            raise BadRecord(f"{problem}{hint if _ENDS_IN_A_NUMBER.search(path) else ''}") from None
        return Sample(content, self.label(index))

    def place(self, index: int) -> str:
        return f"{self.name}:{self.rows.item(index)[2]}: {self.image_path(index)}"

    def stamp(self, index: int) -> int:
        try:
            status = self._images.status(index, self.image_path(index))
        except BadRecord:
            return -1
        return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    @cached_property
    def _images(self) -> ImageFiles:
        return ImageFiles(len(self))

    @cached_property
    def _root(self) -> str:
        """Caffe puts nothing between the root and a path. A folder without its final slash is forgiven."""
        root = self.choices.root_folder
        return os.path.join(root, "") if os.path.isdir(root) else root

    def image_path(self, index: int) -> str:
        root, listed = self._root, self.key(index)
        path = root + listed
        is_absolute = root and listed.startswith("/") and os.path.exists(listed) and not os.path.exists(path)
        return listed if is_absolute else path

    def _tabulate(self, entries: Iterable[Entry], problems: list[str]) -> Arrays:
        paths, values = bytearray(), array("d")

        def each_row() -> Iterator[tuple[int, int, int]]:
            for path, labels, line in entries:
                start = len(paths)
                paths.extend(path.encode(errors="surrogateescape"))
                values.extend(labels)
                yield start, len(paths) - start, line

        rows = np.fromiter(each_row(), self.row_type)
        labels = np.frombuffer(values).reshape(len(rows), -1) if values else np.empty((0, 1))
        dtype, faults = _label_type(labels)
        if faults:
            problems.extend(f":{rows['line'][row]}: {fault}" for row, fault in faults.items())
            rows, labels = np.delete(rows, list(faults)), np.delete(labels, list(faults), axis=0)
        return {"rows": rows, "labels": labels.astype(dtype), "paths": np.frombuffer(paths, np.uint8)}

    def _hold(self, entries: Iterable[Entry]) -> None:
        """For a folder, whose index is made in each run."""
        self._index = {
            **self._tabulate(entries, []),
            "problems": np.empty(0, np.uint8),
            "doubt": np.array(""),
        }


class ClassList(ImageList):
    """For a reader that takes nothing but class ids."""

    def entries(self, text: Iterable[str], problems: list[str]) -> Iterator[Entry]:
        return parsed_lines(text, path_and_class, problems)


class ClassFolders(ImageList):
    """A folder of images for each class. Labels follow the sorted names of the folders."""

    def __init__(self, name: str) -> None:
        super().__init__(name, Path(name), Choices(root_folder=os.path.join(name, "")))
        if not self.path.is_dir():
            raise UserError(f"{name}: no such folder; check the path.")
        folders = sorted(child.name for child in self.path.iterdir() if child.is_dir())
        files = {folder: self._files_in(folder) for folder in folders if not is_hidden(f"{folder}/")}
        found = {folder: list(filter(is_image_name, names)) for folder, names in files.items()}
        if others := [name for names in files.values() for name in names if not is_image_name(name)]:
            logs.warning(
                f"{name}: {len(others)} file(s) not named as images, such as {others[0]}, are left out"
            )
        self.classes = [folder for folder, images in found.items() if images]
        if not self.classes:
            raise UserError(f"{name}: it has no folders of images; make one for each class, or give a list.")
        if empty := [folder for folder, images in found.items() if not images]:
            logs.warning(
                f"{name}: {len(empty)} folder(s) without images, such as {empty[0]!r}, get no label, so the "
                "labels may differ from another set's; compare their classes.txt"
            )
        self._hold(
            (image, [label], 0) for label, folder in enumerate(self.classes) for image in found[folder]
        )

    def place(self, index: int) -> str:
        return self.image_path(index)

    def _files_in(self, folder: str) -> list[str]:
        """A link to a folder is not followed, and counts as a file."""
        files = (
            file for file in Path(self.path, folder).rglob("*") if file.is_symlink() or not file.is_dir()
        )
        return sorted(name for file in files if not is_hidden(name := str(file.relative_to(self.path))))


def is_hidden(path: str) -> bool:
    return path.startswith(".") or "/." in path or is_clutter(path)


def is_image_name(text: str) -> bool:
    return text.rpartition(".")[2].lower() in SUFFIXES


def _label_type(labels: Array) -> tuple[type[np.number], dict[int, str]]:
    """For a table with a row for each line. Gives also the rows that do not fit that type, and why."""

    def rows_where(test: Callable[[Array], Array]) -> Array:
        found = (
            block.start + np.flatnonzero(test(labels[block]).any(axis=1)) for block in blocks(len(labels))
        )
        return np.concatenate([np.empty(0, np.int64), *found])

    huge = rows_where(lambda values: (values < -(2**31)) | (values >= 2**31))
    faults = dict.fromkeys(huge.tolist(), "a label does not fit 32 bits")
    fractional = rows_where(lambda values: values != np.floor(values))
    are_slips = labels.shape[1] == 1 and len(fractional) < min(_FEWEST_FRACTIONS, len(labels) / 2)
    if are_slips or not len(fractional):
        for row in fractional.tolist():
            faults[row] = (
                f"its label {labels[row, 0]} is not a whole number, where nearly all others are class ids "
                "(docs/data.md says when a list may have fractions)"
            )
        return np.int32, faults
    with np.errstate(over="ignore"):
        rounded = rows_where(
            lambda values: (values == np.floor(values)) & (values != values.astype(np.float32))
        )
    problem = "a whole label would be rounded, as a list with fractions holds 32-bit floats"
    return np.float32, dict.fromkeys(rounded.tolist(), problem) | faults
