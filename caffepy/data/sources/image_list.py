"""Lists of image files with their labels, as Caffe's ImageData and convert_imageset take them."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from caffepy import logs
from caffepy.data.images import SUFFIXES
from caffepy.data.samples import BadRecord, Sample, class_id, spread_over
from caffepy.data.sources.base import Choices, IndexedShard
from caffepy.data.sources.changes import ImageFiles
from caffepy.data.sources.paths import is_clutter
from caffepy.data.store.kept import Arrays
from caffepy.errors import UserError
from caffepy.files import on_disk, open_input, too_large
from caffepy.text import cells, decoded, lines, looks_like_text, streamed

MAX_LIST_BYTES = 4 << 30
_MAX_LINE = 8192
_LINE = re.compile(r"(.*[^\s,;])[\s,;]+\"?([-+]?[0-9]{1,18}(?:\.0*|(?:\.[0-9]*)?[eE]\+?[0-9]{1,2})?)\"?")

Entry = tuple[str, int, int]  # The path, the label and the line.


class ImageList(IndexedShard):
    row_type = np.dtype([("start", "<u8"), ("size", "<u4"), ("label", "<i4"), ("line", "<u4")])

    def scan(self, problems: list[str]) -> Arrays:
        if not looks_like_text(self.file.read(0, min(self.file.size, 1024))):
            raise UserError(
                f"{self.name}: this is not text; an image list has a path and a label on each line."
            )
        if self.file.size > MAX_LIST_BYTES:
            raise too_large(self.path, MAX_LIST_BYTES)
        with open_input(self.path) as file:
            return self._tabulate(self.entries(streamed(file), problems))

    def entries(self, text: Iterable[str], problems: list[str]) -> Iterator[Entry]:
        return _entries(text, problems)

    def key(self, index: int) -> str:
        start, size, _, _ = self.rows.item(index)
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

    def label(self, index: int) -> int:
        return int(self.rows.item(index)[2])

    def read(self, index: int) -> Sample:
        return Sample(self._images.read(index, self._image_path(index)), self.label(index))

    def place(self, index: int) -> str:
        return f"{self.name}:{self.rows.item(index)[3]}: {self._image_path(index)}"

    def stamp(self, index: int) -> int:
        try:
            status = self._images.status(index, self._image_path(index))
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

    def _image_path(self, index: int) -> str:
        root, listed = self._root, self.key(index)
        path = root + listed
        is_absolute = root and listed.startswith("/") and os.path.exists(listed) and not os.path.exists(path)
        return listed if is_absolute else path

    def _tabulate(self, entries: Iterable[Entry]) -> Arrays:
        paths = bytearray()

        def rows() -> Iterator[tuple[int, int, int, int]]:
            for path, label, line in entries:
                start = len(paths)
                paths.extend(path.encode(errors="surrogateescape"))
                yield start, len(paths) - start, label, line

        return {"rows": np.fromiter(rows(), self.row_type), "paths": np.frombuffer(paths, np.uint8)}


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
        entries = ((image, label, 0) for label, folder in enumerate(self.classes) for image in found[folder])
        self._index = {**self._tabulate(entries), "problems": np.empty(0, np.uint8), "doubt": np.array("")}

    def place(self, index: int) -> str:
        return self._image_path(index)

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


def _entries(text: Iterable[str], problems: list[str]) -> Iterator[Entry]:
    at_top = True
    for number, line in lines(text):
        if line.startswith("# ") or (line[0] == "#" and not re.search(r"[./!?]", line)):
            continue
        try:
            yield *_parse(line), number
        except BadRecord as problem:
            if at_top and is_heading(line):
                continue
            problems.append(f":{number}: {problem}")
        at_top = False


def is_heading(line: str) -> bool:
    """A title or the names of the columns."""
    return len(line) < 200 and not re.search(r"\.[^\W\d]|[/\\\0]", line)


def _parse(line: str) -> tuple[str, int]:
    if len(line) > _MAX_LINE or "\0" in line:
        raise BadRecord("this is not a line of an image list")
    match = _LINE.fullmatch(line) or _LINE.fullmatch(decoded(line).strip())  # The space may be an old one.
    if not match:
        raise BadRecord(f"expected a path and then a whole number as its label, not {line[:200]!r}")
    path = match[1]
    if path[0] == path[-1] == '"':
        path = ",".join(cells(path, ","))
    elif (longer := _LINE.fullmatch(path)) and is_image_name(longer[1]):
        raise BadRecord(f"expected one label after the path, but {line[:200]!r} has more numbers")
    if not (label := float(match[2])).is_integer():
        raise BadRecord(f"its label {match[2]} is not a whole number")
    return path, class_id(int(label))
