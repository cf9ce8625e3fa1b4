"""The part of an ONNX model that computes on the input's values. All else is a constant."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from caffepy.interchange.model import Array, Names, Shape


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]  # An optional one that is left out is "".
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    module: str = ""  # the path of the PyTorch module that it came from, if known


class Graph:
    """Shapes are those of one run of the model, at the batch size in the file or else at 1."""

    def __init__(
        self,
        nodes: list[Node],
        inputs: list[str],
        outputs: list[str],
        shapes: dict[str, Shape],
        constants: dict[str, Array],
    ) -> None:
        self.nodes, self.inputs, self.outputs = nodes, inputs, outputs
        self.shapes, self.constants = shapes, constants
        self.writers = {name: node for node in nodes for name in node.outputs}
        self._names = Names([*shapes, *constants])

    def add_constant(self, values: Array) -> str:
        name = self._names.fresh("constant")
        self.constants[name] = values
        return name

    def add(self, op: str, inputs: list[str], shape: Shape, module: str, **attributes: Any) -> str:
        """For use in `rewrite`. Gives the name of the new node's output."""
        name = self._names.fresh(f"{module}/{op}")
        self.shapes[name] = shape
        self.writers[name] = Node(op, inputs, [name], attributes, module)
        self.nodes.append(self.writers[name])
        return name

    def rewrite(self, replacement: Callable[["Graph", Node], str | None]) -> None:
        """`replacement` names a tensor that equals a node's first output, or gives None to keep the node."""
        earlier, self.nodes = self.nodes, []
        replaced: dict[str, str] = {}
        for node in earlier:
            node.inputs = [replaced.get(name, name) for name in node.inputs]
            if equal := replacement(self, node):
                replaced[node.outputs[0]] = equal
            self.nodes.append(node)
        self.outputs = [replaced.get(name, name) for name in self.outputs]
        self._drop_unread_nodes()

    def _drop_unread_nodes(self) -> None:
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(filter(None, node.inputs))
                kept.append(node)
        self.nodes = kept[::-1]
