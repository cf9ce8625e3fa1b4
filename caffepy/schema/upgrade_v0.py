"""Rewrites the layers of 2013, `layers { layer { ... } }`, as V1 layers."""

from typing import Any

from google.protobuf.message import Message

from caffepy.errors import UserError, suggest
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema.origin import where

# For each V0 type: its V1 name, and the message that takes its fields.
_TYPES = {
    "accuracy": ("ACCURACY", ""),
    "bnll": ("BNLL", ""),
    "concat": ("CONCAT", "concat_param"),
    "conv": ("CONVOLUTION", "convolution_param"),
    "data": ("DATA", "data_param"),
    "dropout": ("DROPOUT", "dropout_param"),
    "euclidean_loss": ("EUCLIDEAN_LOSS", ""),
    "flatten": ("FLATTEN", ""),
    "hdf5_data": ("HDF5_DATA", "hdf5_data_param"),
    "hdf5_output": ("HDF5_OUTPUT", ""),
    "im2col": ("IM2COL", "convolution_param"),
    "images": ("IMAGE_DATA", "image_data_param"),
    "infogain_loss": ("INFOGAIN_LOSS", "infogain_loss_param"),
    "innerproduct": ("INNER_PRODUCT", "inner_product_param"),
    "lrn": ("LRN", "lrn_param"),
    "multinomial_logistic_loss": ("MULTINOMIAL_LOGISTIC_LOSS", ""),
    "pool": ("POOLING", "pooling_param"),
    "relu": ("RELU", ""),
    "sigmoid": ("SIGMOID", ""),
    "softmax": ("SOFTMAX", ""),
    "softmax_loss": ("SOFTMAX_LOSS", ""),
    "split": ("SPLIT", ""),
    "tanh": ("TANH", ""),
    "window_data": ("WINDOW_DATA", "window_data_param"),
}
_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
_OF_EVERY_LAYER = ("name", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param")


def upgrade_v0_layers(net: pb.NetParameter) -> None:
    _fold_padding(net)
    for layer in net.layers:
        if layer.HasField("layer"):
            _upgrade(layer)


def _fold_padding(net: pb.NetParameter) -> None:
    """A padding layer becomes the `pad` of the layers that read it."""
    paddings: dict[str, pb.V1LayerParameter] = {}
    for layer in net.layers:
        if padding := next((paddings[bottom] for bottom in layer.bottom if bottom in paddings), None):
            if layer.layer.type not in ("conv", "pool") or len(layer.bottom) != 1:
                raise _error(layer, "only 'conv' and 'pool' can read a padding layer; remove the padding.")
            layer.layer.pad = padding.layer.pad
            layer.bottom[0] = padding.bottom[0]
        for top in layer.top:
            paddings.pop(top, None)
        if layer.layer.type == "padding":
            if (len(layer.bottom), len(layer.top)) != (1, 1):
                raise _error(layer, "give a padding layer one bottom and one top.")
            paddings[layer.top[0]] = layer
    for index in reversed(range(len(net.layers))):
        if net.layers[index].layer.type == "padding":
            del net.layers[index]


def _upgrade(layer: pb.V1LayerParameter) -> None:
    old = layer.layer
    if old.type not in _TYPES:
        raise _error(layer, f"unknown V0 layer type {old.type[:100]!r}.{suggest(old.type[:100], _TYPES)}")
    new_type, home = _TYPES[old.type]
    layer.MergeFrom(pb.V1LayerParameter(type=new_type))
    for field, value in old.ListFields():
        name = _RENAMED.get(field.name, field.name.removeprefix("det_"))
        if name in _OF_EVERY_LAYER:
            _set(layer, name, value)
        elif home and hasattr(getattr(layer, home), name):
            _set(getattr(layer, home), name, value)
        elif name != "type":
            raise _error(layer, f"a '{old.type}' layer has no use for '{field.name}'; remove it.")
    layer.ClearField("layer")


def _set(message: Any, name: str, value: Any) -> None:
    current = getattr(message, name)
    if isinstance(current, Message):
        current.CopyFrom(value)
    elif hasattr(current, "extend"):
        current.extend([value] if isinstance(value, int) else value)
    else:
        setattr(message, name, value)


def _error(layer: pb.V1LayerParameter, problem: str) -> UserError:
    return UserError(f"{where(layer) or 'layers'}: layer {layer.layer.name[:100]!r}: {problem}")
