"""Has Graphviz place the boxes and edges of a graph, top to bottom, in points from the top left."""

from collections.abc import Sequence
from dataclasses import dataclass

Point = tuple[float, float]

_POINTS_PER_INCH = 72


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    centres: list[Point]
    curves: list[list[Point]]  # of each edge: its start, then three points for each cubic piece
    tips: list[Point]  # of each edge's arrow, which starts where the curve ends


def arrange(sizes: Sequence[Point], edges: Sequence[tuple[int, int]]) -> Layout:
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, ranksep=0.36, nodesep=0.3)
    graph.node_attr.update(shape="box", fixedsize=True, label="")
    graph.edge_attr.update(arrowsize=0.7)
    for index, (width, height) in enumerate(sizes):
        graph.add_node(index, width=width / _POINTS_PER_INCH, height=height / _POINTS_PER_INCH)
    graph.add_edges_from(edges)
    graph.layout("dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def points(text: str) -> list[Point]:
        pairs = (pair.split(",") for pair in text.removeprefix("e,").split())
        return [(float(x), height - float(y)) for x, y in pairs]

    centres = [points(graph.get_node(index).attr["pos"])[0] for index in range(len(sizes))]
    routes = [points(graph.get_edge(*edge).attr["pos"]) for edge in edges]
    return Layout(width, height, centres, [route[1:] for route in routes], [route[0] for route in routes])
