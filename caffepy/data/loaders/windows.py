"""R-CNN's window files: boxes in images, each with a class and its overlap with the truth."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from caffepy.data import images
from caffepy.data.feed import Batch, Loader
from caffepy.data.order.hashing import below, hashed
from caffepy.data.samples import Array, BadRecord, Field, Indices
from caffepy.data.sources.changes import ImageFiles, Watch
from caffepy.errors import UserError
from caffepy.files import on_disk, read_as_written
from caffepy.text import lines

_WINDOW = np.dtype([("image", "i4"), ("line", "i4"), ("label", "i4"), ("overlap", "f4"), ("box", "i4", 4)])


@dataclass(frozen=True)
class Warp:
    size: int
    context_pad: int
    square: bool
    mirror: bool
    mean: Array  # (size, size, 3), by the place in the finished crop.
    scale: Array  # For each channel.
    rgb: bool


def read_windows(path: str, root_folder: str) -> tuple[list[str], Array]:
    """An image's entry is `# number`, its path, channels, height, width, a count, and that many windows."""
    rest, root = lines(read_as_written(path)), on_disk(root_folder)
    paths, windows, number = [], [], 0
    try:
        for number, line in rest:
            if not line.startswith("#"):
                raise ValueError
            paths.append(root + on_disk(next(rest)[1], root))
            sizes: list[int] = []
            while len(sizes) < 4:
                number, line = next(rest)
                sizes += map(int, line.split())
            for _ in range(sizes[3]):
                number, line = next(rest)
                label, overlap, *box = line.split()
                left, top, right, bottom = map(int, box)
                if len(sizes) > 4 or math.isnan(float(overlap)):
                    raise ValueError
                windows.append(
                    (len(paths) - 1, number, int(label), float(overlap), (left, top, right, bottom))
                )
        return paths, np.array(windows, _WINDOW)
    except (ValueError, OverflowError, StopIteration):
        raise UserError(
            f"{path}:{number}: expected '# index', a path, channels, height, width and a count, "
            "then that many lines of 'class overlap x1 y1 x2 y2'."
        ) from None


@dataclass
class WindowOrder:
    """Each global batch is background windows and then foreground ones, drawn with replacement."""

    background: Indices
    foreground: Indices
    foreground_fraction: float
    seed: int
    global_batch: int

    @property
    def length(self) -> int:
        return len(self.background) + len(self.foreground)

    def at(self, positions: Indices) -> Indices:
        first_foreground = self.global_batch - int(
            np.float32(self.global_batch) * np.float32(self.foreground_fraction)
        )
        in_front = positions % self.global_batch >= first_foreground
        sizes = np.where(in_front, len(self.foreground), len(self.background))
        draws = below(sizes, hashed(self.seed, "windows", positions)) + in_front * len(self.background)
        return np.concatenate([self.background, self.foreground])[draws]


class WindowLoader(Loader):
    """Does all of the transformation, since the padding round a window is zero after the mean is taken."""

    def __init__(self, source: str, paths: list[str], windows: Array, warp: Warp, keep_files: bool) -> None:
        self.name = source
        self.fields = self.batch_fields(warp.size)
        self._paths, self._windows, self._warp = paths, windows, warp
        self._read = lru_cache(maxsize=None if keep_files else 0)(ImageFiles(len(paths)).read)
        self._watch = Watch(on_disk(source))

    @staticmethod
    def batch_fields(size: int) -> dict[str, Field]:
        return {"image": Field((size, size, 3), np.dtype(np.float32)), "label": Field((), np.dtype(np.int32))}

    def __len__(self) -> int:
        return len(self._windows)

    def fill(self, rows: Batch, luck: NDArray[np.uint64]) -> None:
        self._watch.check()
        rows["label"][:] = self._windows["label"][rows["index"]]
        for crop, index, bits in zip(rows["image"], rows["index"].tolist(), luck.tolist(), strict=True):
            window = self._windows[index]
            try:
                image = images.decode(self._read(window["image"], self._paths[window["image"]]), channels=3)
                _cut(image, window["box"].tolist(), self._warp, self._warp.mirror and bits >> 63, crop)
            except BadRecord as problem:
                raise UserError(f"{self.describe(index)}: {problem}; repair it.") from None

    def describe(self, index: int) -> str:
        return f"{self.name}:{self._windows['line'][index]}: {self._paths[self._windows['image'][index]]}"

    def fingerprint(self) -> int:
        return zlib.crc32(self._windows.tobytes())


def _cut(image: Array, box: list[int], warp: Warp, mirrored: bool, crop: Array) -> None:
    left, top, right, bottom = box
    if left > right or top > bottom:
        raise BadRecord(f"the window {box} is empty")
    if warp.context_pad or warp.square:
        left, top, right, bottom = _with_context(box, warp)
    first_row, last_row, height, above, _ = _clipped(top, bottom, image.shape[0], warp.size)
    first_column, last_column, width, before, after = _clipped(left, right, image.shape[1], warp.size)
    before = after if mirrored else before
    height, width = min(height, warp.size - above), min(width, warp.size - before)
    if min(height, width) <= 0:
        raise BadRecord(f"the window {box} is outside the image")
    pixels = images.resize(image[first_row : last_row + 1, first_column : last_column + 1], (height, width))
    pixels = pixels[:, :: -1 if mirrored else 1, :: -1 if warp.rgb else 1]
    place = np.s_[above : above + height, before : before + width]
    crop[...] = 0
    crop[place] = (pixels - warp.mean[place]) * warp.scale


def _with_context(box: list[int], warp: Warp) -> list[int]:
    """The box that leaves `context_pad` pixels round the window once it is warped."""
    corner = np.array(box[:2], np.float32)
    half = (np.array(box[2:], np.float32) - corner + 1) / 2
    reach = (half.max() if warp.square else half) * np.float32(warp.size / (warp.size - 2 * warp.context_pad))
    return [_rounded(edge) for edge in (*(corner + half - reach), *(corner + half + reach))]


def _clipped(first: int, last: int, extent: int, size: int) -> tuple[int, int, int, int, int]:
    """Along one axis: the part inside the image, then its size and the padding on each side after warping."""
    factor = np.float32(size) / np.float32(last - first + 1)
    start, end = max(first, 0), min(last, extent - 1)
    inside, before, after = (
        _rounded(length * factor) for length in (end - start + 1, start - first, last - end)
    )
    return start, end, inside, before, after


def _rounded(value: float | np.floating) -> int:
    """Halves go away from zero, as in C."""
    return int(math.copysign(math.floor(abs(float(value)) + 0.5), value))
