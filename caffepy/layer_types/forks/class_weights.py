"""SegNet's weight for each class, in loss_param."""

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.labels import Labels
from caffepy.layer_types.rows import take_rows
from caffepy.program import Tensor, Trace


def class_weights(layer: Layer) -> np.ndarray | None:
    """For a layer that knows its `class_count`."""
    param = layer.spec.loss_param
    if not param.weight_by_label_freqs:
        return None
    weights = np.array(param.class_weighting)
    layer.require(
        len(weights) == layer.class_count,
        f"there are {len(weights)} class_weighting for {layer.class_count} classes; give one for each",
    )
    layer.require(np.isfinite(weights).all(), "each class_weighting must be a finite number")
    return weights


def weights_of(t: Trace, weights: np.ndarray, labels: Labels) -> Tensor:
    """The weight of each label's class, and 0 where it is ignored."""
    return take_rows(t, t.constant(weights.astype(t.real)), labels.classes)
