"""Recognises attention, and takes out the rearranging around it. Tokens are [N, T, C]."""

import numpy as np

from caffepy.interchange.importing.graph import Graph, Node
from caffepy.interchange.importing.views import MOVES, View, numbered, views


def join_attention(graph: Graph) -> None:
    # The second round is for the Linear that follows attention.
    for step in (_linear_on_tokens, _attention, _linear_on_tokens, _shortest_move):
        graph.rewrite(step)


def _linear_on_tokens(graph: Graph, node: Node) -> str | None:
    """nn.MultiheadAttention feeds its Linears [T, N, C] or [T N, C]. They work as well before that move."""
    if node.op != "Linear":
        return None
    y_shape = graph.shapes[node.outputs[0]]
    for view in views(graph, node.inputs[0])[:-1]:
        shape = graph.shapes[view.source]
        if len(shape) != 3 or shape[2] != view.places.shape[-1]:
            continue
        samples, tokens, _ = shape
        is_in_order = view.takes(numbered(shape))
        if is_in_order or view.takes(numbered(shape).swapaxes(0, 1)):
            y = graph.add(
                "Linear", [view.source, *node.inputs[1:]], (samples, tokens, y_shape[-1]), node.module
            )
            if not is_in_order:
                y = graph.add("Transpose", [y], (tokens, samples, y_shape[-1]), node.module, perm=[1, 0, 2])
            return graph.add("Reshape", [y], y_shape, node.module)
    return None


def _attention(graph: Graph, node: Node) -> str | None:
    """Attention is the op that our layer is: softmax(scale * q k') v, from q, k and v side by side."""
    softmax = graph.writers.get(node.inputs[0]) if node.op == "MatMul" else None
    if not softmax or softmax.op != "Softmax":
        return None
    scores = views(graph, softmax.inputs[0], with_factors=True)[0]
    product, shape = graph.writers.get(scores.source), scores.places.shape
    is_by_rows = len(shape) > 2 and softmax.attributes.get("axis", -1) in (-1, len(shape) - 1)
    if not (
        product
        and product.op == "MatMul"
        and is_by_rows
        and scores.takes(numbered(graph.shapes[scores.source]))
    ):
        return None
    q, k, v = (
        _heads(graph, product.inputs[0]),
        _heads(graph, product.inputs[1], True),
        _heads(graph, node.inputs[1]),
    )
    if not (q and k and v and q.places.shape == k.places.shape == v.places.shape):
        return None

    samples, heads, tokens, width = q.places.shape
    channels, sources = heads * width, [q.source, k.source, v.source]
    widths, starts = {graph.shapes[name][2] for name in sources}, [each.places.flat[0] for each in (q, k, v)]
    if widths == {channels}:
        joined = graph.add("Concat", sources, (samples, tokens, 3 * channels), node.module, axis=2)
    elif widths == {3 * channels} and len(set(sources)) == 1 and starts == [0, channels, 2 * channels]:
        joined = q.source
    else:
        return None
    settings = {"heads": heads, "scale": scores.factor * q.factor * k.factor}
    y = graph.add("Attention", [joined], (samples, tokens, channels), node.module, **settings)
    if v.factor != 1:
        y = graph.add("Mul", [y, graph.add_constant(np.array(v.factor))], graph.shapes[y], node.module)
    y = graph.add("Reshape", [y], (samples, tokens, heads, width), node.module)
    y = graph.add("Transpose", [y], q.places.shape, node.module, perm=[0, 2, 1, 3])
    return graph.add("Reshape", [y], graph.shapes[node.outputs[0]], node.module)


def _heads(graph: Graph, tensor: str, is_transposed: bool = False) -> View | None:
    """The tensor as [N, heads, T, width], if it is a run of some tokens' channels, cut into heads."""
    for view in views(graph, tensor, with_factors=True):
        shape = graph.shapes[view.source]
        if len(shape) != 3 or view.places.ndim < 3:
            continue
        places = view.places.swapaxes(-1, -2) if is_transposed else view.places
        samples, (tokens, width), start = shape[0], places.shape[-2:], places.flat[0]
        run = numbered(shape)[:, :, start : start + places.size // (samples * tokens)]
        if shape[1] == tokens and run.size == places.size and run.shape[2] % width == 0:
            by_head = run.reshape(samples, tokens, -1, width).swapaxes(1, 2)
            if np.array_equal(places.ravel(), by_head.ravel()):
                return View(view.source, by_head, view.factor)
    return None


def _shortest_move(graph: Graph, node: Node) -> str | None:
    """Moves that leave the elements in their order are one Reshape, or nothing."""
    if node.op not in MOVES:
        return None
    shape = graph.shapes[node.outputs[0]]
    for view in views(graph, node.outputs[0])[:-1]:
        if view.takes(numbered(graph.shapes[view.source])):
            is_same = graph.shapes[view.source] == shape
            return view.source if is_same else graph.add("Reshape", [view.source], shape, node.module)
    return None
