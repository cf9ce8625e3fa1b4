"""Fast R-CNN's layers."""

from math import inf, prod

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.curves import apply_curve
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes

_MOST_CELLS = 2**24  # of one map, so that a float32 holds a cell's place


@register("ROIPooling")
class ROIPooling(Layer):
    """Cuts each box, a row of (image, x1, y1, x2, y2), into a grid of bins, and takes each bin's maximum."""

    bottom_count = 2
    label_bottoms = (1,)  # Like labels, boxes are never rounded and take no gradient.

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, (maps, boxes) = self.spec.roi_pooling_param, bottoms
        self.require(param.pooled_h and param.pooled_w, "set pooled_h and pooled_w in roi_pooling_param")
        self.require(0 < param.spatial_scale < inf, "spatial_scale must be above 0")
        self.require(
            len(maps) == 4, f"the first bottom must be (images, channels, height, width), not {maps}"
        )
        self.require(prod(maps[2:]) <= _MOST_CELLS, f"a map may have {_MOST_CELLS:,} cells at most")
        self.require(
            prod(boxes[1:]) == 5,
            f"the second bottom needs rows of (image, x1, y1, x2, y2), not shape {boxes}",
        )
        self.top_shape = (boxes[0], maps[1], param.pooled_h, param.pooled_w)
        return [self.top_shape]

    def bottom_type(self, index: int, t: Trace) -> np.dtype:
        return t.real if index else t.storage

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, y, choice = bottoms[0], t.empty(self.top_shape), t.empty(self.top_shape, t.real)
        regions = self._regions(t, t.row_major(bottoms[1]), x.shape[0])
        layout = {"regions": regions, "map": x.shape[2:], "bins": y.shape[2:], "choice": choice}
        t.kernel("region_pool_forward", t.rows(y, 1).shape, x=x, y=y, **layout)

        def gradient(dy: Tensor) -> Tensor:
            dx = t.empty(x.shape, t.real)
            t.kernel(
                "region_pool_backward", t.rows(dx, 1).shape, dy=dy, dx=dx, region_count=y.shape[0], **layout
            )
            return dx

        return [t.derive(y, (x, gradient))]

    def _regions(self, t: Trace, boxes: Tensor, images: int) -> Tensor:
        def explain(_: int, row: int) -> str:
            problem = (
                f"row {row} of '{self.spec.bottom[1]}' is not a box in one of this rank's {images} images"
            )
            return str(
                self.error(f"{problem}; give an image from 0 to {images - 1}, then finite x1, y1, x2, y2")
            )

        regions, scale = t.empty((boxes.shape[0], 5), dtypes.INT32), self.spec.roi_pooling_param.spatial_scale
        operands = {"boxes": boxes, "regions": regions, "images": images, "scale": scale}
        t.kernel("place_regions", boxes.shape[0], **operands, **t.error_site(explain))
        return regions


@register("SmoothL1Loss")
class SmoothL1Loss(Layer):
    """The difference of two bottoms, squared where small and absolute where large, averaged over the batch.

    A third bottom weighs the differences, and a fourth the terms of the loss. Neither takes a gradient."""

    bottom_count = range(2, 5)
    is_loss = keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        sizes = {(shape[:1], prod(shape)) for shape in bottoms}
        self.require(
            bottoms[0] and len(sizes) == 1,
            f"the bottoms need equal batch sizes and counts, but are {bottoms}",
        )
        self.require(0 < self.spec.smooth_l1_loss_param.sigma < inf, "sigma must be above 0")
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        shape, sigma = bottoms[0].shape, self.spec.smooth_l1_loss_param.sigma
        x, target, *weights = (t.reshape(t.cast(blob, t.real), shape) for blob in bottoms)
        errors = t.combine(1, x, -1, target)
        errors = _weighted(t, errors, weights[0]) if weights else errors
        terms = apply_curve(t, "smooth_l1_curve", errors, curvature=sigma**2)
        terms = _weighted(t, terms, weights[1]) if len(weights) == 2 else terms
        return [t.sum(terms, scale=1 / max(shape[0], 1))]


def _weighted(t: Trace, x: Tensor, weights: Tensor) -> Tensor:
    """The product, with the weights as a constant."""
    with t.taping(None):
        y = t.multiply(x, weights)
    return t.derive(y, (x, lambda dy: t.multiply(dy, weights)))
