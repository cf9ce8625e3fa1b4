"""pycaffe's Classifier."""

from collections.abc import Iterable, Sequence

import numpy as np

from caffepy import io
from caffepy.api.net import Net
from caffepy.api.settings import TEST
from caffepy.errors import UserError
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
        self.transformer = make_transformer(self, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None or not len(image_dims) else image_dims

    def predict(self, inputs: Sequence[np.ndarray], oversample: bool = True) -> np.ndarray:
        """The first output for each image: the mean over ten crops, or that of the centre."""
        crops = io.oversample([io.resize_image(image, self.image_dims) for image in inputs], self.crop_dims)
        if not oversample:
            return run_on_images(self, self.transformer, crops[4::10])
        predictions = run_on_images(self, self.transformer, crops)
        return np.asarray(predictions.reshape(len(inputs), 10, -1).mean(1))


def make_transformer(
    net: Net,
    mean: np.ndarray | None,
    input_scale: float | None,
    raw_scale: float | None,
    channel_swap: Sequence[int] | None,
) -> io.Transformer:
    """From images as `load_image` gives them to the net's first input."""
    if not net.inputs:
        raise UserError("the net has no Input layer to take images; give its deploy prototxt")
    name = net.inputs[0]
    transformer = io.Transformer({name: net.blobs[name].shape})
    transformer.set_transpose(name, (2, 0, 1))
    given = {"mean": mean, "input_scale": input_scale, "raw_scale": raw_scale, "channel_swap": channel_swap}
    for setting, value in given.items():
        if value is not None:
            getattr(transformer, f"set_{setting}")(name, value)
    return transformer


def run_on_images(net: Net, transformer: io.Transformer, images: Iterable[np.ndarray]) -> np.ndarray:
    """The net's first output for each image."""
    name = net.inputs[0]
    samples = np.array([transformer.preprocess(name, image) for image in images])
    return net.forward_all(None, **{name: samples})[net.outputs[0]]
