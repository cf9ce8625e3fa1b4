"""The layers for elementwise arithmetic with broadcasting, and for sums along axes."""

from math import prod

import numpy as np

from caffepy.interchange.importing.translation import Translation
from caffepy.interchange.model import Array, Shape

REDUCTIONS = {"ReduceMean": "MEAN", "ReduceSum": "SUM", "ReduceSumSquare": "SUMSQ", "ReduceL2": "SUMSQ"}


def binary(t: Translation) -> str:
    """Add, Sub, Mul and Div."""
    return _with_constant(t) if t.is_constant(0) or t.is_constant(1) else _of_two_blobs(t)


def _with_constant(t: Translation) -> str:
    op, position = t.node.op, int(t.is_constant(0))
    x, values = t.blob(position), t.constant(1 - position)
    t.require(t.shape(position) == t.y_shape, "with a constant that is larger than its other input")
    if position == 1 and op in ("Sub", "Div"):
        x = t.add("Power", [x], aid=True, power_param={"scale" if op == "Sub" else "power": -1})
    elif op in ("Sub", "Div"):
        values = -values if op == "Sub" else 1 / values
    adds = op in ("Add", "Sub")
    if values.size == 1:
        return t.add("Power", [x], power_param={"shift" if adds else "scale": float(values.item())})

    values = same_for_all_samples(t, values.reshape((1,) * (len(t.y_shape) - values.ndim) + values.shape))
    axes = [axis for axis, size in enumerate(values.shape) if size > 1] or [1]
    start, stop = axes[0], axes[-1] + 1
    operand = np.broadcast_to(values.reshape(values.shape[start:stop]), t.y_shape[start:stop])
    place = {"axis": start, "num_axes": stop - start if stop - start > 1 else None}
    if adds:
        return t.add("Bias", [x], [operand], bias_param=place)
    return t.add("Scale", [x], [operand], scale_param=place)


def same_for_all_samples(t: Translation, values: Array) -> Array:
    """A file for one batch size may hold a constant once for each sample."""
    t.require((values == values[:1]).all(), "with a constant that differs from sample to sample")
    return values[:1]


def _of_two_blobs(t: Translation) -> str:
    op, blobs, shapes = t.node.op, [t.blob(0), t.blob(1)], [t.shape(0), t.shape(1)]
    t.require(len(shapes[0]) == len(shapes[1]), "of blobs with different numbers of axes")
    if op == "Div":
        blobs[1] = t.add("Power", [blobs[1]], aid=True, power_param={"power": -1})
    if op in ("Mul", "Div") and t.y_shape in shapes and shapes[0] != shapes[1]:
        whole = shapes.index(t.y_shape)
        gate_shape = shapes[1 - whole]
        leading = t.y_shape[: max((axis for axis, size in enumerate(gate_shape) if size > 1), default=0) + 1]
        if prod(leading) == prod(gate_shape):  # as in squeeze-and-excitation
            gate = t.reshape(blobs[1 - whole], gate_shape, leading)
            return t.add("Scale", [blobs[whole], gate], scale_param={"axis": 0})
    fields = {"Add": None, "Sub": {"coeff": [1, -1]}}.get(op, {"operation": "PROD"})
    bottoms = [repeated(t, blob, shape) for blob, shape in zip(blobs, shapes, strict=True)]
    return t.add("Eltwise", bottoms, eltwise_param=fields)


def repeated(t: Translation, x: str, shape: Shape) -> str:
    """The blob, repeated to fill the node's output."""
    t.require(len(shape) == len(t.y_shape), "that adds axes")
    for axis, (size, wanted) in enumerate(zip(shape, t.y_shape, strict=True)):
        if size != wanted:
            x = t.add("Tile", [x], aid=True, tile_param={"axis": axis, "tiles": wanted // size})
    return x


def reduction(t: Translation) -> str:
    x, shape = t.x, t.x_shape
    axes = sorted(axis % len(shape) for axis in t.setting("axes") or [0])
    t.require(0 not in axes, "over the batch")
    if t.node.op == "ReduceMean" and len(shape) == 4 and axes == [2, 3]:
        pooled = t.add("Pooling", [x], pooling_param={"pool": "AVE", "global_pooling": True})
        return t.reshape(pooled, (*shape[:2], 1, 1), t.y_shape)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if kept[-1] > axes[0]:
        x = t.add("Permute", [x], aid=True, permute_param={"order": kept + axes})
    y = t.add("Reduction", [x], reduction_param={"operation": REDUCTIONS[t.node.op], "axis": len(kept)})
    if t.node.op == "ReduceL2":
        y = t.add("Power", [y], aid=True, power_param={"power": 0.5})
    return t.reshape(y, tuple(shape[axis] for axis in kept), t.y_shape)
