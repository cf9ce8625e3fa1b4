"""The layers for each op."""

from collections.abc import Callable
from itertools import accumulate
from math import isclose, prod
from typing import Any

import numpy as np

from caffepy.interchange.importing import arithmetic
from caffepy.interchange.importing.patterns import is_pytorchs
from caffepy.interchange.importing.statistics import running_sums
from caffepy.interchange.importing.translation import Rule, Translation
from caffepy.interchange.importing.views import RESHAPES, slices
from caffepy.layer_types.pooling import Window

_LARGEST = float(np.finfo(np.float32).max)
_LOPSIDED = "with more padding on one side than on the other"

RULES: dict[str, Rule] = {
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), arithmetic.binary),
    **dict.fromkeys(arithmetic.REDUCTIONS, arithmetic.reduction),
    **dict.fromkeys(RESHAPES, lambda t: t.reshape(t.x, t.x_shape, t.y_shape, aid=False)),
    **dict.fromkeys(("Expand", "Tile"), lambda t: arithmetic.repeated(t, t.x, t.x_shape)),
    "Abs": lambda t: t.add("AbsVal", [t.x]),
    "Elu": lambda t: t.add("ELU", [t.x], elu_param={"alpha": t.setting("alpha")}),
    "Exp": lambda t: t.add("Exp", [t.x]),
    "HardSwish": lambda t: t.add("HardSwish", [t.x]),
    "LeakyRelu": lambda t: t.add("ReLU", [t.x], relu_param={"negative_slope": t.setting("alpha", 0.01)}),
    "Log": lambda t: t.add("Log", [t.x]),
    "MatMul": lambda t: t.add("MatMul", [t.blob(0), t.blob(1)]),
    "Neg": lambda t: t.add("Power", [t.x], power_param={"scale": -1}),
    "Reciprocal": lambda t: t.add("Power", [t.x], power_param={"power": -1}),
    "Relu": lambda t: t.add("ReLU", [t.x]),
    "Sigmoid": lambda t: t.add("Sigmoid", [t.x]),
    "Softplus": lambda t: t.add("BNLL", [t.x]),
    "Sqrt": lambda t: t.add("Power", [t.x], power_param={"power": 0.5}),
    "Swish": lambda t: t.add("Swish", [t.x], swish_param=_given(beta=t.setting("alpha"))),
    "Tanh": lambda t: t.add("TanH", [t.x]),
}


def _rule(*ops: str) -> Callable[[Rule], None]:
    return lambda rule: RULES.update(dict.fromkeys(ops, rule))


def _given(**fields: Any) -> dict[str, Any] | None:
    """None where there is nothing to say, so that the prototxt gets no empty block."""
    return {name: value for name, value in fields.items() if value is not None} or None


def _unless_default(value: float, default: float) -> float | None:
    return None if isclose(value, default, rel_tol=1e-6) else value


def _padding(t: Translation) -> tuple[list[int], list[int]]:
    """Before and after each spatial axis."""
    t.require(t.setting("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID"), "with auto_pad")
    axes = len(t.x_shape) - 2
    pads = t.setting("pads", [0] * 2 * axes)
    return pads[:axes], pads[axes:]


@_rule("Conv")
def _convolution(t: Translation) -> str:
    def each_axis(values: list[int], default: int | None) -> list[int]:
        return values if len(set(values)) > 1 else [value for value in values[:1] if value != default]

    blobs, (pads, pads_after) = t.weights(), _padding(t)
    t.require(pads == pads_after, _LOPSIDED)
    fields = {
        "num_output": t.y_shape[1],
        "kernel_size": each_axis(list(blobs[0].shape[2:]), None),
        "stride": each_axis(t.setting("strides", []), 1),
        "pad": each_axis(pads, 0),
        "dilation": each_axis(t.setting("dilations", []), 1),
        "group": _unless_default(t.setting("group", 1), 1),
        "bias_term": None if blobs[1:] else False,
    }
    return t.add("Convolution", [t.x], blobs, convolution_param=fields)


@_rule("Linear")
def _linear(t: Translation) -> str:
    blobs, axis = t.weights(), _unless_default(len(t.x_shape) - 1, 1)
    fields = {"num_output": t.y_shape[-1], "axis": axis, "bias_term": None if blobs[1:] else False}
    return t.add("InnerProduct", [t.x], blobs, inner_product_param=fields)


@_rule("BatchNormalization")
def _batch_norm(t: Translation) -> str:
    t.require(not t.setting("training_mode"), "in training mode, as model.eval() was not called")
    scale, bias, mean, variance = t.weights()
    fraction = t.setting("momentum", 0.9)
    fields = {"moving_average_fraction": fraction, "eps": _unless_default(t.setting("epsilon", 1e-5), 1e-5)}
    y = t.add("BatchNorm", [t.x], running_sums(mean, variance, fraction), batch_norm_param=fields)
    return t.add("Scale", [y], [scale, bias], aid=True, scale_param={"bias_term": True})


@_rule("LayerNorm")
def _layer_norm(t: Translation) -> str:
    given, axis = [values.ravel() for values in t.weights()], t.setting("axis")
    size = t.x_shape[axis]
    absent = [np.ones(size), np.zeros(size)][len(given) :]
    rates = [{"lr_mult": 1}] * len(given) + [{"lr_mult": 0}] * len(absent) if absent else []
    fields = _given(
        axis=_unless_default(axis, len(t.x_shape) - 1), eps=_unless_default(t.setting("eps"), 1e-5)
    )
    return t.add("LayerNorm", [t.x], given + absent, param=rates, layer_norm_param=fields)


@_rule("Attention")
def _attention(t: Translation) -> str:
    t.require(t.setting("heads"), "as opset 23 has it")
    width = t.y_shape[2] // t.setting("heads")
    fields = {"num_heads": t.setting("heads"), "scale": _unless_default(t.setting("scale"), width**-0.5)}
    return t.add("Attention", [t.x], attention_param=fields)


@_rule("MaxPool", "AveragePool")
def _pooling(t: Translation) -> str:
    is_average, (pads, _) = t.node.op == "AveragePool", _padding(t)
    t.require(len(t.x_shape) == 4 and max(t.setting("dilations", [1])) == 1, "that is dilated or not 2-D")
    t.require(
        not (is_average and any(pads)) or t.setting("count_include_pad"), "that leaves its padding uncounted"
    )
    sizes = {"kernel": t.setting("kernel_shape"), "stride": t.setting("strides", [1, 1]), "pad": pads}
    # The padding after an axis, like ceil_mode, only decides whether there is a last, partial window.
    down, up = (
        Window(t.x_shape, sizes["kernel"], sizes["stride"], sizes["pad"], each).pooled_shape
        for each in (False, True)
    )
    t.require(t.y_shape in (down, up), _LOPSIDED)
    fields: dict[str, Any] = {"pool": "AVE" if is_average else "MAX"}
    fields["round_mode"] = "FLOOR" if t.y_shape == down else None
    for name, (height, width) in sizes.items():
        if height != width:
            fields |= {f"{name}_h": height, f"{name}_w": width}
        elif height:
            fields["kernel_size" if name == "kernel" else name] = height
    return t.add("Pooling", [t.x], pooling_param=fields)


@_rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pooling(t: Translation) -> str:
    method = "MAX" if t.node.op == "GlobalMaxPool" else "AVE"
    image = (*t.x_shape[:2], prod(t.x_shape[2:-1]), t.x_shape[-1])
    y = t.add(
        "Pooling", [t.reshape(t.x, t.x_shape, image)], pooling_param={"pool": method, "global_pooling": True}
    )
    return t.reshape(y, (*image[:2], 1, 1), t.y_shape)


@_rule("PRelu")
def _prelu(t: Translation) -> str:
    slopes = t.constant(1)
    if slopes.size == 1:
        return t.add("PReLU", [t.x], [slopes.reshape(())], prelu_param={"channel_shared": True})
    by_channel = (t.x_shape[1], *[1] * (len(t.x_shape) - 2))
    t.require(slopes.shape in (by_channel, (1, *by_channel)), "whose slopes are not by channel")
    return t.add("PReLU", [t.x], [slopes.ravel()])


@_rule("Clip")
def _clip(t: Translation) -> str:
    t.weights()  # Only bounds that are computed are still inputs.
    low, high = max(t.setting("min", -_LARGEST), -_LARGEST), min(t.setting("max", _LARGEST), _LARGEST)
    if (low, high) == (0, 6):
        return t.add("ReLU6", [t.x])
    return t.add("Clip", [t.x], clip_param={"min": low, "max": high})


@_rule("HardSigmoid")
def _hard_sigmoid(t: Translation) -> str:
    if is_pytorchs(t.node):
        return t.add("HardSigmoid", [t.x])
    line = {"scale": t.setting("alpha", 0.2), "shift": t.setting("beta", 0.5)}
    return t.add("Clip", [t.add("Power", [t.x], aid=True, power_param=line)], clip_param={"min": 0, "max": 1})


@_rule("Gelu")
def _gelu(t: Translation) -> str:
    return t.add(
        "GELU", [t.x], gelu_param={"approximate": True} if t.setting("approximate") == b"tanh" else None
    )


@_rule("Pow")
def _power(t: Translation) -> str:
    t.require(t.constant(1).size == 1, "with several exponents")
    return t.add("Power", [t.x], power_param={"power": float(t.constant(1).item())})


@_rule("Softmax")
def _softmax(t: Translation) -> str:
    axis = t.setting("axis", -1) % len(t.x_shape)
    t.require(not t.setting("flattens") or prod(t.x_shape[axis + 1 :]) == 1, "over several axes")
    return t.add("Softmax", [t.x], softmax_param={"axis": axis})


@_rule("Transpose")
def _transpose(t: Translation) -> str:
    return t.add("Permute", [t.x], permute_param={"order": t.setting("perm", range(len(t.x_shape))[::-1])})


@_rule("Concat")
def _concat(t: Translation) -> str:
    axis, inputs = t.setting("axis") % len(t.y_shape), range(len(t.node.inputs))
    if (len(t.y_shape), axis) != (3, 1) or not t.is_constant(0):
        return t.add("Concat", [t.blob(index) for index in inputs], concat_param={"axis": axis})
    tokens = np.concatenate([t.constant(index) for index in inputs[:-1]], axis=1)
    y = t.blob(inputs[-1])
    for token in arithmetic.same_for_all_samples(t, tokens)[0, ::-1]:
        y = t.add("ClassToken", [y], [token])
    return y


@_rule("Split")
def _split(t: Translation) -> list[str]:
    axis = t.setting("axis", 0) % len(t.x_shape)
    return t.cut(t.x, axis, list(accumulate(t.graph.shapes[name][axis] for name in t.node.outputs[:-1])))


@_rule("Slice")
def _slice(t: Translation) -> str:
    t.weights()  # Only bounds that are computed are still inputs.
    y = t.x
    for axis, cut in enumerate(slices(t.node, len(t.x_shape))):
        y = _part(t, y, axis, range(t.x_shape[axis])[cut])
    return y


@_rule("Gather")
def _gather(t: Translation) -> str:
    axis, indices = t.setting("axis", 0) % len(t.x_shape), t.constant(1)
    t.require(indices.size == 1, "of several indices")
    index = indices.item() % t.x_shape[axis]
    picked = _part(t, t.x, axis, range(index, index + 1))
    return t.reshape(picked, (*t.x_shape[:axis], 1, *t.x_shape[axis + 1 :]), t.y_shape)


def _part(t: Translation, x: str, axis: int, part: range) -> str:
    t.require(part and part.step == 1, "that is empty or has a step")
    points = [point for point in (part.start, part.stop) if 0 < point < t.x_shape[axis]]
    return t.cut(x, axis, points)[part.start > 0] if points else x
