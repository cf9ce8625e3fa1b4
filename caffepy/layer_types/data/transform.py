"""`transform_param`: the host crops, and the device mirrors, subtracts the mean and scales."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from caffepy.data.loaders.cropping import CORNERS_AND_CENTRE, PLACES_BETWEEN, Cropping
from caffepy.errors import UserError
from caffepy.files import MissingFile
from caffepy.layer_types.base import Layer
from caffepy.program import Shape, Tensor, Trace, dtypes
from caffepy.weights import read_blob

_SCALE_RATIOS = (1, 0.875, 0.75, 0.66)
_MOST_RATIOS = 100


def cropping(layer: Layer) -> Cropping:
    param = layer.spec.transform_param
    is_drawn = param.crop_size and layer.training
    return Cropping(
        param.crop_size,
        layer.training,
        param.mirror,
        same_size=bool(param.mean_file),
        places=_fixed_places(layer) if is_drawn and param.fix_crop else (),
        ratios=_ratio_pairs(layer) if is_drawn and param.multi_scale else (),
        is_flow=param.is_flow,
    )


def _fixed_places(layer: Layer) -> tuple[tuple[int, int], ...]:
    return CORNERS_AND_CENTRE + (PLACES_BETWEEN if layer.spec.transform_param.more_fix_crop else ())


def _ratio_pairs(layer: Layer) -> tuple[tuple[float, float], ...]:
    param = layer.spec.transform_param
    ratios = param.scale_ratios or _SCALE_RATIOS
    layer.require(len(ratios) <= _MOST_RATIOS, f"give at most {_MOST_RATIOS} scale_ratios")
    layer.require(all(0 < ratio <= 1 for ratio in ratios), "scale_ratios must be above 0, and at most 1")
    layer.require(param.max_distort >= 0, "max_distort must be 0 or more")
    pairs = product(range(len(ratios)), repeat=2)
    return tuple((ratios[i], ratios[j]) for i, j in pairs if abs(i - j) <= param.max_distort)


def forced_channels(layer: Layer) -> int | None:
    param = layer.spec.transform_param
    layer.require(not (param.force_color and param.force_gray), "set force_color or force_gray, not both")
    return 3 if param.force_color else 1 if param.force_gray else None


def per_channel(layer: Layer, field: str, default: float, channels: int) -> np.ndarray:
    values = list(getattr(layer.spec.transform_param, field)) or [default]
    layer.require(
        len(values) in (1, channels),
        f"give {field} once, or once for each of the {channels} channels, not {len(values)} times",
    )
    return np.broadcast_to(np.array(values, float), channels)


def deviations(layer: Layer, channels: int) -> np.ndarray:
    values = per_channel(layer, "std_value", 1, channels)
    layer.require((values > 0).all(), "every std_value must be above 0")
    return values


class Transform:
    def __init__(self, layer: Layer, sample: Shape) -> None:
        """`sample` is (height, width, channels) before the crop."""
        self._layer = layer
        self._param = param = layer.spec.transform_param
        height, width, self._channels = sample
        layer.require(
            param.crop_size <= min(height, width),
            f"crop_size is {param.crop_size}, but the first image is {height} high and {width} wide; "
            "lower it, or set new_height and new_width",
        )
        layer.require(not (param.mean_file and param.mean_value), "give mean_file or mean_value, not both")
        self._means = per_channel(layer, "mean_value", 0, self._channels)
        self._scales = param.scale / deviations(layer, self._channels)
        self._mean_image = self._read_mean(sample) if param.mean_file else None
        self.shape = (self._channels, param.crop_size or height, param.crop_size or width)

    def __call__(self, t: Trace, images: Tensor, rows: Mapping[str, Tensor]) -> Tensor:
        """From (batch, height, width, channels) as the loader gives it, with its other `rows`, to a blob."""
        batch, height, width, channels = images.shape
        reordered = self._param.rgb and channels in (3, 4)
        columns = np.arange(width * channels, dtype=np.int32).reshape(width, channels)
        if reordered:
            columns[:, :3] = columns[:, 2::-1].copy()
        mean = self._mean_image
        if mean is not None and "sides" in rows:
            images, mean = _less_resized_mean(t, images, rows, mean), None
        y = t.empty((batch, channels, height, width))
        t.kernel(
            "transform_images",
            (batch * height, width * channels),
            **_pixels(images),
            placement=rows["placement"],
            sources=t.constant(np.stack([columns, columns[::-1]])),
            colours=t.constant(np.tile(np.arange(channels), width).astype(t.real)),
            means=t.constant(np.tile(self._means, width).astype(t.real)),
            scales=t.constant(np.tile(self._scales, width).astype(t.real)),
            mean_image=None if mean is None else t.constant(mean.astype(t.real, order="C")),
            mean_cols=None if mean is None else mean[0].size,
            y=y,
            channels=channels,
            height=height,
            reordered=reordered,
        )
        return y

    def on_host(self, pixels: np.ndarray) -> np.ndarray:
        """The values that an uncropped sample of (height, width, channels) is given."""
        if self._param.rgb and self._channels in (3, 4):
            pixels = pixels[..., [2, 1, 0, 3][: self._channels]]
        mean = self._means if self._mean_image is None else self._mean_image
        return np.asarray((pixels - mean) * self._scales, np.float32)

    def _read_mean(self, sample: Shape) -> np.ndarray:
        path, (height, width, channels) = self._param.mean_file, sample
        try:
            mean = read_blob(path)
        except UserError as error:
            if isinstance(error, MissingFile) and self._layer.context.sample_shape:
                return np.zeros(sample)
            raise self._layer.error(f"mean_file {error}") from None
        self._layer.require(
            mean.shape in ((1, channels, height, width), (channels, height, width)),
            f"{path} has shape {mean.shape}, but the images are {(channels, height, width)} before the crop; "
            "compute the mean of this data, or use mean_value",
        )
        return mean.reshape(channels, height, width).transpose(1, 2, 0)


def _less_resized_mean(t: Trace, images: Tensor, rows: Mapping[str, Tensor], mean: np.ndarray) -> Tensor:
    batch, size, _, channels = images.shape
    y = t.empty(images.shape, t.real, row_major=True)
    t.kernel(
        "subtract_resized_mean",
        (batch * size, size * channels),
        **_pixels(images),
        placement=rows["placement"],
        sides=rows["sides"],
        mean_image=t.constant(mean.astype(t.real, order="C")),
        mean_cols=mean[0].size,
        y=y,
        channels=channels,
        size=size,
    )
    return y


def _pixels(images: Tensor) -> dict[str, Tensor]:
    """As a kernel's argument."""
    return {"bytes" if images.dtype == dtypes.UINT8 else "values": images}
