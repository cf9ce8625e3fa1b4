"""Turns the student's images into those that a teacher expects."""

import numpy as np

from caffepy.layers import Layer
from caffepy.layers.data.transform import deviations, per_channel
from caffepy.program import Shape, Tensor, Trace


class ImageAdapter:
    """Resizes. If the layer has a `transform_param`, also undoes the data layer's and applies that."""

    def __init__(self, layer: Layer, shape: Shape, size: Shape) -> None:
        batch, channels, *_ = shape
        self.shape = (batch, channels, *size)
        self._source, self._gain, self._shift = np.arange(channels), np.ones(channels), np.zeros(channels)
        if layer.spec.HasField("transform_param"):
            self._translate(layer, channels)
        self._is_needed = layer.spec.HasField("transform_param") or self.shape != shape

    def __call__(self, t: Trace, x: Tensor) -> Tensor:
        if not self._is_needed:
            return x
        (batch, channels, height, width), y = self.shape, t.empty(self.shape)
        t.kernel(
            "resample_images",
            (batch * height, width * channels),
            x=x,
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

    def _translate(self, layer: Layer, channels: int) -> None:
        param, origin = layer.spec.transform_param, layer.source_of(0)
        assert origin
        layer.require(
            not (param.crop_size or param.mirror or param.mean_file),
            "a teacher sees the student's crop; remove crop_size, mirror and mean_file here",
        )
        layer.require(
            not origin.spec.transform_param.mean_file and origin.spec.transform_param.scale,
            f"the mean_file or zero scale of layer '{origin.name}' cannot be undone; give it mean_value",
        )
        if param.rgb != origin.spec.transform_param.rgb and channels in (3, 4):
            self._source[:3] = 2, 1, 0
        (mean, gain), (old_mean, old_gain) = (_normalisation(each, channels) for each in (layer, origin))
        self._gain = gain / old_gain[self._source]
        self._shift = gain * (old_mean[self._source] - mean)


def _normalisation(layer: Layer, channels: int) -> tuple[np.ndarray, np.ndarray]:
    gain = layer.spec.transform_param.scale / deviations(layer, channels)
    return per_channel(layer, "mean_value", 0, channels), gain
