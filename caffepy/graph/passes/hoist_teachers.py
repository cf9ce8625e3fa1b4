"""Runs each Teacher as soon as its bottoms exist.

On a GPU the student's forward pass then overlaps it. On a CPU its memory is free again before the student
needs any."""

from dataclasses import replace

from caffepy.graph.graph import Graph, Node

ORDER = 90


def apply(graph: Graph) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        place = len(nodes)
        while place and node.layer.runs_aside and set(nodes[place - 1].tops).isdisjoint(node.bottoms):
            place -= 1
        nodes.insert(place, node)
    return replace(graph, nodes=tuple(nodes))
