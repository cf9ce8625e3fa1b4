"""pycaffe's `caffe.io`: arrays to and from messages, and images on their way into a net."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from caffepy.data.images import decode
from caffepy.data.samples import BadRecord
from caffepy.errors import UserError
from caffepy.files import StrPath
from caffepy.proto import caffe_pb2

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "caffe_pb2",
    "datum_to_array",
    "load_image",
    "oversample",
    "resize_image",
]

_LEGACY_AXES = ("num", "channels", "height", "width")
_JPEG_START = b"\xff\xd8"

Size = Sequence[int] | np.ndarray  # height, width


class _NotAnImage(UserError, OSError, ValueError):
    """Caffe raises one of the last two, depending on the damage."""


def blobproto_to_array(blob: caffe_pb2.BlobProto, return_diff: bool = False) -> np.ndarray:
    values = (blob.double_diff or blob.diff) if return_diff else (blob.double_data or blob.data)
    is_legacy = any(field.name in _LEGACY_AXES for field, _ in blob.ListFields())
    return np.array(values, float).reshape(
        [getattr(blob, axis) for axis in _LEGACY_AXES] if is_legacy else blob.shape.dim
    )


def array_to_blobproto(arr: np.ndarray, diff: np.ndarray | None = None) -> caffe_pb2.BlobProto:
    shape = caffe_pb2.BlobShape(dim=arr.shape)
    return caffe_pb2.BlobProto(shape=shape, data=_floats(arr), diff=None if diff is None else _floats(diff))


def arraylist_to_blobprotovector_str(arraylist: Sequence[np.ndarray]) -> bytes:
    return caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString()


def blobprotovector_str_to_arraylist(serialized: bytes) -> list[np.ndarray]:
    return list(map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(serialized).blobs))


def array_to_datum(arr: np.ndarray, label: int | None = None) -> caffe_pb2.Datum:
    if arr.ndim != 3:
        raise ValueError(f"a Datum holds channels x height x width, not shape {arr.shape}")
    channels, height, width = arr.shape
    datum = caffe_pb2.Datum(channels=channels, height=height, width=width, label=label)
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(_floats(arr))
    return datum


def datum_to_array(datum: caffe_pb2.Datum) -> np.ndarray:
    """The stored values. An encoded image is not decoded."""
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data, float)
    return values.reshape(datum.channels, datum.height, datum.width)


def load_image(filename: StrPath | BinaryIO, color: bool = True) -> np.ndarray:
    """Height x width x (RGB, or one grey channel), as floats from 0 to 1."""
    content = filename.read() if hasattr(filename, "read") else Path(filename).read_bytes()
    try:
        # Asking for four channels keeps 16-bit values, but would leave a turned photo on its side.
        pixels = decode(content, None if content.startswith(_JPEG_START) else 4)
    except BadRecord as error:
        raise _NotAnImage(f"{filename}: {error}") from None
    white = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    image = pixels[..., 2::-1].astype(np.float32) / white
    if color and image.shape[2] == 1:
        return image.repeat(3, axis=2)
    if color or image.shape[2] == 1:
        return image
    return image @ np.array([[0.2125], [0.7154], [0.0721]], np.float32)  # the weights of scikit-image


def resize_image(im: np.ndarray, new_dims: Size, interp_order: int = 1) -> np.ndarray:
    """Height x width x channels to `new_dims`, by splines of this order: 0 is nearest and 1 bilinear.

    As in Caffe, images of 1 or 3 channels keep their outer edges, are mirrored beyond them, and are smoothed
    before they shrink. With other counts, the corner pixels keep their centres."""
    from scipy import ndimage

    if im.ndim != 3 or not im.size:
        raise ValueError(f"resize_image takes height x width x channels, not shape {im.shape}")
    zoom = np.array(new_dims[:2], int) / im.shape[:2]
    planes = im.transpose(2, 0, 1)
    if len(planes) not in (1, 3):
        resized = [ndimage.zoom(plane, zoom, order=interp_order, mode="mirror") for plane in planes]
        return np.dstack(resized).astype(np.float32)
    blur = np.maximum(0, (1 / zoom - 1) / 2)
    smooth = ndimage.gaussian_filter(planes.astype(np.float32), (0, *blur), mode="mirror")
    resized = [ndimage.zoom(each, zoom, order=interp_order, mode="mirror", grid_mode=True) for each in smooth]
    return np.asarray(np.dstack(resized).clip(im.min(), im.max()), np.float32)


def oversample(images: Sequence[np.ndarray], crop_dims: Size) -> np.ndarray:
    """Ten crops of each image: its corners and centre, then their mirror images."""
    height, width = crop_dims
    crops = []
    for image in images:
        bottom, right = image.shape[0] - height, image.shape[1] - width
        if min(bottom, right) < 0:
            raise ValueError(f"an image of shape {image.shape} has no crop of {height} x {width}; resize it")
        origins = ((0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2))
        five = [image[top : top + height, left : left + width] for top, left in origins]
        crops += [*five, *(crop[:, ::-1] for crop in five)]
    return np.array(crops, np.float32)


class Transformer:
    """Prepares images for a net's inputs, given as {name: shape}."""

    def __init__(self, inputs: dict[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, np.ndarray] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Resizes, transposes, swaps channels, applies raw_scale, subtracts the mean, applies input_scale."""
        size = self._shape(in_)[2:]
        image = np.array(data, np.float32)
        if image.shape[:2] != size:
            image = resize_image(image, size)
        if in_ in self.transpose:
            image = image.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            image = image[list(self.channel_swap[in_])]
        image *= self.raw_scale.get(in_, 1)
        image -= self.mean.get(in_, 0)
        image *= self.input_scale.get(in_, 1)
        return image

    def deprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Undoes all but the resizing."""
        self._shape(in_)
        image = np.array(data, np.float32)
        image = image[0] if image.ndim == 4 and len(image) == 1 else image
        image /= self.input_scale.get(in_, 1)
        image += self.mean.get(in_, 0)
        image /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            return image.transpose(np.argsort(self.transpose[in_]))
        return image.squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != len(self._shape(in_)) - 1:
            raise ValueError(f"the order {order} must name each axis of one sample of {self._shape(in_)}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != self._shape(in_)[1]:
            raise ValueError(f"the order {order} must name each channel of {self._shape(in_)}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: np.ndarray) -> None:
        """One value per channel, or an image, which is resized if it must be."""
        shape, mean = self._shape(in_), np.asarray(mean)
        mean = mean[:, None, None] if mean.ndim == 1 else mean[None] if mean.ndim == 2 else mean
        if mean.ndim != 3 or len(mean) != shape[1]:
            raise ValueError(f"a mean of shape {mean.shape} does not suit the input {shape}")
        if mean.shape[1:] not in (shape[2:], (1, 1)):
            mean = resize_image(mean.transpose(1, 2, 0), shape[2:]).transpose(2, 0, 1)
        self.mean[in_] = mean

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ValueError(f"'{name}' is not one of the inputs {list(self.inputs)}")
        return tuple(self.inputs[name])


def _floats(array: np.ndarray) -> list[float]:
    return list(array.astype(float).flat)
