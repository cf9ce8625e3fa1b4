"""From a photo to a net's input, as its data layer would do it in TEST."""

import json
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy.data.images import Decoding
from caffepy.errors import UserError
from caffepy.schema import pb
from caffepy.weights import read_blob

_COMMENT = "# preprocessing: "


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre to the input's size, order the channels, then (x - mean) / std * scale."""

    resize: tuple[int, ...] = ()  # Height and width; by default the input's.
    rgb: bool = False
    mean: tuple[float, ...] = (0.0,)
    mean_file: str = ""  # Instead of `mean`: a BGR image, cropped and reordered as the photo is.
    std: tuple[float, ...] = (1.0,)
    scale: float = 1.0

    @classmethod
    def of(cls, param: pb.TransformationParameter) -> "Preprocessing":
        mean, std = _as_typed(*param.mean_value) or (0.0,), _as_typed(*param.std_value) or (1.0,)
        return cls((), param.rgb, mean, param.mean_file, std, *_as_typed(param.scale))

    @classmethod
    def from_comment(cls, prototxt: str, path: str) -> "Preprocessing | None":
        """What `as_comment` recorded in an exported net, if anything."""
        match = re.search(f"^{_COMMENT}(.*)", prototxt, re.MULTILINE)
        if not match:
            return None
        try:
            record = json.loads(match[1])
            resize = tuple(map(int, record["resize"]))
            if len(resize) not in (0, 2):
                raise ValueError(resize)
            mean, std = (tuple(map(float, record[name])) for name in ("mean", "std"))
            return cls(
                resize, bool(record["rgb"]), mean, str(record["mean_file"]), std, float(record["scale"])
            )
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{path}: its '{_COMMENT.strip()}' comment is damaged; restore or delete it"
            ) from None

    @property
    def changes_values(self) -> bool:
        return self != Preprocessing(self.resize)

    def mean_and_gain(self, channels: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each channel, so that the last step is (x - mean) * gain."""
        for name, values in [("mean", self.mean), ("std", self.std)]:
            if len(values) not in (1, channels):
                raise UserError(
                    f"{len(values)} {name} values for {channels} channels; give one, or one for each"
                )
        if min(self.std) <= 0:
            raise UserError("every std_value must be above 0")
        return np.broadcast_to(self.mean, channels), self.scale / np.broadcast_to(self.std, channels)

    def as_param(self) -> pb.TransformationParameter:
        return pb.TransformationParameter(
            rgb=self.rgb, mean_value=self.mean, mean_file=self.mean_file, std_value=self.std, scale=self.scale
        )

    def as_json(self) -> str:
        return json.dumps(asdict(self))

    def as_comment(self) -> str:
        return _COMMENT + self.as_json()

    def overridden(
        self, mean: tuple[float, ...] | None, scale: float | None, rgb: bool | None
    ) -> "Preprocessing":
        """A mean replaces either kind of mean, and a scale replaces the deviations too."""
        result = self if rgb is None else replace(self, rgb=rgb)
        result = result if mean is None else replace(result, mean=mean, mean_file="")
        return result if scale is None else replace(result, scale=scale, std=(1.0,))


class PhotoReader:
    """Preprocessing for an input of one shape: (channels, height, width)."""

    def __init__(self, preprocessing: Preprocessing, shape: tuple[int, ...]) -> None:
        self.preprocessing, self.shape = preprocessing, shape
        per_channel = (shape[0], *[1] * (len(shape) - 1))
        self.mean, self.gain = (
            each.astype(np.float32).reshape(per_channel) for each in preprocessing.mean_and_gain(shape[0])
        )
        self._size = preprocessing.resize or shape[1:]
        if any(size < cropped for size, cropped in zip(self._size, shape[1:], strict=False)):
            raise UserError(f"photos resized to {self._size} are smaller than the net's input, {shape[1:]}")
        if preprocessing.mean_file:
            self.mean = self._mean_image(preprocessing.mean_file)

    @property
    def decoding(self) -> Decoding:
        height, width = self._size
        return Decoding(self.shape[0], (height, width))

    def pixels(self, content: bytes | NDArray[Any]) -> NDArray[Any]:
        """The photo, resized, cropped and in the net's channel order, but not yet normalised."""
        return self._arranged(self.decoding(content).transpose(2, 0, 1))

    def normalised(self, pixels: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray((pixels - self.mean) * self.gain, np.float32)

    def _mean_image(self, path: str) -> NDArray[np.float32]:
        image, expected = read_blob(path).astype(np.float32), (self.shape[0], *self._size)
        if image.shape not in (expected, (1, *expected)):
            raise UserError(
                f"{path}: the mean has shape {image.shape}, but the photos {expected}; pass --mean"
            )
        return self._arranged(image.reshape(expected))

    def _arranged(self, planes: NDArray[Any]) -> NDArray[Any]:
        _, height, width = self.shape
        top, left = (planes.shape[1] - height) // 2, (planes.shape[2] - width) // 2
        return planes[:: -1 if self.preprocessing.rgb else 1, top : top + height, left : left + width]


def stated_size(source: pb.LayerParameter) -> tuple[int, ...]:
    """The height and width to which a data layer resizes its images, if it does."""
    resizing = (param for _, param in source.ListFields() if getattr(param, "new_height", 0))
    return next(((param.new_height, param.new_width) for param in resizing), ())


def _as_typed(*values: float) -> tuple[float, ...]:
    """A prototxt's 0.1 is stored as 0.10000000149."""
    return tuple(float(str(np.float32(value))) for value in values)
