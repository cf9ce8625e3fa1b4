"""pycaffe's Detector."""

import importlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from caffepy import io
from caffepy.api.net import Net
from caffepy.api.settings import TEST
from caffepy.classifier import make_transformer, run_on_images
from caffepy.files import StrPath

Window = Sequence[int] | np.ndarray  # top, left, bottom, right


class Detector(Net):
    """A deploy net that classifies windows of images, as R-CNN does."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        self.transformer = make_transformer(self, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """`context_pad` is the border, in pixels of the net's input, that shows a window's surroundings."""
        name = self.inputs[0]
        _, channels, height, width = self.blobs[name].shape
        if context_pad and not 0 < 2 * context_pad < min(height, width):
            raise ValueError(
                f"context_pad is {context_pad}; it must leave some of the {height} x {width} input"
            )
        self.context_pad, self.crop_dims = context_pad, np.array([height, width, channels])
        # What lies outside the image gets the colour that the net sees as zero.
        self.crop_mean = self.transformer.deprocess(name, np.zeros((channels, height, width))).astype(float)

    def detect_windows(
        self, images_windows: Iterable[tuple[StrPath, Iterable[Window]]]
    ) -> list[dict[str, Any]]:
        """The `filename`, `window` and `prediction` of each window of each image file."""
        detections: list[dict[str, Any]] = []
        crops = []
        for filename, windows in images_windows:
            image = io.load_image(filename, color=self.crop_dims[2] != 1)
            for window in windows:
                detections.append({"filename": filename, "window": window})
                crops.append(self.crop(image, window))
        predictions = run_on_images(self, self.transformer, crops) if crops else ()
        return [each | {"prediction": row} for each, row in zip(detections, predictions, strict=True)]

    def detect_selective_search(self, image_fnames: Iterable[StrPath]) -> list[dict[str, Any]]:
        """Takes the windows from the MATLAB wrapper that Caffe uses, which must be installed."""
        search = importlib.import_module("selective_search_ijcv_with_python")
        paths = [os.path.abspath(name) for name in image_fnames]
        windows = search.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, windows, strict=True))

    def crop(self, im: np.ndarray, window: Window) -> np.ndarray:
        """The window's pixels. With `context_pad` they come with their surroundings, at the input's size."""
        top, left, bottom, right = map(int, window)
        if not (0 <= top < min(bottom, im.shape[0]) and 0 <= left < min(right, im.shape[1])):
            raise ValueError(
                f"the window {[top, left, bottom, right]} is empty or starts outside the image of "
                f"{im.shape[0]} x {im.shape[1]}; give it as top, left, bottom, right"
            )
        if not self.context_pad:
            return im[top:bottom, left:right]
        height, width, _ = self.crop_dims
        from_rows, to_rows = _with_context(top, bottom, im.shape[0], height, self.context_pad)
        from_columns, to_columns = _with_context(left, right, im.shape[1], width, self.context_pad)
        crop = self.crop_mean.copy()
        visible = crop[to_rows, to_columns]
        visible[...] = io.resize_image(im[from_rows, from_columns], visible.shape[:2])
        return crop


def _with_context(first: int, last: int, image_size: int, crop_size: int, pad: int) -> tuple[slice, slice]:
    """Along one axis: the part of the image that a widened window shows, and its place in the crop."""
    half = (last - first + 1) / 2
    widened_half = half * (crop_size / (crop_size - 2 * pad))
    start, stop = round(first + half - widened_half), round(first + half + widened_half)
    zoom = crop_size / (stop - start + 1)
    inside = slice(max(start, 0), min(stop, image_size))
    margin = round((inside.start - start) * zoom)
    return inside, slice(margin, margin + round((inside.stop - inside.start + 1) * zoom))
