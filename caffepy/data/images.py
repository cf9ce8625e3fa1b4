"""Decoding, resizing and encoding. OpenCV does the work, outside the GIL, and gives Caffe's pixels."""

import functools
import os
import re
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from caffepy.data.samples import Array, BadRecord
from caffepy.errors import UserError

MAX_PIXELS = 1 << 27

_JPEG = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"
# Bits for a decoder that wants more, with the markers at which it may restart.
_JPEG_FILLERS = [
    b"".join(bits * 200 + bytes([0xFF, n]) for n in range(0xD0, 0xD8)) for bits in (b"\xa5", b"\x7b")
]
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_COLOUR_TYPE, _PNG_PALETTE = 25, 3
_SIGNATURES = {_JPEG: "jpg", _PNG: "png", b"BM": "bmp", b"RIFF": "webp", b"II*\0": "tif", b"MM\0*": "tif"}
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

SUFFIXES = ("jpg", "jpeg", "png", "bmp", "webp", "tif", "tiff", "ppm", "pgm", "pbm", "jp2", "gif", "avif")
IMAGE_SUFFIX = re.compile(rf"\.({'|'.join(SUFFIXES)})\b", re.IGNORECASE)  # Anywhere in a line.


@functools.cache
def opencv() -> Any:
    # For the formats whose headers `_check_header` does not read.
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    import cv2

    return cv2


@dataclass(frozen=True)
class Decoding:
    """All that happens to a sample before anything random does."""

    channels: int | None = None  # None: as stored. Values that are not encoded always stay as they are.
    size: tuple[int, int] | None = None  # Height and width.
    turns: bool = True  # Whether a photo is turned upright, as its EXIF tag says.

    def __call__(self, content: bytes | Array) -> Array:
        pixels = decode(content, self.channels, self.turns) if isinstance(content, bytes) else content
        return resize(pixels, self.size) if self.size and pixels.shape[:2] != self.size else pixels


def checked_size(height: int, width: int, names: str) -> tuple[int, int] | None:
    """The size to resize to, if the two settings with these `names` give one."""
    if height == width == 0:
        return None
    if min(height, width) <= 0:
        raise UserError(f"{names} are {height} and {width}; make both positive, or leave both out.")
    if height * width > MAX_PIXELS:
        raise UserError(f"{names} give more than the limit of {MAX_PIXELS:,} pixels; lower them.")
    return height, width


def decode(file: bytes, channels: int | None = None, turns: bool = True) -> Array:
    """Pixels as (height, width, channels), in BGR order. Only 4 channels keep an alpha channel."""
    if _check_header(file):
        return _decode(file, channels, turns)
    # A decoder would pad a cut JPEG with grey. One that lacks only its end marker ignores what comes next.
    body = file.removesuffix(b"\xff")
    pixels, *filled = (_decode(body + more + _JPEG_END, channels, turns) for more in [b"", *_JPEG_FILLERS])
    if body.endswith(bytes(64)) or any((each != pixels).any() for each in filled):
        raise BadRecord("the image is cut short")
    return pixels


def _decode(file: bytes, channels: int | None, turns: bool) -> Array:
    cv2 = opencv()
    modes = {None: cv2.IMREAD_ANYCOLOR, 1: cv2.IMREAD_GRAYSCALE, 3: cv2.IMREAD_COLOR, 4: cv2.IMREAD_UNCHANGED}
    mode = modes[channels] | (0 if turns else cv2.IMREAD_IGNORE_ORIENTATION)
    try:
        pixels: Array | None = cv2.imdecode(np.frombuffer(file, np.uint8), mode)
    except cv2.error as error:
        if "MAX_IMAGE" in str(error):
            raise BadRecord(f"the image is past the limit of {MAX_PIXELS:,} pixels") from None
        pixels = None
    if pixels is None:
        raise BadRecord("it is not an image, or a damaged one" if file else "it is empty")
    return pixels if pixels.ndim == 3 else pixels[:, :, None]


def resize(pixels: Array, size: tuple[int, int]) -> Array:
    if pixels.shape[2] > 4:
        return np.dstack([resize(plane[:, :, None], size) for plane in pixels.transpose(2, 0, 1)])
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32)
    return np.asarray(opencv().resize(pixels, size[::-1])).reshape(*size, -1)


def encode(pixels: Array, suffix: str) -> bytes:
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3, 4):
        raise BadRecord(f"{pixels.shape[2]} channels of {pixels.dtype} cannot be stored as an image file")
    written, file = opencv().imencode(f".{suffix}", pixels)
    if not written:
        raise BadRecord(f"it cannot be encoded as {suffix}")
    return bytes(file)


def can_encode(suffix: str) -> bool:
    return bool(opencv().haveImageWriter(f"image.{suffix}"))


def suffix_of(file: bytes) -> str | None:
    return next((suffix for start, suffix in _SIGNATURES.items() if file.startswith(start)), None)


def has_alpha(file: bytes) -> bool:
    pixels = decode(file, channels=4)
    return pixels.shape[2] == 4 and pixels.dtype == np.uint8


def has_palette(file: bytes) -> bool:
    """Whether its pixels are numbers in a table of colours, which decoding looks up."""
    return file.startswith(b"GIF8") or (file.startswith(_PNG) and file[_PNG_COLOUR_TYPE] == _PNG_PALETTE)


def is_deep(file: bytes) -> bool:
    """Whether it has more than the 8 bits a channel that decoding keeps."""
    return not file.startswith(_JPEG) and decode(file, channels=4).dtype != np.uint8


def copy_pixels(pixels: Array, batch: Array, row: int) -> None:
    if pixels.strides[1] == 1 and pixels.shape[2] == 3 and batch.dtype == np.uint8:
        opencv().merge(tuple(pixels.transpose(2, 0, 1)), batch[row])  # NumPy interleaves planes slowly.
    else:
        batch[row] = pixels


def _check_header(file: bytes) -> bool:
    """Refuses a huge image before memory is spent. False for a JPEG without its end marker."""
    try:
        if file.startswith(_JPEG):
            at = 2
            while (marker := file[at + 1]) not in _JPEG_FRAME_MARKERS:
                at = (
                    at + 1
                    if marker == 0xFF
                    else file.index(0xFF, at + 2 + (file[at + 2] << 8 | file[at + 3]))
                )
            height, width = struct.unpack_from(">HH", file, at + 5)
            has_end = file.rfind(_JPEG_END, at) > 0
            if not has_end and _coefficients_finished(file[at:]) != 64 * file[at + 9]:
                raise ValueError
        elif file.startswith(_PNG):
            width, height = struct.unpack_from(">II", file, 16)
            has_end = file.rindex(b"IEND") > 0
        else:
            return True
    except (IndexError, ValueError, struct.error):
        raise BadRecord("the image is cut short") from None
    if height * width > MAX_PIXELS:
        raise BadRecord(f"the image has {width}x{height} pixels, past the limit of {MAX_PIXELS:,}")
    return has_end


def _coefficients_finished(frame: bytes) -> int:
    """Over all channels of a JPEG. A progressive one has many scans, each of some bits of some of the 64."""
    finished = 0
    for scan in re.finditer(rb"\xff\xda\0.(.)", frame, re.DOTALL):
        channels = scan[1][0]
        first, last, bits = struct.unpack_from("3B", frame, scan.end() + 2 * channels)
        finished += channels * (last - first + 1) if bits & 15 == 0 else 0
    return finished
