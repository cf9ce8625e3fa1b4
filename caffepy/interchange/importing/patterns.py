"""Gives each function one spelling, however the exporter or its opset wrote it."""

from math import isclose, pi, sqrt

import numpy as np
from onnx import TensorProto

from caffepy.interchange.importing.graph import Graph, Node
from caffepy.interchange.importing.matching import Pattern, match, scalar

# Inputs from the second on, which older opsets have as attributes.
_SETTINGS = {
    "Clip": ["min", "max"],
    "ReduceL2": ["axes"],
    "ReduceMean": ["axes"],
    "ReduceSum": ["axes"],
    "ReduceSumSquare": ["axes"],
    "Slice": ["starts", "ends", "axes", "steps"],
}
_KEEP_VALUES = {"CastLike", "Dropout", "Expand", "Identity", "Pad", "Reshape"}  # if they keep the shape

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_VARIANCE = ("ReduceMean", [("Pow", _CENTRED, 2), ("Mul", _CENTRED, _CENTRED)])
_STANDARDIZED = ("Div", _CENTRED, ("Sqrt", ("Add", _VARIANCE, "EPS")))

_CUBE = [("Pow", "x", 3), ("Mul", "x", ("Mul", "x", "x"))]
_TANH = ("Tanh", ("Mul", sqrt(2 / pi), ("Add", "x", ("Mul", 0.044715, _CUBE))))
_ERF = ("Erf", [("Div", "x", sqrt(2)), ("Mul", "x", sqrt(0.5))])

PARTS = {"Erf", "IsNaN", "Where"}  # Ops that have no layer, but are a part of something that has.


def join_functions(graph: Graph, opset: int) -> None:
    for node in graph.nodes:
        _gather_settings(graph, node, opset)
    for step in (_unchanged, _linear, _biased, _activation, _layer_norm, _norm_weights, _norm_of_channels):
        graph.rewrite(step)


def _gather_settings(graph: Graph, node: Node, opset: int) -> None:
    given = {
        key: name for key, name in zip(_SETTINGS.get(node.op, []), node.inputs[1:], strict=False) if name
    }
    if node.op in _SETTINGS and all(name in graph.constants for name in given.values()):
        node.attributes |= {key: graph.constants[name].tolist() for key, name in given.items()}
        del node.inputs[1:]
    if node.op == "Softmax" and opset < 13:  # It was then taken over all axes from `axis` on.
        node.attributes = {"axis": node.attributes.get("axis", 1), "flattens": True}


def _unchanged(graph: Graph, node: Node) -> str | None:
    """The input of a node that changes nothing at inference."""
    if found := match(graph, ("Where", ("IsNaN", "x"), 0, "x"), node):  # for attention's fully masked rows
        return found["x"]
    masked = match(graph, ("Add", ("MatMul", "q", "k"), "MASK"), node)
    if masked and not graph.constants[masked["MASK"]].any():  # Attention may get zeros in place of no mask.
        return masked.nodes[1].outputs[0]
    is_plain = node.op in _KEEP_VALUES or (node.op == "Cast" and node.attributes["to"] == TensorProto.FLOAT)
    keeps_shape = is_plain and graph.shapes.get(node.inputs[0]) == graph.shapes[node.outputs[0]]
    return node.inputs[0] if keeps_shape else None


def _instead(graph: Graph, node: Node, op: str, inputs: list[str], **attributes: object) -> str:
    return graph.add(op, inputs, graph.shapes[node.outputs[0]], node.module, **attributes)


def _linear(graph: Graph, node: Node) -> str | None:
    """Linear is an op of our own: x, weights as [out, in], and perhaps a bias."""
    found = match(graph, [("MatMul", "x", "W"), ("Gemm", "x", "W"), ("Gemm", "x", "W", "B")], node)
    if not found or graph.constants[found["W"]].ndim != 2 or node.attributes.get("transA"):
        return None
    weights = graph.constants[found["W"]] * np.float32(node.attributes.get("alpha", 1))
    blobs = [weights if node.attributes.get("transB") else weights.T]
    if "B" in found.tensors:
        bias = graph.constants[found["B"]] * np.float32(node.attributes.get("beta", 1))
        blobs.append(np.broadcast_to(bias, graph.shapes[node.outputs[0]])[0])
    return _instead(graph, node, "Linear", [found["x"], *map(graph.add_constant, blobs)])


def _biased(graph: Graph, node: Node) -> str | None:
    found = match(graph, ("Add", ("Linear", "x", "W"), "B"), node)
    if not found or graph.constants[found["B"]].shape != graph.shapes[node.outputs[0]][-1:]:
        return None
    return _instead(graph, found.nodes[1], "Linear", [found["x"], found["W"], found["B"]])


def _half_x_times(gate: Pattern) -> Pattern:
    return [("Mul", ("Mul", a, b), c) for a, b, c in [("x", gate, 0.5), ("x", 0.5, gate), (gate, 0.5, "x")]]


def _activation(graph: Graph, node: Node) -> str | None:
    for approximate, odd_part in [(b"none", _ERF), (b"tanh", _TANH)]:
        if found := match(graph, _half_x_times(("Add", odd_part, 1)), node):
            return _instead(graph, node, "Gelu", [found["x"]], approximate=approximate)
    if found := match(graph, ("Mul", "x", ("Sigmoid", "x")), node):
        return _instead(graph, node, "Swish", [found["x"]])
    if (found := match(graph, ("Mul", "x", ("HardSigmoid", "x")), node)) and is_pytorchs(found.nodes[1]):
        return _instead(graph, node, "HardSwish", [found["x"]])
    return None


def is_pytorchs(hard_sigmoid: Node) -> bool:
    slope, offset = hard_sigmoid.attributes.get("alpha", 0.2), hard_sigmoid.attributes.get("beta", 0.5)
    return isclose(slope, 1 / 6, rel_tol=1e-5) and offset == 0.5


def _layer_norm(graph: Graph, node: Node) -> str | None:
    """LayerNorm is an op of our own, along one axis: x, perhaps a scale, and then perhaps a bias."""
    rank = len(graph.shapes[node.outputs[0]])
    if node.op == "LayerNormalization" and node.attributes.get("axis", -1) % rank == rank - 1:
        eps = node.attributes.get("epsilon", 1e-5)
        return _instead(graph, node, "LayerNorm", list(filter(None, node.inputs)), axis=rank - 1, eps=eps)
    found = match(graph, _STANDARDIZED, node)
    if not found or not (eps := scalar(graph, found["EPS"])):
        return None
    means = [each.attributes for each in found.nodes if each.op == "ReduceMean"]
    axes = {axis % rank for mean in means for axis in mean.get("axes", range(rank))}
    if len(axes) > 1 or not all(mean.get("keepdims", 1) for mean in means):
        return None
    return _instead(graph, node, "LayerNorm", [found["x"]], axis=axes.pop(), eps=eps)


def _norm_weights(graph: Graph, node: Node) -> str | None:
    found = match(graph, [("Mul", ("LayerNorm", "x"), "W"), ("Add", ("LayerNorm", "x", "SCALE"), "W")], node)
    if not found:
        return None
    norm, values, shape = found.nodes[1], graph.constants[found["W"]], graph.shapes[found["x"]]
    axis = norm.attributes["axis"]
    along_axis = tuple(size if each == axis else 1 for each, size in enumerate(shape))
    if (1,) * (len(shape) - values.ndim) + values.shape != along_axis:
        return None
    return _instead(graph, norm, "LayerNorm", [*norm.inputs, found["W"]], **norm.attributes)


def _norm_of_channels(graph: Graph, node: Node) -> str | None:
    """PyTorch moves an image's channels to the end for a LayerNorm, and then back."""
    found = match(graph, ("Transpose", ("LayerNorm", ("Transpose", "x"), "SCALE", "BIAS")), node)
    if not found:
        return None
    back, norm, forth = found.nodes
    order = forth.attributes.get("perm", [])
    if np.argsort(order).tolist() != back.attributes.get("perm"):
        return None
    settings = norm.attributes | {"axis": order[norm.attributes["axis"]]}
    return graph.add(
        "LayerNorm", [found["x"], *norm.inputs[1:]], graph.shapes[found["x"]], norm.module, **settings
    )
