"""pycaffe's Classifier."""

from collections.abc import Sequence

import numpy as np

from caffepy import io
from caffepy.api.net import Net
from caffepy.api.settings import TEST
from caffepy.files import StrPath


class Classifier(Net):
    """A deploy net that resizes, crops and normalises its images."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        image_dims: Sequence[int] | None = None,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        given = {
            "mean": mean,
            "input_scale": input_scale,
            "raw_scale": raw_scale,
            "channel_swap": channel_swap,
        }
        for setting, value in given.items():
            if value is not None:
                getattr(self.transformer, f"set_{setting}")(name, value)
        self.crop_dims = self.blobs[name].shape[2:]
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Sequence[np.ndarray], oversample: bool = True) -> np.ndarray:
        """The first output for each image: the mean over ten crops, or that of the centre."""
        crops = io.oversample([io.resize_image(image, self.image_dims) for image in inputs], self.crop_dims)
        name = self.inputs[0]
        batch = np.array(
            [self.transformer.preprocess(name, crop) for crop in (crops if oversample else crops[4::10])]
        )
        predictions = self.forward_all(None, **{name: batch})[self.outputs[0]]
        return predictions.reshape(len(inputs), 10, -1).mean(1) if oversample else predictions
