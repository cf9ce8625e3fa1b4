"""Turns the student's images into those that a teacher expects."""

from dataclasses import replace

import numpy as np

from caffepy.layer_types import DataLayer, Layer
from caffepy.net.freezing import FrozenNet
from caffepy.net.preprocessing import Preprocessing, stated_size
from caffepy.program import Shape, Tensor, Trace


class ImageAdapter:
    """Resizes, undoes the preprocessing of the student's data layer, and applies the teacher's."""

    def __init__(self, layer: Layer, shape: Shape, frozen: FrozenNet) -> None:
        """The fields of the Teacher `layer` win over what its net says. Only 4 axes make an image."""
        param, transform = layer.spec.teacher_param, layer.spec.transform_param
        declared = _declared_shape(frozen)
        layer.require(
            not declared or (len(declared), declared[1:2]) == (len(shape), shape[1:2]),
            f"its net takes an input of shape {declared}, but the bottom has {shape}; make them agree",
        )
        self.shape, self._is_needed = shape, False
        if len(shape) != 4:
            layer.require(
                not (param.new_height or layer.spec.HasField("transform_param")),
                f"new_height and transform_param are for images, but the bottom has shape {shape}",
            )
            return
        layer.require(
            not (transform.crop_size or transform.mirror),
            "a teacher sees the student's crop; remove crop_size and mirror here",
        )
        source = next(iter(frozen.sources.values()))
        crop = source.transform_param.crop_size
        sizes = ((param.new_height, param.new_width), (crop, crop), stated_size(source), declared[2:])
        self.shape = (*shape[:2], *next((size for size in sizes if size and all(size)), shape[2:]))

        given, wanted = _preprocessings(layer, frozen)
        self._channels = np.arange(shape[1])  # for each of the teacher's, that of the student
        if given.rgb != wanted.rgb and shape[1] in (3, 4):
            self._channels[:3] = 2, 1, 0
        with layer.explaining():
            (old_mean, old_gain), (mean, gain) = (each.mean_and_gain(shape[1]) for each in (given, wanted))
        self._gain = gain / old_gain[self._channels]
        self._shift = gain * (old_mean[self._channels] - mean)
        keeps_values = self._channels[0] == 0 and (self._gain == 1).all() and not self._shift.any()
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
            source=t.constant(self._channels.astype(np.int32)),
            gain=t.constant(self._gain.astype(t.real)),
            shift=t.constant(self._shift.astype(t.real)),
            channels=channels,
            height=height,
            x_height=x.shape[2],
            x_width=x.shape[3],
        )
        return y


def _declared_shape(frozen: FrozenNet) -> Shape:
    top, source = next(iter(frozen.sources.items()))
    shapes = source.input_param.shape
    return tuple(shapes[list(source.top).index(top) % len(shapes)].dim) if shapes else ()


def _preprocessings(layer: Layer, frozen: FrozenNet) -> tuple[Preprocessing, Preprocessing]:
    """That which the Teacher's bottom has had, and that which its net wants."""
    has_own = layer.spec.HasField("transform_param")
    if not (has_own or frozen.knows_preprocessing):
        return Preprocessing(), Preprocessing()
    wanted = (
        Preprocessing.of(layer.spec.transform_param) if has_own else replace(frozen.preprocessing, resize=())
    )
    origins = layer.origins_of(0)
    if unknown := [each for each in origins if not _states_preprocessing(each)]:
        assumed = Preprocessing() if has_own else wanted
        sources = (each for each in layer.context.earlier if each.reads_images)
        if any(Preprocessing.of(each.spec.transform_param) != assumed for each in sources):
            outcome = "its transform_param is applied to them" if has_own else "its net takes them"
            layer.warn(
                f"the images come through layer '{unknown[0].name}', so the student's preprocessing cannot "
                f"be undone and {outcome} as they are; if that is wrong, take them from the data layer"
            )
        return assumed, wanted
    given, *others = {Preprocessing.of(each.spec.transform_param) for each in origins}
    names = " and ".join(f"layer '{each.name}'" for each in origins)
    layer.require(
        not others, f"its images come from {names}, which differ in transform_param; make them agree"
    )
    layer.require(
        given.mean_file == wanted.mean_file,
        f"the teacher and {names} differ in mean_file; use one file, or mean_value",
    )
    layer.require(given.scale, f"{names} has a scale of 0, which cannot be undone; correct it")
    return given, wanted


def _states_preprocessing(layer: Layer) -> bool:
    return isinstance(layer, DataLayer) or (not layer.spec.bottom and layer.spec.HasField("transform_param"))
