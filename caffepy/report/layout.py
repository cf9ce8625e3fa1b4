"""Places the nodes of an acyclic graph in rows, top to bottom."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

_COLUMN_GAP = 22.0
ROW_GAP = 26.0


@dataclass(eq=False)
class Place:
    """A box, or with no width the spot where an edge crosses a row. `x` is its middle and `y` its top."""

    width: float
    height: float
    row: int
    above: list["Place"] = field(default_factory=list)
    x: float = 0.0
    y: float = 0.0


def arrange(
    sizes: Sequence[tuple[float, float]], edges: Sequence[tuple[int, int]]
) -> tuple[list[Place], list[list[Place]]]:
    """Gives each node's place, and the places along each edge. Edges lead from lower to higher indices."""
    depths = [0] * len(sizes)
    for source, target in sorted(edges):
        depths[target] = max(depths[target], depths[source] + 1)
    boxes = [Place(width, height, depth) for (width, height), depth in zip(sizes, depths, strict=True)]

    # The edges that leave one node share their crossings, so a label used by many layers is one line.
    crossings: dict[tuple[int, int], Place] = {}
    routes = []
    for source, target in edges:
        route = [boxes[source]]
        for row in range(depths[source] + 1, depths[target]):
            route.append(crossings.setdefault((source, row), Place(0, 0, row, [route[-1]])))
        boxes[target].above.append(route[-1])
        routes.append([*route, boxes[target]])

    rows: dict[int, list[Place]] = defaultdict(list)
    for place in [*boxes, *crossings.values()]:
        rows[place.row].append(place)
    top = 0.0
    for _, places in sorted(rows.items()):
        _spread(places)
        for place in places:
            place.y = top
        top += max(place.height for place in places) + ROW_GAP
    return boxes, routes


def _spread(row: list[Place]) -> None:
    """Puts each place as near as it can be to the middle of those above it, without overlap."""
    wanted = {place: _mean([above.x for above in place.above], place.above) for place in row}
    # Runs of places that touch, and so move together.
    runs: list[list[Place]] = []

    def width(run: list[Place]) -> float:
        return sum(place.width + _COLUMN_GAP for place in run)

    def left_edge(run: list[Place]) -> float:
        edges = [wanted[place] - width(run[:i]) - width([place]) / 2 for i, place in enumerate(run)]
        return _mean(edges, run)

    for place in sorted(row, key=wanted.__getitem__):
        runs.append([place])
        while len(runs) > 1 and left_edge(runs[-2]) + width(runs[-2]) > left_edge(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    for run in runs:
        edge = left_edge(run)
        for place in run:
            place.x = edge + width([place]) / 2
            edge += width([place])


def _mean(positions: Sequence[float], places: Sequence[Place]) -> float:
    """Boxes outweigh lines, which keeps a residual net's trunk straight."""
    return fmean(positions, [1 if place.width else 1e-6 for place in places]) if places else 0.0
