"""Finds a formula among a graph's nodes.

A pattern is a tuple (op, *inputs), a list of alternatives, a number, or a name. A name stands for one tensor
wherever it occurs, and one in capitals for a constant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import isclose
from typing import Any

from caffepy.interchange.importing.graph import Graph, Node

Pattern = tuple[Any, ...] | list[Any] | float | str


@dataclass(frozen=True)
class Match:
    tensors: dict[str, str] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()  # outermost first

    def __getitem__(self, name: str) -> str:
        return self.tensors[name]


def match(graph: Graph, pattern: Pattern, node: Node) -> Match | None:
    return next(_matches(graph, pattern, node.outputs[0], Match()), None)


def scalar(graph: Graph, tensor: str) -> float | None:
    """Its value, if it is a constant with only one."""
    values = graph.constants.get(tensor)
    return float(values.item()) if values is not None and values.size == 1 else None


def _matches(graph: Graph, pattern: Pattern, tensor: str, found: Match) -> Iterator[Match]:
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _matches(graph, alternative, tensor, found)
    elif isinstance(pattern, str):
        is_right_kind = pattern.isupper() == (tensor in graph.constants)
        if is_right_kind and found.tensors.get(pattern, tensor) == tensor:
            yield Match(found.tensors | {pattern: tensor}, found.nodes)
    elif not isinstance(pattern, tuple):
        if (value := scalar(graph, tensor)) is not None and isclose(value, pattern, rel_tol=1e-5):
            yield found
    elif (node := graph.writers.get(tensor)) and (node.op, len(node.inputs)) == (
        pattern[0],
        len(pattern) - 1,
    ):
        for inputs in [node.inputs, node.inputs[::-1]] if node.op in ("Add", "Mul") else [node.inputs]:
            yield from _all_match(graph, pattern[1:], inputs, Match(found.tensors, (*found.nodes, node)))


def _all_match(
    graph: Graph, patterns: Sequence[Pattern], tensors: list[str], found: Match
) -> Iterator[Match]:
    if not patterns:
        yield found
        return
    for partial in _matches(graph, patterns[0], tensors[0], found):
        yield from _all_match(graph, patterns[1:], tensors[1:], partial)
