"""Random configurations of each layer that BVLC Caffe 1.0 runs on a CPU, for comparison with it."""

from math import prod

import numpy as np

from caffepy.schema import pb
from tests.support.layers import Case, layer, unforced

DRAWS = {}


def draws(*kinds):
    def add(function):
        DRAWS.update(dict.fromkeys(kinds, function))
        return function

    return add


def one(kind, fields, inputs, tops="y", **options):
    return Case(kind, layer(kind, fields, " ".join(inputs), tops), inputs, **options)


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def names(prefix, count):
    return [f"{prefix}{index}" for index in range(count)]


def loss_fields(dice, classes, legacy=True):
    mode = dice.pick("FULL", "VALID", "BATCH_SIZE", "NONE")
    divisor = dice.pick("", f"normalization: {mode}", f"normalize: {dice.flag()}" * legacy)
    return f"loss_param {{ {divisor} {dice.maybe(f'ignore_label: {dice.int(0, classes - 1)}')} }}"


def weight(dice):
    return dice.maybe(f"loss_weight: {dice.real(0.1, 2)}")


@draws("AbsVal", "BNLL", "Sigmoid", "TanH", "ELU", "ReLU", "Exp", "Threshold", "Dropout")
def _curve(dice, kind):
    base = dice.pick(-1, 0.5, 2)
    fields = {
        "ELU": f"elu_param {{ alpha: {dice.real(0, 2)} }}",
        "ReLU": f"relu_param {{ negative_slope: {dice.pick(0, dice.real(-1, 1))} }}",
        "Exp": f"exp_param {{ base: {base} scale: {dice.real(-1, 1)} shift: {dice.real(-1, 1)} }}",
        "Threshold": f"threshold_param {{ threshold: {dice.real(-1, 1)} }}",
    }
    inputs = {"x": dice.shape(0)}
    return one(kind, fields.get(kind, ""), inputs, phase=pb.TEST, has_backward=kind != "Threshold")


@draws("Log", "Power")
def _curve_of_positives(dice, kind):
    own = f"base: {dice.pick(-1, 0.5, 10)}" if kind == "Log" else f"power: {dice.pick(0, 1, 2, 3, 0.5, -1.5)}"
    scale = dice.pick(1, dice.real(0.1, 2), *[0] * (kind == "Power"))
    shift = dice.real(0.1, 1) if scale != 1 else 0
    fields = f"{kind.lower()}_param {{ {own} scale: {scale} shift: {shift} }}"
    return one(kind, fields, {"x": dice.uniform(dice.shape(), 0.2, 2)})


@draws("PReLU")
def _prelu(dice, kind):
    return one(kind, f"prelu_param {{ channel_shared: {dice.flag()} }}", {"x": dice.shape(2, 4)})


@draws("Convolution", "Deconvolution", "Im2col")
def _convolution(dice, kind):
    axes, groups = dice.pick(1, 2, 2, 2, 2, 3), dice.pick(1, 1, 2, 3)
    square = dice.pick(True, False)
    size, stride, pad, dilation = (
        [dice.pick(*choices)] * axes if square else [dice.pick(*choices) for _ in range(axes)]
        for choices in ((1, 2, 3, 3, 4), (1, 1, 2, 3), (0, 0, 1, 2), (1, 1, 1, 2))
    )
    lengths = [d * (k - 1) + 1 + dice.int(0, 4) for k, d in zip(size, dilation, strict=True)]
    if kind == "Deconvolution":
        lengths = [dice.int(1, 3) + 2 * p // s for p, s in zip(pad, stride, strict=True)]
        lengths = [n + (p > 0) for n, p in zip(lengths, pad, strict=True)]
    batch = [dice.int(1, 2) for _ in range(dice.pick(1, 1, 1, 1, 2))]
    widths = (1, 2, 3, 9) if axes < 3 and groups == 1 else (1, 2)
    shape = (*batch, groups * dice.pick(*widths), *lengths)
    window = f"kernel_size: {size} stride: {stride} pad: {pad}"
    if axes == 2 and not square:
        pairs = {"kernel": size, "stride": stride, "pad": pad}
        window = " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in pairs.items())
    outputs = f"num_output: {groups * dice.pick(*widths)} group: {groups} bias_term: {dice.flag()}"
    fields = f"convolution_param {{ {window} dilation: {dilation} axis: {len(batch)} {outputs} }}"
    count = 1 if kind == "Im2col" else dice.pick(1, 1, 1, 2)
    return one(kind, fields, dict.fromkeys(names("x", count), shape), " ".join(names("y", count)))


@draws("InnerProduct")
def _inner_product(dice, kind):
    shape = dice.shape()
    options = f"axis: {dice.axis(shape)[1]} bias_term: {dice.flag()} transpose: {dice.flag()}"
    return one(kind, f"inner_product_param {{ num_output: {dice.int(1, 9)} {options} }}", {"x": shape})


@draws("Embed")
def _embed(dice, kind):
    rows = dice.int(1, 9)
    fields = f"embed_param {{ input_dim: {rows} num_output: {dice.pick(1, 5, 19)} bias_term: {dice.flag()} }}"
    return unforced(one(kind, fields, {"x": dice.labels(dice.shape(1, 3), rows)}), learns_x=False)


@draws("Pooling")
def _pooling(dice, kind):
    size = [dice.int(1, 4) for _ in "hw"]
    shape = (*dice.shape(2, 2), *(k + dice.int(0, 4) for k in size))
    # A stride beyond the kernel can leave a window empty, for which Caffe has no sound value.
    sides = (
        f"kernel_{side}: {k} stride_{side}: {dice.int(1, k)} pad_{side}: {dice.int(0, k - 1)}"
        for side, k in zip("hw", size, strict=True)
    )
    window = dice.pick(*[" ".join(sides)] * 4, "global_pooling: true")
    return one(kind, f"pooling_param {{ pool: {dice.pick('MAX', 'AVE')} {window} }}", {"x": shape})


@draws("SPP")
def _spp(dice, kind):
    fields = f"spp_param {{ pyramid_height: {dice.int(1, 3)} pool: {dice.pick('MAX', 'AVE')} }}"
    return one(kind, fields, {"x": (dice.int(1, 2), dice.int(1, 3), dice.int(6, 11), dice.int(6, 11))})


@draws("LRN")
def _lrn(dice, kind):
    constants = f"alpha: {dice.real(0.1, 2)} beta: {dice.real(0.2, 1)} k: {dice.real(1, 3)}"
    region = dice.maybe("norm_region: WITHIN_CHANNEL")
    fields = f"lrn_param {{ local_size: {dice.pick(1, 3, 5)} {constants} {region} }}"
    return one(kind, fields, {"x": dice.shape(4, 4)})


@draws("BatchNorm")
def _batch_norm(dice, kind):
    shape = dice.shape(2)
    constants = f"eps: {dice.pick(1e-5, 0.1)} moving_average_fraction: {dice.real(0, 1)}"
    fields = f"batch_norm_param {{ {constants} {dice.maybe(f'use_global_stats: {dice.flag()}')} }}"
    return one(kind, fields, {"x": resized(shape, 0, shape[0] + 3)}, phase=dice.pick(pb.TRAIN, pb.TEST))


@draws("MVN")
def _mvn(dice, kind):
    options = f"normalize_variance: {dice.flag()} across_channels: {dice.flag()} eps: {dice.pick(1e-9, 0.1)}"
    return one(kind, f"mvn_param {{ {options} }}", {"x": (*dice.shape(2, 2), 2, dice.int(2, 9))})


@draws("Scale", "Bias")
def _scale(dice, kind):
    shape = dice.shape()
    axis, spelled = dice.axis(shape)
    axes = dice.int(0, len(shape) - axis)
    inputs = {"x": shape} | dice.pick({}, {"z": shape[axis : axis + axes]})
    span = f"axis: {spelled} num_axes: {dice.pick(axes, axes, -1) if len(inputs) == 1 else axes}"
    return one(
        kind, f"{kind.lower()}_param {{ {span} {dice.maybe('bias_term: true') * (kind == 'Scale')} }}", inputs
    )


@draws("Eltwise")
def _eltwise(dice, kind):
    inputs = dict.fromkeys(names("x", dice.int(2, 4)), dice.shape(0))
    operation = dice.pick(
        "",
        f"coeff: {[dice.real(-2, 2) for _ in inputs]}",
        f"operation: PROD stable_prod_grad: {dice.flag()}",
        "operation: MAX",
    )
    return one(kind, f"eltwise_param {{ {operation} }}", inputs)


@draws("Concat")
def _concat(dice, kind):
    shape = dice.shape()
    axis, spelled = dice.axis(shape)
    inputs = {name: resized(shape, axis, dice.int(1, 4)) for name in names("x", dice.int(1, 3))}
    return one(kind, f"concat_param {{ {dice.pick(f'axis: {spelled}', f'concat_dim: {axis}')} }}", inputs)


@draws("Slice")
def _slice(dice, kind):
    shape, tops = dice.shape(), dice.int(1, 3)
    axis, spelled = dice.axis(shape)
    sizes = dice.pick([dice.int(1, 3)] * tops, [dice.int(1, 4) for _ in range(tops)])
    points = f"slice_point: {np.cumsum(sizes)[:-1].tolist()}" * (len(set(sizes)) > 1)
    fields = f"slice_param {{ {dice.pick(f'axis: {spelled}', f'slice_dim: {axis}')} {points} }}"
    return one(kind, fields, {"x": resized(shape, axis, sum(sizes))}, " ".join(names("y", tops)))


@draws("Split")
def _split(dice, kind):
    return one(kind, "", {"x": dice.shape(0)}, " ".join(names("y", dice.int(1, 3))))


@draws("Silence")
def _silence(dice, kind):
    text = layer(kind, "", "x z", "") + layer("TanH", "", dice.pick("x", "z"))
    return Case(kind, text, {"x": dice.shape(), "z": dice.shape()})


@draws("Parameter")
def _parameter(dice, kind):
    dims = "".join(f" dim: {size}" for size in dice.shape(0))
    return one(kind, f"parameter_param {{ shape {{{dims} }} }}", {})


@draws("Crop")
def _crop(dice, kind):
    reference = dice.shape()
    axis, spelled = dice.axis(reference)
    offsets = [dice.int(0, 2) for _ in range(dice.pick(0, 1, len(reference) - axis))]
    shape = tuple(size + max(offsets, default=1) * (index >= axis) for index, size in enumerate(reference))
    fields = f"crop_param {{ axis: {spelled} {''.join(f' offset: {each}' for each in offsets)} }}"
    return one(kind, fields, {"x": shape, "z": reference})


@draws("Tile")
def _tile(dice, kind):
    shape = dice.shape()
    return one(kind, f"tile_param {{ axis: {dice.axis(shape)[1]} tiles: {dice.int(1, 3)} }}", {"x": shape})


@draws("Flatten")
def _flatten(dice, kind):
    shape = dice.shape()
    (_, first), (_, last) = sorted(dice.axis(shape) for _ in range(2))
    return one(kind, f"flatten_param {{ axis: {first} end_axis: {last} }}", {"x": shape})


@draws("Reshape")
def _reshape(dice, kind):
    shape = dice.shape()
    start, stop = sorted(dice.int(0, len(shape)) for _ in range(2))
    dims = [*dice.random.permutation(shape[start:stop]).tolist(), *dice.pick([], [1])]
    dims = [
        0 if shape[start + i : start + i + 1] == (n,) and dice.int(0, 1) else n for i, n in enumerate(dims)
    ]
    if dims and dice.int(0, 1):
        dims[dice.int(0, len(dims) - 1)] = -1
    count = -1 if stop == len(shape) else stop - start
    span = f"axis: {dice.pick(start, start - len(shape) - 1)} num_axes: {count}"
    return one(
        kind, f"reshape_param {{ shape {{{''.join(f' dim: {n}' for n in dims)} }} {span} }}", {"x": shape}
    )


@draws("Reduction")
def _reduction(dice, kind):
    shape, operation = dice.shape(), dice.pick("SUM", "ASUM", "SUMSQ", "MEAN")
    options = f"operation: {operation} axis: {dice.axis(shape)[1]} coeff: {dice.real(-2, 2)}"
    return one(kind, f"reduction_param {{ {options} }}", {"x": shape})


@draws("ArgMax")
def _argmax(dice, kind):
    shape = dice.shape()
    axis, spelled = dice.axis(shape)
    along, choices = dice.pick((f"axis: {spelled}", shape[axis]), ("", prod(shape[1:])))
    fields = f"argmax_param {{ {along} top_k: {dice.int(1, min(choices, 5))} out_max_val: {dice.flag()} }}"
    return one(kind, fields, {"x": dice.pick(shape, dice.labels(shape, 3))}, has_backward=False)


@draws("BatchReindex")
def _batch_reindex(dice, kind):
    shape = dice.shape()
    return unforced(one(kind, "", {"x": shape, "order": dice.labels(dice.int(1, 6), shape[0])}))


@draws("Filter")
def _filter(dice, kind):
    """The harness has fixed shapes, so selectors that drop samples are in test_indexing.py."""
    shape = dice.shape()
    return unforced(one(kind, "", {"x": shape, "selector": dice.uniform(shape[:1], 0.5, 2)}))


@draws("Softmax")
def _softmax(dice, kind):
    shape = dice.shape()
    return one(kind, f"softmax_param {{ axis: {dice.axis(shape)[1]} }}", {"x": shape})


@draws("SoftmaxWithLoss", "InfogainLoss", "Accuracy")
def _classifying(dice, kind):
    shape = dice.shape(2, 4)
    axis = dice.int(1, len(shape) - 1)
    spelled = dice.pick(axis, axis - len(shape))
    classes = shape[axis]
    inputs = {"x": shape, "label": dice.labels(resized(shape, axis, 1), classes)}
    if kind == "Accuracy":
        # With every label ignored, Caffe 1.0 divides by zero.
        ignored = dice.maybe(f"ignore_label: {int(inputs['label'].flat[0]) + 1}")
        fields = f"accuracy_param {{ axis: {spelled} top_k: {dice.int(1, classes)} {ignored} }}"
        return one(kind, fields, inputs, dice.pick("y", "y recall"), has_backward=False)
    fields = f"{loss_fields(dice, classes, kind == 'SoftmaxWithLoss')} {weight(dice)}"
    if kind == "SoftmaxWithLoss":
        return one(kind, f"softmax_param {{ axis: {spelled} }} {fields}", inputs)
    inputs["gains"] = (1, 1, classes, classes)
    return unforced(one(kind, f"infogain_loss_param {{ axis: {spelled} }} {fields}", inputs))


@draws("HingeLoss", "MultinomialLogisticLoss")
def _one_label_a_sample(dice, kind):
    shape = dice.shape(2, 4)
    x = shape if kind == "HingeLoss" else dice.uniform(shape, 0.01, 1)
    norm = dice.maybe("hinge_loss_param { norm: L2 }") * (kind == "HingeLoss")
    return one(kind, norm + weight(dice), {"x": x, "label": dice.labels(shape[:1], prod(shape[1:]))})


@draws("EuclideanLoss")
def _euclidean(dice, kind):
    shape = dice.shape(1, 4)
    return one(kind, weight(dice), {"x": shape, "z": dice.pick(shape, (shape[0], prod(shape[1:])))})


@draws("SigmoidCrossEntropyLoss")
def _sigmoid_loss(dice, kind):
    shape = dice.shape()
    targets = dice.pick(dice.labels(shape, 3), dice.uniform(shape, 0, 1))
    return one(kind, loss_fields(dice, 3) + weight(dice), {"x": shape, "z": targets})


@draws("ContrastiveLoss")
def _contrastive(dice, kind):
    shape = dice.shape(2, 2) + dice.pick((), (1, 1))
    fields = f"contrastive_loss_param {{ margin: {dice.real(0.5, 8)} legacy_version: {dice.flag()} }}"
    return one(kind, fields + weight(dice), {"x": shape, "z": shape, "similar": dice.labels(shape[:1], 2)})


@draws("RNN", "LSTM")
def _recurrent(dice, kind):
    steps, streams, width = dice.int(1, 4), dice.int(1, 3), dice.pick(1, 3, 9)
    inputs = {"x": (steps, streams, *dice.shape(1, 2)), "continues": dice.labels((steps, streams), 2)}
    inputs |= dice.pick({}, {"static": (streams, *dice.shape(1, 2))})
    # Caffe passes no gradient through exposed states.
    states = dice.pick([], [], ["h"] if kind == "RNN" else ["h", "c"])
    inputs |= dict.fromkeys(states, (1, streams, width))
    fields = f"recurrent_param {{ num_output: {width} expose_hidden: {bool(states):d} }}"
    return one(kind, fields, inputs, " ".join(names("y", 1 + len(states))), has_backward=not states)


@draws("LSTMUnit")
def _lstm_unit(dice, kind):
    streams, width = dice.int(1, 3), dice.pick(1, 3, 9)
    inputs = {"c": (1, streams, width), "gates": (1, streams, 4 * width)}
    return one(kind, "", inputs | {"continues": dice.labels((1, streams), 2)}, "next h")
