"""Turns the student's images into those that a teacher expects."""

import numpy as np

from caffepy.layer_types import DataLayer, Layer, layer_class
from caffepy.layer_types.data.transform import deviations, per_channel
from caffepy.program import Shape, Tensor, Trace


class ImageAdapter:
    """Resizes, undoes the preprocessing of the student's data layer, and applies the teacher's."""

    def __init__(self, layer: Layer, shape: Shape, source: Layer, declared_size: Shape) -> None:
        """`source` is the first layer of the teacher's net. The Teacher `layer` overrides what it says."""
        batch, channels, *size = shape
        self.shape = (batch, channels, *(_size(layer, source) or declared_size or size))
        self._source, self._gain, self._shift = np.arange(channels), np.ones(channels), np.zeros(channels)
        origin = layer.source_of(0)
        assert origin
        if layer.spec.HasField("transform_param"):
            param = layer.spec.transform_param
            layer.require(
                not (param.crop_size or param.mirror),
                "a teacher sees the student's crop; remove crop_size and mirror here",
            )
            self._translate(layer, origin, layer)
        elif isinstance(origin, DataLayer) and _states_preprocessing(source):
            self._translate(layer, origin, source)
        keeps_values = self._source[0] == 0 and (self._gain == 1).all() and not self._shift.any()
        self._is_needed = self.shape != shape or not keeps_values

    def __call__(self, t: Trace, x: Tensor) -> Tensor:
        if not self._is_needed:
            return x
        (batch, channels, height, width), y = self.shape, t.empty(self.shape)
        t.kernel(
            "resample_images",
            (batch * height, width * channels),
            x=t.cast(x, t.storage),
            y=y,
            source=t.constant(self._source.astype(np.int32)),
            gain=t.constant(self._gain.astype(t.real)),
            shift=t.constant(self._shift.astype(t.real)),
            channels=channels,
            height=height,
            x_height=x.shape[2],
            x_width=x.shape[3],
        )
        return y

    def _translate(self, layer: Layer, given: Layer, wanted: Layer) -> None:
        old, new, channels = given.spec.transform_param, wanted.spec.transform_param, self.shape[1]
        layer.require(
            old.mean_file == new.mean_file,
            f"the teacher and layer '{given.name}' differ in mean_file; use one file, or mean_value",
        )
        layer.require(old.scale, f"layer '{given.name}' has a scale of 0, which cannot be undone; correct it")
        if old.rgb != new.rgb and channels in (3, 4):
            self._source[:3] = 2, 1, 0
        (old_mean, old_gain), (mean, gain) = (_normalisation(each, channels) for each in (given, wanted))
        self._gain = gain / old_gain[self._source]
        self._shift = gain * (old_mean[self._source] - mean)


def _states_preprocessing(source: Layer) -> bool:
    """HDF5Data, Python and the like give values that were prepared elsewhere, not raw pixels."""
    return layer_class(source.spec).reads_images or source.spec.HasField("transform_param")


def _size(layer: Layer, source: Layer) -> Shape:
    spec, crop = source.spec, source.spec.transform_param.crop_size
    own, data, images = (
        (param.new_height, param.new_width)
        for param in (layer.spec.teacher_param, spec.data_param, spec.image_data_param)
    )
    return next(filter(all, (own, (crop, crop), data, images)), ())


def _normalisation(layer: Layer, channels: int) -> tuple[np.ndarray, np.ndarray]:
    gain = layer.spec.transform_param.scale / deviations(layer, channels)
    return per_channel(layer, "mean_value", 0, channels), gain
