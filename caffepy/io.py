"""pycaffe's `caffe.io`: arrays to and from messages, and images on their way into a net."""

from collections.abc import Sequence

import numpy as np

from caffepy.data.images import decode, opencv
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


def load_image(filename: StrPath, color: bool = True) -> np.ndarray:
    """Height x width x (RGB, or one grey channel), as floats from 0 to 1."""
    with open(filename, "rb") as file:
        try:
            pixels = decode(file.read(), 3 if color else None)
        except BadRecord as error:
            raise UserError(f"{filename}: {error}") from None
    image = pixels.reshape(*pixels.shape[:2], -1)[..., 2::-1].astype(np.float32) / 255
    if color or image.shape[2] == 1:
        return image
    return image @ np.array([[0.2125], [0.7154], [0.0721]], np.float32)  # the weights of scikit-image


def resize_image(im: np.ndarray, new_dims: Sequence[int], interp_order: int = 1) -> np.ndarray:
    """Height x width x channels to `new_dims`. Order 0 is nearest, 1 bilinear, and higher is bicubic."""
    cv2 = opencv()
    method = {0: cv2.INTER_NEAREST_EXACT, 1: cv2.INTER_LINEAR}.get(interp_order, cv2.INTER_CUBIC)
    size = (int(new_dims[1]), int(new_dims[0]))
    planes = np.ascontiguousarray(im.transpose(2, 0, 1), np.float32)
    return np.dstack([cv2.resize(plane, size, interpolation=method) for plane in planes])


def oversample(images: Sequence[np.ndarray], crop_dims: Sequence[int]) -> np.ndarray:
    """Ten crops of each image: its corners and centre, then their mirror images."""
    height, width = crop_dims
    crops = []
    for image in images:
        bottom, right = image.shape[0] - height, image.shape[1] - width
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
        return image.transpose(np.argsort(self.transpose[in_])) if in_ in self.transpose else image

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
