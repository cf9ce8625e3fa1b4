"""The last layer of an SSD detector."""

from functools import partial
from math import prod

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.layer_types.forks.boxes import BoxFinder
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


@register("DetectionOutput")
class DetectionOutput(Layer):
    """From SSD's offsets, scores and priors, a row for each box: image, class, score, xmin, ymin, xmax, ymax.

    The host finds them, and the layer is traced anew if their number has changed."""

    bottom_count = range(3, 5)  # The fork takes the image as a fourth, to draw on.
    keeps_types = True
    differentiable = False
    _rows = 1  # of the latest pass
    # The bottoms and rows of a pass that broke off for a new shape, and is about to be repeated.
    _held: tuple[tuple[np.ndarray, ...], np.ndarray] | None = None

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, (offsets, scores, priors, *_) = self.spec.detection_output_param, bottoms
        self.require(param.num_classes, "set num_classes in detection_output_param")
        self.require(param.nms_param.nms_threshold >= 0, "nms_threshold cannot be negative")
        self.require(0 < param.nms_param.eta <= 1, "eta must be above 0 and at most 1")
        are_priors = len(priors) >= 3 and all(priors) and priors[1] == 2 and priors[2] % 4 == 0
        self.require(are_priors, f"the third bottom must be priors of shape (1, 2, 4 * boxes), not {priors}")
        count = prod(priors[2:]) // 4
        self._finder = BoxFinder.of(param, count)
        self._check_sizes(offsets, scores, count)
        if param.visualize or param.save_output_param.output_directory:
            self.warn("DetectionOutput draws nothing and writes no result files; read the boxes from its top")
        return [(1, 1, self._rows, 7)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        y = t.empty((1, 1, self._rows, 7), t.real)
        t.host(partial(self._detect, self._finder, self._rows), [t.cast(x, t.real) for x in bottoms[:3]], [y])
        return [y]

    def _check_sizes(self, offsets: Shape, scores: Shape, priors: int) -> None:
        is_one_batch = offsets and offsets[:1] == scores[:1]
        self.require(is_one_batch, f"the offsets {offsets} and the scores {scores} need one batch size")
        classes, given = self._finder.classes, (prod(offsets[1:]), prod(scores[1:]))
        needed = (priors * self._finder.offset_sets * 4, priors * classes)
        self.require(
            given == needed,
            f"{priors} priors and {classes} classes need {needed[0]} offsets and {needed[1]} scores for an "
            f"image, but there are {given[0]} and {given[1]}; check num_classes, and that the net is for "
            "SSD's PriorBox: forks such as FaceBoxes make other boxes from the same fields",
        )

    def _detect(self, finder: BoxFinder, traced_rows: int, *bottoms: np.ndarray) -> list[np.ndarray]:
        held, self._held = self._held, None
        if held and all(map(np.array_equal, held[0], bottoms)):
            found = held[1]
        else:
            with np.errstate(all="ignore"):  # Wild offsets overflow, as they do in the fork.
                found = finder.find(*bottoms)
        self._rows = len(found)
        if self._rows != traced_rows:
            self._held = tuple(map(np.copy, bottoms)), found
            raise ShapesChanged(self)
        return [found[None, None]]
