"""Translates a net of stock layers to ONNX, with a batch axis of any size."""

import math
from collections.abc import Mapping

import onnx
from onnx import helper

from caffepy import __version__
from caffepy.interchange.model import Array, Model
from caffepy.interchange.onnx_builder import RULES, Builder, Rule, rule
from caffepy.interchange.onnx_forks import add_pooling_mask
from caffepy.interchange.windows import convolution_window, pooling_window
from caffepy.layer_types.attention import score_scale
from caffepy.layer_types.rearranging import whole_order

OPSET = 13
_IR_VERSION = 7  # The oldest that has this opset, so that old runtimes load the file.


def to_onnx(model: Model, metadata: Mapping[str, str]) -> onnx.ModelProto:
    graph = Builder(model)
    for step in model.steps:
        graph.translate(step)
    batch_size = model.shapes[model.inputs[0]][0]

    def described(blob: str) -> onnx.ValueInfoProto:
        shape = model.shapes[blob]
        rows = ["batch" if shape[0] == batch_size else None] if shape else []
        sizes = graph.open_shapes.get(blob, [*rows, *shape[1:]])
        return helper.make_tensor_value_info(blob, onnx.TensorProto.FLOAT, sizes)

    inputs, outputs = [described(blob) for blob in model.inputs], [described(model.output)]
    result = helper.make_model(
        helper.make_graph(graph.nodes, model.name or "net", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="caffepy",
        producer_version=__version__,
    )
    helper.set_model_props(result, dict(metadata))
    return result


_ONE_LINE_RULES: dict[str, Rule] = {
    "AbsVal": lambda g: g.node("Abs", g.x),
    "BNLL": lambda g: g.node("Softplus", g.x),
    "Clip": lambda g: g.node("Clip", g.x, g.layer.clip_param.min, g.layer.clip_param.max),
    "ELU": lambda g: g.node("Elu", g.x, alpha=g.layer.elu_param.alpha),
    "Flatten": lambda g: g.reshape(g.x, g.out_shape),
    "HardSigmoid": lambda g: g.node("HardSigmoid", g.x, alpha=1 / 6),
    "HardSwish": lambda g: g.node("Mul", g.x, g.node("HardSigmoid", g.x, alpha=1 / 6)),
    "MatMul": lambda g: g.node("MatMul", *g.layer.bottom),
    "Reshape": lambda g: g.reshape(g.x, g.out_shape),
    "Sigmoid": lambda g: g.node("Sigmoid", g.x),
    "Softmax": lambda g: g.node("Softmax", g.x, axis=g.layer.softmax_param.axis),
    "TanH": lambda g: g.node("Tanh", g.x),
}
RULES.update(_ONE_LINE_RULES)


@rule("Convolution", "Deconvolution")
def _convolution(g: Builder) -> None:
    param = g.layer.convolution_param
    if g.axis(param.axis) != 1:
        raise g.step.refuse("ONNX convolves with the channels on axis 1 only")
    window = convolution_window(param, g.blobs[0].shape)
    op = "Conv" if g.layer.type == "Convolution" else "ConvTranspose"
    geometry = {"kernel_shape": window.kernel, "strides": window.stride, "dilations": window.dilation}
    g.node(op, g.x, *g.blobs, pads=window.pad * 2, group=param.group, **geometry)


@rule("InnerProduct")
def _inner_product(g: Builder) -> None:
    param = g.layer.inner_product_param
    rows = g.x if len(g.in_shape) == 2 else g.node("Flatten", g.x, axis=g.axis(param.axis))
    product = g.node("Gemm", rows, *g.blobs, transB=int(not param.transpose))
    if len(g.out_shape) != 2:
        g.reshape(product, g.out_shape)


@rule("Pooling")
def _pooling(g: Builder) -> None:
    """Runtimes disagree about ceil_mode, so the last windows' overhang is spelled out as padding."""
    param = g.layer.pooling_param
    if param.global_pooling:
        g.node("GlobalMaxPool" if param.pool == param.MAX else "GlobalAveragePool", g.x)
        return
    window = pooling_window(param)
    along = zip(g.in_shape[2:], g.out_shape[2:], window.kernel, window.stride, window.pad, strict=True)
    after = [max(0, (count - 1) * stride + kernel - pad - size) for size, count, kernel, stride, pad in along]
    geometry = {"kernel_shape": window.kernel, "strides": window.stride}
    if param.pool == param.MAX:
        g.node("MaxPool", g.x, pads=window.pad + after, **geometry)
        if len(g.layer.top) > 1:
            add_pooling_mask(g)
        return
    # Caffe's average counts the padding and not the overhang.
    padding = [min(pair) for pair in zip(window.pad, after, strict=True)]
    overhang = [total - pad for total, pad in zip(after, padding, strict=True)]
    x = g.node("Pad", g.x, g.integers([0, 0, *window.pad, 0, 0, *padding])) if any(window.pad) else g.x
    g.node("AveragePool", x, pads=[0, 0, *overhang], count_include_pad=0, **geometry)


@rule("ReLU")
def _relu(g: Builder) -> None:
    if slope := g.layer.relu_param.negative_slope:
        g.node("LeakyRelu", g.x, alpha=slope)
    else:
        g.node("Relu", g.x)


@rule("PReLU")
def _prelu(g: Builder) -> None:
    g.node("PRelu", g.x, g.blobs[0].reshape(-1, *[1] * (len(g.in_shape) - 2)))


@rule("Scale", "Bias")
def _scale_or_bias(g: Builder) -> None:
    param = g.layer.scale_param if g.layer.type == "Scale" else g.layer.bias_param
    ops = ["Mul", "Add"] if g.layer.type == "Scale" else ["Add"]
    x = g.x
    operands: list[str | Array] = [*g.layer.bottom[1:], *g.blobs]
    for op, operand in zip(ops, operands, strict=False):
        shape = g.shapes[operand] if isinstance(operand, str) else operand.shape
        lined_up = (*shape, *[1] * (len(g.in_shape) - g.axis(param.axis) - len(shape))) if shape else ()
        x = g.node(
            op, x, g.reshape(operand, lined_up) if isinstance(operand, str) else operand.reshape(lined_up)
        )


@rule("Eltwise")
def _eltwise(g: Builder) -> None:
    param = g.layer.eltwise_param
    op = {param.PROD: "Mul", param.SUM: "Add", param.MAX: "Max"}[param.operation]
    terms = list(g.layer.bottom)
    if op == "Add" and param.coeff:
        terms = [g.affine(term, coeff, 0) for term, coeff in zip(terms, param.coeff, strict=True)]
    result = terms[0]
    for term in terms[1:]:
        result = g.node(op, result, term)


@rule("Concat")
def _concat(g: Builder) -> None:
    param = g.layer.concat_param
    g.node("Concat", *g.layer.bottom, axis=param.concat_dim if param.HasField("concat_dim") else param.axis)


@rule("Slice")
def _slice(g: Builder) -> None:
    param = g.layer.slice_param
    axis = param.slice_dim if param.HasField("slice_dim") else param.axis
    sizes = [g.integers([g.shapes[top][axis] for top in g.layer.top])] if param.slice_point else []
    g.node("Split", g.x, *sizes, axis=axis)
    g.nodes[-1].output.extend(g.layer.top[1:])


@rule("Crop")
def _crop(g: Builder) -> None:
    param = g.layer.crop_param
    axes = range(g.axis(param.axis), len(g.in_shape))
    starts = list(param.offset) if len(param.offset) > 1 else (list(param.offset) or [0]) * len(axes)
    ends = [start + g.out_shape[axis] for start, axis in zip(starts, axes, strict=True)]
    g.node("Slice", g.x, g.integers(starts), g.integers(ends), g.integers(axes))


@rule("Tile")
def _tile(g: Builder) -> None:
    g.node("Tile", g.x, g.integers([out // size for out, size in zip(g.out_shape, g.in_shape, strict=True)]))


@rule("Permute")
def _permute(g: Builder) -> None:
    g.node("Transpose", g.x, perm=whole_order(g.layer.permute_param, len(g.in_shape)))


@rule("Attention")
def _attention(g: Builder) -> None:
    param, (samples, tokens, channels) = g.layer.attention_param, g.out_shape
    width = channels // param.num_heads
    by_head = g.reshape(g.x, (samples, tokens, 3, param.num_heads, width))

    def part(index: int, order: list[int]) -> str:
        picked = g.node("Gather", by_head, g.integers(index), axis=2)
        return g.node("Transpose", picked, perm=order)

    products = g.node("MatMul", part(0, [0, 2, 1, 3]), part(1, [0, 2, 3, 1]))
    weights = g.node("Softmax", g.affine(products, score_scale(param, width), 0), axis=3)
    mixed = g.node("MatMul", weights, part(2, [0, 2, 1, 3]))
    g.reshape(g.node("Transpose", mixed, perm=[0, 2, 1, 3]), g.out_shape)


@rule("ClassToken")
def _class_token(g: Builder) -> None:
    samples = g.node("Gather", g.node("Shape", g.x), g.integers([0]))
    tokens = g.node("Expand", g.blobs[0], g.node("Concat", samples, g.integers([1, 1]), axis=0))
    g.node("Concat", tokens, g.x, axis=1)


@rule("LayerNorm")
def _layer_norm(g: Builder) -> None:
    param = g.layer.layer_norm_param
    axis = g.axis(param.axis)
    scale, shift = (blob.reshape(-1, *[1] * (len(g.in_shape) - axis - 1)) for blob in g.blobs)
    centred = g.node("Sub", g.x, g.node("ReduceMean", g.x, axes=[axis]))
    variance = g.node("ReduceMean", g.node("Pow", centred, 2), axes=[axis])
    standard = g.node("Div", centred, g.node("Sqrt", g.node("Add", variance, param.eps)))
    g.node("Add", g.node("Mul", standard, scale), shift)


@rule("GELU")
def _gelu(g: Builder) -> None:
    if g.layer.gelu_param.approximate:
        cubic = g.node("Add", g.x, g.node("Mul", g.node("Pow", g.x, 3), 0.044715))
        odd_part = g.node("Tanh", g.node("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        odd_part = g.node("Erf", g.node("Div", g.x, math.sqrt(2)))
    g.node("Mul", g.node("Mul", g.x, g.node("Add", odd_part, 1)), 0.5)


@rule("Power")
def _power(g: Builder) -> None:
    param = g.layer.power_param
    inner = g.affine(g.x, param.scale, param.shift)
    if param.power != 1:
        g.node("Pow", inner, param.power)
    elif inner == g.x:
        g.node("Identity", inner)


@rule("Exp")
def _exp(g: Builder) -> None:
    param = g.layer.exp_param
    log_base = 1 if param.base == -1 else math.log(param.base)
    g.node("Exp", g.affine(g.x, param.scale * log_base, param.shift * log_base))


@rule("Log")
def _log(g: Builder) -> None:
    param = g.layer.log_param
    natural = g.node("Log", g.affine(g.x, param.scale, param.shift))
    g.affine(natural, 1 if param.base == -1 else 1 / math.log(param.base), 0)


@rule("Threshold")
def _threshold(g: Builder) -> None:
    g.node("Cast", g.node("Greater", g.x, g.layer.threshold_param.threshold), to=onnx.TensorProto.FLOAT)


@rule("LRN")
def _lrn(g: Builder) -> None:
    param = g.layer.lrn_param
    size = param.local_size
    if param.norm_region == param.ACROSS_CHANNELS:
        g.node("LRN", g.x, size=size, alpha=param.alpha, beta=param.beta, bias=param.k)
        return
    squares = g.node("Mul", g.x, g.x)
    mean = g.node("AveragePool", squares, kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    g.node("Mul", g.x, g.node("Pow", g.affine(mean, param.alpha, 1), -param.beta))


@rule("MVN")
def _mvn(g: Builder) -> None:
    param = g.layer.mvn_param
    axes = list(range(1 if param.across_channels else 2, len(g.in_shape)))
    centred = g.node("Sub", g.x, g.node("ReduceMean", g.x, axes=axes))
    if param.normalize_variance:
        deviation = g.node("Sqrt", g.node("ReduceMean", g.node("Mul", centred, centred), axes=axes))
        g.node("Div", centred, g.node("Add", deviation, param.eps))


@rule("Reduction")
def _reduction(g: Builder) -> None:
    param = g.layer.reduction_param
    axes = list(range(g.axis(param.axis), len(g.in_shape)))
    if param.operation == param.SUM:
        total = g.node("ReduceSum", g.x, g.integers(axes), keepdims=0)
    else:
        op = {param.ASUM: "ReduceL1", param.SUMSQ: "ReduceSumSquare", param.MEAN: "ReduceMean"}[
            param.operation
        ]
        total = g.node(op, g.x, axes=axes, keepdims=0)
    g.affine(total, param.coeff, 0)
