"""A net's layers and the values that flow between them."""

from collections import defaultdict
from dataclasses import dataclass

from caffepy.errors import UserError, suggest
from caffepy.layer_types import DataLayer, Layer, NetContext, Parameter
from caffepy.program import Shape
from caffepy.schema import pb


@dataclass(frozen=True, eq=False)
class Value:
    """One state of a blob, written once. An in-place layer makes a new value with the same name."""

    name: str
    shape: Shape
    loss_weight: float = 0.0


@dataclass(frozen=True, eq=False)
class Node:
    layer: Layer
    bottoms: tuple[Value, ...]
    tops: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    spec: pb.NetParameter  # only the layers of this phase, level and stage
    context: NetContext
    layers: tuple[Layer, ...]  # one for each in `spec`, whatever passes do to the nodes
    nodes: tuple[Node, ...]
    blobs: dict[str, Value]  # the last value of each name
    outputs: tuple[Value, ...]  # those that no layer reads, sorted by name
    kept: frozenset[Value]  # readable after a pass: the outputs and the blobs asked for
    known_stages: frozenset[str] = frozenset()  # named by any layer's rules, in whatever phase

    @property
    def parameters(self) -> list[Parameter]:
        """Each once, in Caffe's order."""
        return self.context.parameters.owned

    @property
    def data_layers(self) -> list[DataLayer]:
        return [layer for layer in self.layers if isinstance(layer, DataLayer)]

    def blob(self, name: str) -> Value:
        if name not in self.blobs:
            raise UserError(f"net '{self.spec.name}' has no blob '{name}'.{suggest(name, self.blobs)}")
        return self.blobs[name]

    def readers(self) -> dict[Value, list[Node]]:
        """A node is listed once for each bottom through which it reads the value."""
        readers = defaultdict(list)
        for node in self.nodes:
            for value in node.bottoms:
                readers[value].append(node)
        return readers

    def gathered_nodes(self) -> set[Node]:
        """Those after a Gather layer and up to a Scatter, which every rank runs on the whole batch."""
        nodes: set[Node] = set()
        values: set[Value] = set()
        for node in self.nodes if self.context.replicas > 1 else ():
            reads_gathered = not values.isdisjoint(node.bottoms)
            writes_gathered = reads_gathered if node.layer.gathers is None else node.layer.gathers
            if reads_gathered:
                nodes.add(node)
            if writes_gathered:
                values.update(node.tops)
        return nodes

    def is_observed(self, value: Value) -> bool:
        """Whether anything but layers needs the value, in which case no pass may remove it."""
        return value in self.kept or value.loss_weight != 0

    def close(self) -> None:
        for layer in self.layers:
            layer.close()
