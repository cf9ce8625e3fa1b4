"""Random changes to training images, made on the device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.data.images import SampleLayer
from caffepy.layer_types.data.transform import deviations, per_channel
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

_DRAWS_EACH = 8  # for one image in one step; changing it would change every run's random numbers


class _Step(NamedTuple):
    kernel: str  # whose arguments are named as the step's fields are
    passes: Sequence[dict[str, bool]] = ({},)  # its further arguments, for each call


_STEPS = {
    "warp": _Step("augment_warp"),
    "crop": _Step("augment_rectangle"),
    "shrink": _Step(
        "augment_resize",
        [{"enlarges": up, "along_columns": columns} for up in (False, True) for columns in (False, True)],
    ),
    "blur": _Step("augment_blur", [{"along_columns": False}, {"along_columns": True}]),
    "color": _Step("augment_color"),
    "gray": _Step("augment_gray"),
    "cutout": _Step("augment_rectangle", [{"fills_inside": True}]),
    "degrade": _Step("augment_degrade", [{"along_columns": False}, {"along_columns": True}]),
}
_PRESETS = {
    pb.AugmentParameter.NONE: pb.AugmentParameter(),
    pb.AugmentParameter.ADAFACE: pb.AugmentParameter(
        crop=pb.CropStep(probability=0.2),
        shrink=pb.ShrinkStep(probability=0.2),
        color=pb.ColorStep(probability=0.2, brightness=0.5, contrast=0.5, saturation=0.5),
    ),
    pb.AugmentParameter.MPI_FACE: pb.AugmentParameter(degrade=pb.DegradeStep(probability=0.7)),
}
# Every other field of a step is between 0 and 1.
_LIMITS = {
    "zoom": (0, 0.9),
    "stretch": (0, 0.9),
    "shear": (0, 60),
    "rotation": (0, 180),
    "hue": (0, 180),
    "aspect": (1, 100),
    "min_sigma": (0.01, 50),
    "max_sigma": (0.01, 50),
}


@register("Augment")
class Augment(Layer):
    """In training, changes images at random: their geometry, sharpness and colour."""

    differentiable = True  # in TEST, where it hands its bottom on

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.augment_param, bottoms[0]
        self.steps: dict[str, dict[str, float]] = {}
        for name in _STEPS:
            source = param if param.HasField(name) else _PRESETS[param.preset]
            if source.HasField(name):
                self.steps[name] = self._checked_fields(name, getattr(source, name))
        self.require(self.steps, f"give augment_param a preset, or some of the steps {', '.join(_STEPS)}")
        self.fill = param.fill
        self.require(0 <= self.fill <= 255, f"fill must be from 0 to 255, not {self.fill:g}")
        if self.training:
            self.require(
                len(shape) == 4 and shape[1] in (1, 3),
                f"its bottom has shape {shape}; give it images of (samples, 1 or 3 channels, height, width)",
            )
            self.levels = self._levels(shape[1])
        return bottoms

    def copied_bottoms(self, top: int) -> list[int]:
        return [0]

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        for name, fields in self.steps.items():
            amounts = [field for field in fields if field != "probability"]
            if amounts and fields["probability"] and not any(fields[field] for field in amounts):
                yield f"its {name} step has no amount to change by; set some of {', '.join(amounts)}"

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if not self.training:
            return bottoms
        images = bottoms[0]
        for name, fields in self.steps.items():
            if fields["probability"]:
                images = self._apply(t, name, images)
        return [images]

    def _apply(self, t: Trace, name: str, x: Tensor) -> Tensor:
        samples, channels, height, width = x.shape
        draws = t.empty((samples, _DRAWS_EACH), t.real)
        random = t.random(f"augment {self.name} {self.spec.top[0]} {name}")
        t.kernel("fill_uniform", draws.size, y=draws, high=1, first_index=t.first_index(draws.size), **random)
        sizes = {"draws_each": _DRAWS_EACH, "channels": channels, "height": height, "width": width}
        arguments = {"draws": draws, "fill": self.fill, **sizes, **self.levels, **self.steps[name]}
        for further in _STEPS[name].passes:
            y = t.like(x)
            t.kernel(_STEPS[name].kernel, (samples, height * width), x=x, y=y, **arguments, **further)
            x = t.derive(y)  # as a constant: no gradient goes back
        return x

    def _checked_fields(self, name: str, step: Any) -> dict[str, float]:
        fields = {field.name: getattr(step, field.name) for field in step.DESCRIPTOR.fields}
        for field, value in fields.items():
            low, high = _LIMITS.get(field, (0, 1))
            is_within = np.float32(low) <= value <= np.float32(high)  # as a prototxt's numbers are stored
            self.require(is_within, f"{name}.{field} must be from {low:g} to {high:g}, not {value:g}")
        for field, value in fields.items():
            upper = field.replace("min_", "max_")
            self.require(
                value <= fields[upper],
                f"{name}.{field} is {value:g}, which is above {upper}, {fields[upper]:g}; set both",
            )
        return fields

    def _levels(self, channels: int) -> dict[str, list[float]]:
        """Where red, green and blue lie in the bottom, and how their levels of 0 to 255 became its values."""
        makers = [self] if self.spec.HasField("transform_param") else self.origins_of(0)
        levels, *others = (self._levels_after(maker, channels) for maker in makers)
        names = " and ".join(f"layer '{maker.name}'" for maker in makers)
        self.require(
            all(other == levels for other in others),
            f"its images come from {names}, which differ in transform_param; make them agree",
        )
        return levels

    def _levels_after(self, maker: Layer, channels: int) -> dict[str, list[float]]:
        self.require(
            maker is self or _reads_bytes(maker),
            f"it cannot tell black and white in the values of layer '{maker.name}'; give it a "
            "transform_param with the mean_value, std_value and scale that made them of pixels from 0 to 255",
        )
        param = maker.spec.transform_param
        self.require(not param.mean_file, f"it cannot undo the mean_file of '{maker.name}'; use mean_value")
        self.require(param.scale, f"layer '{maker.name}' has a scale of 0, which leaves no image; correct it")
        gain = param.scale / deviations(maker, channels)
        black = -per_channel(maker, "mean_value", 0, channels) * gain
        colors = [0, 1, 2] if param.rgb else [2, 1, 0]
        order = colors if channels == 3 else [0, 0, 0]
        return {"channel": list(order), "black": black[order].tolist(), "gain": gain[order].tolist()}


def _reads_bytes(layer: Layer) -> bool:
    if isinstance(layer, SampleLayer) and layer.has_source:
        return bool(layer.loader.form.image.dtype == np.uint8)
    return layer.reads_images
