"""Videos that lie as folders of frames. A sample is a few runs of frames, stacked along the channels."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from caffepy.data.feed import Batch, Loader
from caffepy.data.images import Decoding
from caffepy.data.loaders.cropping import Cropping
from caffepy.data.order.hashing import below, hashed
from caffepy.data.samples import Array, BadRecord, Damage, Field, class_id
from caffepy.data.sources.changes import ImageFiles
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.image_list import ImageList
from caffepy.data.sources.list_lines import Entry, parsed_lines, unquoted
from caffepy.errors import UserError

_LINE = re.compile(r'(.*[^\s,;])[\s,;]+"?([0-9]{1,9})(?:\.0*)?"?[\s,;]+"?([-+]?[0-9]{1,18})(?:\.0*)?"?')
_CONVERSION = re.compile(r"%(%|c|0?[0-9]{0,2}d|)")


class VideoList(ImageList):
    """Its paths are folders, and each has two labels: the number of frames, and the class."""

    def entries(self, text: Iterable[str], problems: list[str]) -> Iterator[Entry]:
        return parsed_lines(text, _folder_frames_and_label, problems)


def _folder_frames_and_label(line: str) -> tuple[str, list[float]]:
    if not (match := _LINE.fullmatch(line)) or not int(match[2]):
        raise BadRecord(f"expected a folder, its number of frames and a class id, not {line[:200]!r}")
    return unquoted(match[1]), [int(match[2]), class_id(int(match[3]))]


@dataclass(frozen=True)
class Snippets:
    """Which frames of a video make a sample."""

    segments: int
    length: int  # Frames from each segment.
    at_random: bool
    is_flow: bool  # Whether a frame is two grey images, x and y, and not one in colour.
    pattern: str  # A frame's name, as for printf.

    def __post_init__(self) -> None:
        found = "".join(kind[-1:] or "?" for kind in _CONVERSION.findall(self.pattern) if kind != "%")
        if found != ("cd" if self.is_flow else "d") or "\0" in self.pattern:
            wanted = "a %c for x or y, and then a" if self.is_flow else "one"
            raise UserError(f"name_pattern is {self.pattern!r}; give it {wanted} %d or %04d for the number.")

    @property
    def channels(self) -> int:
        return self.segments * self.length * (2 if self.is_flow else 3)

    def names(self, frame_count: int, bits: int) -> list[str]:
        numbers = self._skipped(frame_count, bits)[:, None] + np.arange(1, self.length + 1)
        frames = np.minimum(numbers, frame_count).ravel().tolist()
        if self.is_flow:
            return [self.pattern % (axis, frame) for frame in frames for axis in "xy"]
        return [self.pattern % frame for frame in frames]

    def _skipped(self, frame_count: int, bits: int) -> Array:
        """The frames before each segment's first."""
        duration, segments = frame_count // self.segments, np.arange(self.segments)
        if duration < self.length:
            return np.ones_like(segments)
        starts = duration - self.length + 1
        offsets = below(starts, hashed(bits, "snippets", segments)) if self.at_random else starts // 2
        return np.asarray(segments * duration + offsets)


class VideoLoader(Loader):
    def __init__(
        self, source: str, snippets: Snippets, size: tuple[int, int] | None, cropping: Cropping
    ) -> None:
        self.name = source
        self._list = VideoList.open(source)
        self._length = len(Dataset.of(self._list, Damage(option=None)))  # It refuses a damaged or empty list.
        self._snippets, self._cropping = snippets, cropping
        self._decoding = Decoding(1 if snippets.is_flow else 3, size)
        self._videos = self._list.index["labels"]
        height, width, _ = self._frame(0, snippets.names(self._videos[0, 0], 0)[0]).shape
        self.shape = height, width, snippets.channels
        self.fields = self.batch_fields(self.shape, cropping)

    @staticmethod
    def batch_fields(shape: tuple[int, int, int], cropping: Cropping) -> dict[str, Field]:
        label = Field((), np.dtype(np.int32))
        return {**cropping.batch_fields(Field(shape, np.dtype(np.uint8))), "label": label}

    def __len__(self) -> int:
        return self._length

    @property
    def labels(self) -> Array:
        return self._videos[:, 1]

    def fill(self, rows: Batch, luck: NDArray[np.uint64]) -> None:
        self._list.check_unchanged()
        rows["label"][:] = self.labels[rows["index"]]
        for row, (index, bits) in enumerate(zip(rows["index"].tolist(), luck.tolist(), strict=True)):
            rows["image"][row] = self._cropping.cut(self._stack(index, bits), bits, rows, row)

    def describe(self, index: int) -> str:
        return self._list.place(index)

    def fingerprint(self) -> int:
        return zlib.crc32(self._videos.tobytes())

    def _stack(self, index: int, bits: int) -> Array:
        frames = [self._frame(index, name) for name in self._snippets.names(self._videos[index, 0], bits)]
        if len({frame.shape for frame in frames}) > 1:
            raise UserError(
                f"{self.describe(index)}: its frames differ in size; set new_height and new_width."
            )
        stack = np.dstack(frames)
        if misfit := self._cropping.misfit(stack.shape, self.shape):
            raise UserError(f"{self.describe(index)}: {misfit}.")
        return stack

    def _frame(self, index: int, name: str) -> Array:
        try:
            return self._decoding(ImageFiles(1).read(0, os.path.join(self._list.image_path(index), name)))
        except BadRecord as problem:
            raise UserError(
                f"{self.describe(index)}: frame {name}: {problem}. Repair it, or check name_pattern and the "
                "number of frames."
            ) from None
