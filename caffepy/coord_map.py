"""pycaffe's `caffe.coord_map`: where one blob of a NetSpec lies in another, and the Crop that aligns them.

A map is (axis, scale, shift). It takes the coordinate x to scale * x + shift, on each axis after `axis`.
A map that changes nothing has the axis None."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from caffepy.net_spec import Function, Top, layers

Map = tuple[int | None, Any, Any]

_IDENTITY: Map = (None, 1, 0)
_SHRINKING = ("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Im2col", "Pooling")
# Types that leave each pixel in its place. A script may add its own.
PASS_THROUGH_LAYERS = [
    *("BatchNorm", "BN", "SyncBN", "LRN", "MVN", "Bias", "Scale", "Dropout", "Eltwise", "Split"),
    *("AbsVal", "BNLL", "Clip", "ELU", "Exp", "Log", "Power", "PReLU", "ReLU", "Sigmoid", "Swish", "TanH"),
    *("Threshold", "GELU", "HardSigmoid", "HardSwish", "Mish", "ReLU6"),
]


class UndefinedMapException(Exception):
    """The layer's top has no pixels that match its bottom's, as with InnerProduct."""


class AxisMismatchException(Exception):
    """Two maps disagree on which axes are spatial."""


def conv_params(fn: Function) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The channel axis, the stride, the kernel's size with its dilation, and the padding."""
    fields = fn.params | fn.params.get("convolution_param", {}) | fn.params.get("pooling_param", {})
    kernel = _for_each_axis(fields, "kernel", fields.get("kernel_size", 0))
    if not kernel.all():
        raise UndefinedMapException(f"this {fn.type_name} has no kernel size")
    reach = np.atleast_1d(fields.get("dilation", 1)) * (kernel - 1) + 1
    stride = _for_each_axis(fields, "stride", fields.get("stride", 1))
    return fields.get("axis", 1), stride, reach, _for_each_axis(fields, "pad", fields.get("pad", 0))


def crop_params(fn: Function) -> tuple[int, np.ndarray]:
    """The first axis that is cropped, and the offsets."""
    fields = fn.params | fn.params.get("crop_param", {})
    return fields.get("axis", 2), np.atleast_1d(fields.get("offset", 0))


def coord_map(fn: Function) -> Map:
    """From a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        first_axis, offsets = crop_params(fn)
        return first_axis - 1, 1, -offsets
    if fn.type_name not in (*_SHRINKING, "Deconvolution"):
        raise UndefinedMapException(f"{fn.type_name} has no map of coordinates")
    axis, stride, reach, pad = conv_params(fn)
    to_window_centre = (axis, stride, (reach - 1) / 2 - pad)
    return inverse(to_window_centre) if fn.type_name in _SHRINKING else to_window_centre


def compose(base_map: Map, next_map: Map) -> Map:
    """The map that applies `next_map`, and then `base_map`."""
    (base_axis, base_scale, base_shift), (next_axis, next_scale, next_shift) = base_map, next_map
    axes = {base_axis, next_axis} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"one layer has its channels on axis {base_axis}, another on {next_axis}")
    return next(iter(axes), None), base_scale * next_scale, base_scale * next_shift + base_shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """From one top to another, by way of a blob that both are computed from."""
    into_source = _maps_into(top_from)
    for ancestor, into_target in _maps_into(top_to).items():
        if ancestor in into_source:
            return compose(into_target, inverse(into_source[ancestor]))
    raise RuntimeError(
        "the two tops do not come from one blob through layers that keep coordinates; "
        "add a type that leaves pixels in place to coord_map.PASS_THROUGH_LAYERS"
    )


def crop(top_from: Top, top_to: Top) -> Any:
    """A Crop layer that cuts from `top_from` the part that lies over `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = -np.atleast_1d(shift)
    # Scripts catch Caffe's AssertionError.
    if not np.allclose(scale, 1):
        raise AssertionError(f"crop: the tops differ in scale by {scale}; make their total strides equal")
    whole_offsets = np.rint(offsets).astype(int)
    if not np.allclose(offsets, whole_offsets):
        raise AssertionError(f"crop: the offset {offsets} lies between pixels; change a kernel's size by 1")
    if whole_offsets.min() < 0:
        raise AssertionError(f"crop: the offset {whole_offsets} is negative; pad an earlier layer more")
    first_axis = 2 if axis is None else axis + 1
    return layers.Crop(top_from, top_to, crop_param={"axis": first_axis, "offset": whole_offsets.tolist()})


def _for_each_axis(fields: Mapping[str, Any], name: str, otherwise: Any) -> np.ndarray:
    pair = [f"{name}_h", f"{name}_w"]
    if fields.keys().isdisjoint(pair):
        return np.atleast_1d(otherwise)
    return np.array([fields.get(key, otherwise) for key in pair])


def _maps_into(top: Top) -> dict[Top, Map]:
    """The map to `top` from each blob that has one, nearest first."""
    maps, waiting = {top: _IDENTITY}, deque([top])
    while waiting:
        later = waiting.popleft()
        try:
            through_layer = compose(maps[later], coord_map(later.fn))
        except UndefinedMapException:
            continue
        # A Crop's second bottom only gives a size.
        for bottom in later.fn.inputs[:1] if later.fn.type_name == "Crop" else later.fn.inputs:
            if bottom not in maps:
                maps[bottom] = through_layer
                waiting.append(bottom)
    return maps
