"""Follows values back through the nodes that only move them.

Exporters have many ways to spell one rearrangement, so we look at what it does to the elements' numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from caffepy.interchange.importing.graph import Graph, Node
from caffepy.interchange.importing.matching import match, scalar
from caffepy.interchange.model import Array, Shape

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
MOVES = (*RESHAPES, "Gather", "Slice", "Split", "Transpose")


@dataclass(frozen=True)
class View:
    """A tensor equals `source.flat[places] * factor`."""

    source: str
    places: Array
    factor: float = 1

    def takes(self, places: Array) -> bool:
        """Whether it has these elements in this order, in any shape."""
        return np.array_equal(self.places.ravel(), places.ravel())


def numbered(shape: Shape) -> Array:
    return np.arange(prod(shape)).reshape(shape)


def views(graph: Graph, tensor: str, *, with_factors: bool = False) -> list[View]:
    """The tensor as a view of each one that it comes from, the earliest first and itself last."""
    return list(_walk_back(graph, tensor, with_factors))[::-1] if tensor in graph.shapes else []


def slices(node: Node, rank: int) -> tuple[slice, ...]:
    """What a Slice node takes of each axis."""
    starts, ends = node.attributes["starts"], node.attributes["ends"]
    axes, steps = (
        node.attributes.get("axes", range(len(starts))),
        node.attributes.get("steps", [1] * len(starts)),
    )
    cuts = {axis % rank: slice(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    return tuple(cuts.get(axis, slice(None)) for axis in range(rank))


def _walk_back(graph: Graph, tensor: str, with_factors: bool) -> Iterator[View]:
    view = View(tensor, numbered(graph.shapes[tensor]))
    yield view
    while node := graph.writers.get(view.source):
        scaled = with_factors and match(graph, [("Mul", "x", "C"), ("Div", "x", "C")], node)
        if scaled and (value := scalar(graph, scaled["C"])):
            view = View(scaled["x"], view.places, view.factor * (value if node.op == "Mul" else 1 / value))
        elif node.op in MOVES and all(name in graph.constants for name in node.inputs[1:] if name):
            view = View(node.inputs[0], _moved(graph, node, view.source).ravel()[view.places], view.factor)
        else:
            return
        yield view


def _moved(graph: Graph, node: Node, output: str) -> Array:
    """What a node gives if its input holds the numbers of its elements."""
    x, axis = numbered(graph.shapes[node.inputs[0]]), node.attributes.get("axis", 0)
    if node.op == "Transpose":
        return x.transpose(node.attributes.get("perm"))
    if node.op == "Gather":
        return np.asarray(x.take(graph.constants[node.inputs[1]], axis))
    if node.op == "Slice":
        return x[slices(node, x.ndim)]
    if node.op == "Split":
        ends = np.cumsum([graph.shapes[name][axis] for name in node.outputs])
        return np.split(x, ends, axis)[node.outputs.index(output)]
    return x
