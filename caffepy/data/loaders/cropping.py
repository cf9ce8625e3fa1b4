"""The host's part of `transform_param`: where a sample is cut, by the random bits that come with it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from caffepy.data import images
from caffepy.data.feed import Batch
from caffepy.data.order.hashing import below, hashed
from caffepy.data.samples import Array, Field

# Tops and lefts, in quarters of the room that a crop leaves.
CORNERS_AND_CENTRE = ((0, 0), (0, 4), (4, 0), (4, 4), (2, 2))
PLACES_BETWEEN = ((0, 2), (4, 2), (2, 0), (2, 4), (1, 1), (1, 3), (3, 1), (3, 3))

_SNAP = 2  # A side within so many pixels of the crop's size becomes that size.
_LOW_BITS = 2**31 - 1


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True)
class Cropping:
    size: int = 0
    at_random: bool = False
    mirror: bool = False
    same_size: bool = False  # Whether images must agree in size before the crop too, as with a mean image.
    any_size: bool = False  # Without a crop: whether a batch holds objects, each image at its own size.
    places: tuple[tuple[int, int], ...] = ()  # The only ones for a random crop, if there are any.
    # A random crop's height and width as shares of the shorter side, if it is not cut at `size`.
    ratios: tuple[tuple[float, float], ...] = ()
    is_flow: bool = False  # Whether the even channels hold motion to the right, which a mirror reverses.

    def batch_fields(self, image: Field) -> dict[str, Field]:
        """`placement` is the top and the left of the crop, and whether to mirror it.

        `sides` is the height and the width that it had before it was resized."""
        shape = (self.size, self.size, image.shape[2]) if self.size else image.shape
        sides = {"sides": Field((2,), np.dtype(np.int32))} if self.ratios else {}
        return {"image": Field(shape, image.dtype), "placement": Field((3,), np.dtype(np.int32)), **sides}

    def misfit(self, shape: tuple[int, ...], first: tuple[int, ...]) -> str | None:
        """Why a sample of this shape cannot share a batch with the first."""
        height, width = shape[:2]
        if shape != first and (self.same_size or not (self.size or self.any_size)):
            return (
                f"it is {height} high and {width} wide, where the first sample is {first[0]} by {first[1]}; "
                "set new_height and new_width, or resize when converting"
            )
        if min(height, width) < self.size:
            return (
                f"it is {height} high and {width} wide, too small for crop_size {self.size}; "
                "lower crop_size, or set new_height and new_width"
            )
        return None

    def cut(self, pixels: Array, bits: int, rows: Batch, row: int) -> Array:
        """The pixels for a row of a batch, in which it notes where they lay."""
        top, left, is_mirrored = 0, 0, self.mirror and bits >> 63
        if self.size:
            top, left, height, width = self._window(pixels.shape[0], pixels.shape[1], bits)
            pixels = pixels[top : top + height, left : left + width]
        if self.ratios:
            rows["sides"][row] = pixels.shape[:2]
            pixels = images.resize(pixels, (self.size, self.size))
        if self.is_flow and is_mirrored:
            pixels = pixels.copy()
            pixels[..., ::2] = 255 - pixels[..., ::2]
        rows["placement"][row] = top, left, is_mirrored
        return pixels

    def _window(self, image_height: int, image_width: int, bits: int) -> Window:
        height = width = self.size
        if self.ratios:
            ratios = self.ratios[below(len(self.ratios), hashed(bits, "crop ratios")).item()]
            height, width = (self._side(min(image_height, image_width), ratio) for ratio in ratios)
        spare_rows, spare_columns = image_height - height, image_width - width
        if not self.at_random:
            return Window(spare_rows // 2, spare_columns // 2, height, width)
        first_draw, second_draw = bits >> 31 & _LOW_BITS, bits & _LOW_BITS
        if self.places:
            down, across = self.places[first_draw % len(self.places)]
            return Window(down * (spare_rows // 4), across * (spare_columns // 4), height, width)
        return Window(first_draw % (spare_rows + 1), second_draw % (spare_columns + 1), height, width)

    def _side(self, shorter: int, ratio: float) -> int:
        side = int(np.float32(shorter) * np.float32(ratio))  # In 64 bits, a prototxt's 0.7 of 10 is 6.
        return self.size if abs(side - self.size) <= _SNAP else max(side, 1)
