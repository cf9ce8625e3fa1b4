"""Makes a net of stock layers cheaper to run."""

import numpy as np

from caffepy.interchange.model import Array, Model, Step

_IN_PLACE = {"ReLU", "PReLU", "ELU", "Sigmoid", "TanH"}
_SHARE_THEIR_BOTTOM = {"Reshape", "Flatten", "Concat", "Slice"}


def fold_scales(model: Model) -> None:
    """Merges each per-channel Scale, which is what BatchNorm has become, into the weights before it."""
    for step in list(model.steps):
        if not _scales_channels(step) or model.readers(step.layer.bottom[0]) > 1:
            continue
        before = model.writer(step.layer.bottom[0])
        if before and len(before.layer.top) == 1 and _absorb(before, step):
            before.layer.top[0] = step.layer.top[0]
            model.steps = [other for other in model.steps if other is not step]


def activate_in_place(model: Model) -> None:
    """Saves Caffe a blob for each activation. Afterwards blobs are no longer written once."""
    for step in list(model.steps):
        if step.layer.type in _IN_PLACE and model.readers(step.layer.bottom[0]) == 1:
            before = model.writer(step.layer.bottom[0])
            if before and before.layer.type not in _SHARE_THEIR_BOTTOM:
                model.rename(step.layer.bottom[0], step.layer.top[0])


def _scales_channels(step: Step) -> bool:
    layer = step.layer
    return (
        layer.type == "Scale" and len(layer.bottom) == 1 and layer.scale_param.axis == step.blobs[0].ndim == 1
    )


def _absorb(step: Step, scaling: Step) -> bool:
    """Makes `step` give what `scaling` makes of its output, if it can."""
    layer, scale = step.layer, scaling.blobs[0].astype(np.float64)
    if layer.type == "Convolution" and layer.convolution_param.axis == 1:
        weights = _times_rows(step.blobs[0], scale)
        layer.convolution_param.ClearField("bias_term")
    elif layer.type == "InnerProduct" and layer.inner_product_param.axis == 1:
        transposed = layer.inner_product_param.transpose
        weights = step.blobs[0] * scale if transposed else _times_rows(step.blobs[0], scale)
        layer.inner_product_param.ClearField("bias_term")
    elif _scales_channels(step):
        weights = step.blobs[0] * scale
        layer.scale_param.bias_term = True
    else:
        return False
    step.blobs = [weights, _bias(step) * scale + _bias(scaling)]
    return True


def _times_rows(weights: Array, scale: Array) -> Array:
    return weights * scale.reshape(-1, *[1] * (weights.ndim - 1))


def _bias(step: Step) -> Array | float:
    return step.blobs[1] if len(step.blobs) > 1 else 0.0
