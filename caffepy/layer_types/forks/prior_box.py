"""SSD's default boxes, which its offsets move."""

from math import inf, sqrt
from typing import Any

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

# Each is given once for both axes, or for the height and for the width.
_IMAGE_FIELDS = ("img_size", "img_h", "img_w")
_STEP_FIELDS = ("step", "step_h", "step_w")


@register("PriorBox")
class PriorBox(Layer):
    """SSD's boxes round each pixel of the first bottom, as shares of the second, and their variances."""

    bottom_count = 2
    keeps_types = keeps_layouts = True  # Only their shapes are read.
    differentiable = False

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.prior_box_param
        are_images = all(len(shape) == 4 and all(shape[2:]) for shape in bottoms)
        self.require(are_images, f"it needs a feature map and the image, but the bottoms are {bottoms}")
        self.require(param.min_size, "set min_size in prior_box_param")
        self.require(
            len(param.max_size) in (0, len(param.min_size)), "give a max_size for each min_size, or none"
        )
        sizes = zip(param.min_size, param.max_size, strict=False)
        self.require(all(low < high for low, high in sizes), "each max_size must be above its min_size")
        self.require(len(param.variance) in (0, 1, 4), "give variance once, or once for each of four offsets")
        for name in ("min_size", "max_size", "aspect_ratio", "variance"):
            self.require(all(0 < value < inf for value in getattr(param, name)), f"{name} must be above 0")
        for both, height, width in (_IMAGE_FIELDS, _STEP_FIELDS):
            given = _given(param, (both, height, width))
            self.require(
                [*given] in ([], [both], [height, width]), f"give {height} and {width}, or only {both}"
            )
            self.require(all(value > 0 for value in given.values()), f"{' and '.join(given)} must be above 0")
        return [(1, 2, 4 * bottoms[0][2] * bottoms[0][3] * len(_box_sizes(param)))]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        values = priors(self.spec.prior_box_param, *(x.shape for x in bottoms))
        return [t.constant(values.astype(t.real))]


def priors(param: pb.PriorBoxParameter, features: Shape, image: Shape) -> np.ndarray:
    """The layer's top, for bottoms of these shapes. Pairs are (y, x) until the end."""
    grid, sizes = features[2:], _box_sizes(param)
    image_size = np.array([*_given(param, _IMAGE_FIELDS).values()] or image[2:])
    steps = [*_given(param, _STEP_FIELDS).values()] or image_size / grid
    cells = np.indices(grid).reshape(2, -1).T
    centres = (cells[:, None] + param.offset) * steps
    corners = np.stack([centres - sizes / 2, centres + sizes / 2], axis=2) / image_size
    boxes = corners[..., ::-1].reshape(-1, 4)
    variances = np.broadcast_to(list(param.variance) or 0.1, boxes.shape)
    return np.stack([boxes.clip(0, 1) if param.clip else boxes, variances]).reshape(1, 2, -1)


def _box_sizes(param: pb.PriorBoxParameter) -> np.ndarray:
    """The height and width of each box round a pixel."""
    ratios = [1.0]
    for ratio in param.aspect_ratio:
        if all(abs(ratio - earlier) >= 1e-6 for earlier in ratios):
            ratios += [ratio, 1 / ratio] if param.flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for index, side in enumerate(map(int, param.min_size)):
        sizes.append((side, side))
        if param.max_size:
            larger = sqrt(side * int(param.max_size[index]))
            sizes.append((larger, larger))
        sizes += [(side / sqrt(ratio), side * sqrt(ratio)) for ratio in ratios[1:]]
    return np.array(sizes)


def _given(param: Any, names: tuple[str, ...]) -> dict[str, float]:
    return {name: getattr(param, name) for name in names if param.HasField(name)}
