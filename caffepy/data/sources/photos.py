"""Photos with names and perhaps labels: a folder, a list, or any other source."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from caffepy.data.images import IMAGE_SUFFIX
from caffepy.data.samples import FEW_SAMPLES, Damage
from caffepy.data.sources.base import Choices
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.image_list import ClassFolders, ClassList, ImageList, is_hidden, is_image_name
from caffepy.data.sources.list_lines import Entry, is_heading
from caffepy.errors import UserError
from caffepy.files import on_disk, open_input
from caffepy.text import as_written, decoded, lines, looks_like_text

_SNIFFED_BYTES = 1 << 14


@dataclass(frozen=True)
class Photos:
    dataset: Dataset
    is_labelled: bool
    classes: list[str] = field(default_factory=list)  # The folder that each label stands for.

    def name(self, index: int) -> str:
        """Its path or key, without the number that converters put in front; failing that, its index."""
        shard, inside = self.dataset.locate(index)
        key = shard.key(inside)
        if not isinstance(shard, ImageList):
            key = re.sub(r"^\d{8,}_", "", key)
        return decoded(key).replace("\0", "") or str(index)


def open_photos(source: str, root: str, choices: Choices) -> Photos:
    """A list's paths start from `root`, or else from the list's folder."""
    damage, path = Damage(option=None), Path(on_disk(source))
    if path.is_dir() and next(_photos_under(path), None):
        has_loose_photos = any(is_image_name(name) and not is_hidden(name) for name in os.listdir(path))
        if has_loose_photos:
            return Photos(Dataset.of(_LooseFolder(str(path)), damage), is_labelled=False)
        folders = ClassFolders(str(path))
        return Photos(Dataset.of(folders, damage), is_labelled=True, classes=folders.classes)
    if path.is_file() and (line := _first_listed_photo(path)):
        is_labelled = not is_image_name(line.strip('"'))
        list_type = ClassList if is_labelled else _PathList
        listing = list_type(source, path, Choices(root_folder=on_disk(root or os.path.dirname(path))))
        return Photos(Dataset.of(listing, damage), is_labelled)
    is_labelled = _has_labels(source, choices)
    return Photos(Dataset.open(source, None, replace(choices, labelled=is_labelled), damage), is_labelled)


class _PathList(ImageList):
    """A list without labels."""

    def entries(self, text: Iterable[str], problems: list[str]) -> Iterator[Entry]:
        at_top = True
        for number, line in lines(text):
            if line.startswith("# "):
                continue
            if is_image_name(path := line.strip('"')) and "\0" not in path:
                at_top = False
                yield path, [0], number
            elif not (at_top and is_heading(line)):
                problems.append(f":{number}: expected a photo's path alone, not {line[:200]!r}")


class _LooseFolder(ImageList):
    """All the photos under a folder, without labels."""

    def __init__(self, name: str) -> None:
        super().__init__(name, Path(name), Choices(root_folder=os.path.join(name, "")))
        self._hold((photo, [0], 0) for photo in sorted(_photos_under(self.path)))

    def place(self, index: int) -> str:
        return self.image_path(index)


def _photos_under(folder: Path) -> Iterator[str]:
    """Links to folders are followed at the top alone, as they are for folders of classes."""
    for child in folder.iterdir():
        for file in child.rglob("*") if child.is_dir() else [child]:
            name = str(file.relative_to(folder))
            if is_image_name(name) and not is_hidden(name) and not file.is_dir():
                yield name


def _first_listed_photo(path: Path) -> str | None:
    with open_input(path) as file:
        start = file.read(_SNIFFED_BYTES)
    if not looks_like_text(start[:1024]):
        return None
    top = (line for _, line in islice(lines(as_written(start)), FEW_SAMPLES) if not line.startswith("# "))
    return next(filter(IMAGE_SUFFIX.search, top), None)


def _has_labels(source: str, choices: Choices) -> bool:
    if choices.label_field or choices.label_column is not None:
        return True
    with suppress(UserError):  # Any other trouble comes up again when the source is read without labels.
        return bool(Dataset.open(source, None, choices).first_samples(FEW_SAMPLES))
    return False
