"""The ONNX translations of forks' layers that stock Caffe cannot compute."""

from math import inf, prod

import numpy as np
from onnx import TensorProto

from caffepy.interchange.onnx_builder import Builder, rule
from caffepy.layer_types.forks.boxes import BoxFinder
from caffepy.layer_types.forks.prior_box import priors
from caffepy.layer_types.forks.sums import runs_of
from caffepy.schema import pb


@rule("ReLU6")
def _relu6(g: Builder) -> None:
    if slope := g.layer.relu6_param.negative_slope:
        g.node("Min", g.node("LeakyRelu", g.x, alpha=slope), 6)
    else:
        g.node("Clip", g.x, 0, 6)


@rule("Interp")
def _interp(g: Builder) -> None:
    param, x = g.layer.interp_param, g.x
    if param.pad_beg or param.pad_end:
        ends = [side + param.pad_end for side in g.in_shape[2:]]
        x = g.node("Slice", x, g.integers([-param.pad_beg] * 2), g.integers(ends), g.integers([2, 3]))
    sizes = _with_batch(g, *g.out_shape[1:])
    g.node("Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode="align_corners")


@rule("Upsample")
def _upsample(g: Builder) -> None:
    if len(g.layer.bottom) == 1:
        scales = np.divide(g.out_shape, g.in_shape)
        g.node("Resize", g.x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return
    values, mask = (g.reshape(x, (*g.in_shape[:2], prod(g.in_shape[2:]))) for x in g.layer.bottom)
    zeros = g.node("Expand", 0, _with_batch(g, g.out_shape[1], prod(g.out_shape[2:])))
    places = g.node("Cast", mask, to=TensorProto.INT64)
    g.reshape(g.node("ScatterElements", zeros, places, values, axis=2), g.out_shape)


def add_pooling_mask(g: Builder) -> None:
    """After a MaxPool node. Its places count through the whole batch, and Caffe's through one channel."""
    pooled, places = g.outputs(2)
    g.node("Cast", g.node("Mod", places, g.integers(prod(g.in_shape[2:]))), to=TensorProto.FLOAT)
    g.nodes[-1].output[0] = g.layer.top[1]
    g.node("Identity", pooled)


@rule("BatchReduction")
def _batch_reduction(g: Builder) -> None:
    param = g.layer.batch_reduction_param
    axis, keeps_axis = g.axis(param.reduction_param.axis), len(g.out_shape) == len(g.in_shape)
    axes, entries = g.integers([axis]), []
    for run in runs_of(param, g.in_shape[axis]):
        x = g.node("Slice", g.x, g.integers([run.start]), g.integers([run.stop]), axes) if keeps_axis else g.x
        if param.reduction_param.operation == pb.ReductionParameter.MEAN:
            entries.append(g.node("ReduceMean", x, axes=[axis], keepdims=int(keeps_axis)))
        else:
            entries.append(g.node("ReduceSum", x, axes, keepdims=int(keeps_axis)))
    if keeps_axis:
        g.node("Concat", *entries, axis=axis)


@rule("ROIPooling")
def _roi_pooling(g: Builder) -> None:
    boxes, scale = g.reshape(g.layer.bottom[1], (0, 5)), g.layer.roi_pooling_param.spatial_scale
    g.node("MaxRoiPool", g.x, boxes, pooled_shape=g.out_shape[2:], spatial_scale=scale)
    for blob, shape in g.shapes.items():  # Some now have a row for each box, and so no common batch axis.
        g.open_shapes.setdefault(blob, [None, *shape[1:]] if shape else [])


@rule("PriorBox")
def _prior_box(g: Builder) -> None:
    g.node("Identity", priors(g.layer.prior_box_param, *(g.shapes[x] for x in g.layer.bottom)))


@rule("DetectionOutput")
def _detection_output(g: Builder) -> None:
    """A box that is ruled out keeps its place until the end, with a score of minus infinity."""
    count = prod(g.shapes[g.layer.bottom[2]][2:]) // 4
    finder = BoxFinder.of(g.layer.detection_output_param, count)
    classes, compared = finder.classes, finder.most_compared
    if finder.eta < 1 and finder.most_overlap > 0.5:
        raise g.step.refuse("ONNX has no eta")

    by_class = g.node("Transpose", g.reshape(g.layer.bottom[1], (0, count, classes)), perm=[0, 2, 1])
    is_background = np.arange(classes)[:, None] == finder.background
    g.node("TopK", g.node("Add", by_class, np.where(is_background, -inf, 0)), g.integers([compared]))
    scores, order = g.outputs(2)  # (image, class, rank)
    boxes = g.node("GatherND", _moved_boxes(g, finder, count), _column(g, order), batch_dims=2)

    survivors = g.reshape(_survivors(g, finder, boxes, scores), (0, classes * compared))
    g.node("TopK", survivors, g.integers([finder.most_kept]))
    best, ranks = g.outputs(2)
    kept = g.node("ScatterElements", _ruled_out(g, survivors), ranks, best, axis=1)
    is_kept = g.node("Greater", g.reshape(kept, (0, classes, compared)), -inf)
    places = g.node("Transpose", g.node("NonZero", is_kept))
    image_and_class = g.node("Cast", _part(g, places, 0, 2), to=TensorProto.FLOAT)
    score_and_box = g.node("GatherND", g.node("Concat", _column(g, scores), boxes, axis=-1), places)
    rows = _or_blank_rows(g, g.node("Concat", image_and_class, score_and_box, axis=1))
    g.node("Reshape", rows, g.integers([1, 1, -1, 7]))
    g.open_shapes[g.layer.top[0]] = [1, 1, None, 7]


def _moved_boxes(g: Builder, finder: BoxFinder, count: int) -> str:
    """(image, class, prior, corner)"""
    table = g.reshape(g.layer.bottom[2], (0, count, 1, 4))
    anchors, variances = (g.node("Gather", table, g.integers(index)) for index in range(2))
    offsets = g.reshape(g.x, (0, count, finder.offset_sets, 4))
    offsets = g.node("Mul", offsets, variances) if finder.uses_variances else offsets
    low, high = _part(g, anchors, 0, 2), _part(g, anchors, 2, 4)
    sizes = g.node("Sub", high, low)
    if finder.code_type == pb.DetectionOutputParameter.CORNER:
        boxes = g.node("Add", anchors, offsets)
    elif finder.code_type == pb.DetectionOutputParameter.CORNER_SIZE:
        boxes = g.node("Add", anchors, g.node("Mul", offsets, g.node("Concat", sizes, sizes, axis=-1)))
    else:
        middles = g.node("Mul", g.node("Add", low, high), 0.5)
        centres = g.node("Add", middles, g.node("Mul", _part(g, offsets, 0, 2), sizes))
        halves = g.node("Mul", g.node("Exp", _part(g, offsets, 2, 4)), g.node("Mul", sizes, 0.5))
        boxes = g.node("Concat", g.node("Sub", centres, halves), g.node("Add", centres, halves), axis=-1)
    by_class = g.node("Transpose", g.node("Clip", boxes, 0, 1) if finder.clips else boxes, perm=[0, 2, 1, 3])
    return g.node("Expand", by_class, g.integers([1, finder.classes, 1, 1]))


def _survivors(g: Builder, finder: BoxFinder, boxes: str, scores: str) -> str:
    """The scores that pass the threshold and the suppression, to which each class is an image of its own."""
    compared, low = finder.most_compared, _part(g, boxes, 0, 2)
    # A box that is inside out overlaps nothing, but ONNX would swap its corners.
    boxes = g.node("Concat", low, g.node("Max", low, _part(g, boxes, 2, 4)), axis=-1)
    boxes, scores = g.reshape(boxes, (0, compared, 4)), g.reshape(scores, (0, 1, compared))
    limits = (
        g.integers([compared]),
        np.array([min(finder.most_overlap, 1)]),
        np.array([finder.lowest_score]),
    )
    places = g.node("NonMaxSuppression", boxes, scores, *limits)
    return g.node("ScatterND", _ruled_out(g, scores), places, g.node("GatherND", scores, places))


def _or_blank_rows(g: Builder, rows: str) -> str:
    """The rows or, if there are none, one for each image with its number and six times -1."""
    found, images = _length(g, rows), _length(g, g.x)
    numbers = g.node("Range", 0, g.node("Cast", g.node("Squeeze", images), to=TensorProto.FLOAT), 1)
    blanks = g.node("Pad", _column(g, numbers), g.integers([0, 0, 0, 6]), -1)
    length = g.node("Where", g.node("Greater", found, g.integers(0)), found, images)
    return g.node("Slice", g.node("Concat", rows, blanks, axis=0), g.integers([0]), length)


def _ruled_out(g: Builder, scores: str) -> str:
    return g.node("Expand", -inf, g.node("Shape", scores))


def _part(g: Builder, x: str, start: int, stop: int) -> str:
    return g.node("Slice", x, g.integers([start]), g.integers([stop]), g.integers([-1]))


def _column(g: Builder, x: str) -> str:
    return g.node("Unsqueeze", x, g.integers([-1]))


def _length(g: Builder, x: str) -> str:
    return g.node("Gather", g.node("Shape", x), g.integers([0]))


def _with_batch(g: Builder, *sizes: int) -> str:
    return g.node("Concat", _length(g, g.x), g.integers(sizes), axis=0)
