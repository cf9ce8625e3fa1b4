"""Collects the layers that a graph's nodes become, and names them after the modules that they came from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from caffepy.errors import UserError
from caffepy.interchange.importing.graph import Graph, Node
from caffepy.interchange.model import Array, Names, Shape, Step
from caffepy.schema import pb


class _Unsupported(Exception):
    """Says what is special about a node, in words that follow its op's name."""


class Translation:
    """A rule adds the layers for `node`, and gives the blob or blobs that hold its outputs."""

    def __init__(self, graph: Graph, output_names: list[str]) -> None:
        self.graph, self._output_names = graph, output_names
        self.steps: list[Step] = []
        self._names = Names([*graph.inputs, *output_names])
        self._blobs = {name: name for name in graph.inputs}

    def run(self, rules: Mapping[str, "Rule"]) -> None:
        nodes_in = Counter(node.module for node in self.graph.nodes)
        refused: dict[str, list[str]] = defaultdict(list)
        for node in self.graph.nodes:
            is_whole_module = node.module and nodes_in[node.module] == 1
            self.node: Node = node
            self._name = node.module if is_whole_module else f"{node.module}.{node.op.lower()}".lstrip(".")
            try:
                self.require(node.op in rules, "")
                tops = rules[node.op](self)
            except _Unsupported as special:
                refused[f"{node.op} {special}".strip()].append(node.module or node.outputs[0])
                tops = node.outputs
            self._blobs |= dict.fromkeys(node.outputs, "")
            self._blobs |= zip(node.outputs, [tops] if isinstance(tops, str) else tops, strict=False)
        if refused:
            listed = (
                f"{what} ({len(at)} in all, first at '{at[0]}')" for what, at in sorted(refused.items())
            )
            raise UserError(
                f"caffepy has no layer for {'; '.join(listed)}. Export a part of the model without them"
            )
        self._name_outputs()
        self._silence_unread_tops()

    def require(self, condition: object, special: str) -> None:
        if not condition:
            raise _Unsupported(special)

    @property
    def x(self) -> str:
        return self.blob(0)

    @property
    def x_shape(self) -> Shape:
        return self.shape(0)

    @property
    def y_shape(self) -> Shape:
        return self.graph.shapes[self.node.outputs[0]]

    def setting(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def is_constant(self, index: int) -> bool:
        return self.node.inputs[index] in self.graph.constants

    def blob(self, index: int) -> str:
        self.require(not self.is_constant(index), f"with a constant as input {index}")
        return self._blobs[self.node.inputs[index]]

    def shape(self, index: int) -> Shape:
        self.blob(index)
        return self.graph.shapes[self.node.inputs[index]]

    def constant(self, index: int) -> Array:
        self.require(self.is_constant(index), f"whose input {index} is computed from the model's input")
        return self.graph.constants[self.node.inputs[index]]

    def weights(self) -> list[Array]:
        """All inputs but the first."""
        return [self.constant(index) for index, name in enumerate(self.node.inputs) if index and name]

    def add(
        self, kind: str, bottoms: list[str], blobs: Sequence[Array] = (), *, aid: bool = False, **fields: Any
    ) -> str:
        """Fields that are None are left out. An `aid` has its type added to the node's name."""
        name = self._names.fresh(f"{self._name}_{kind.lower()}" if aid else self._name)
        layer = pb.LayerParameter(name=name, type=kind, bottom=bottoms, top=[name], **fields)
        self.steps.append(Step(layer, [np.asarray(blob, np.float32) for blob in blobs]))
        return name

    def cut(self, x: str, axis: int, points: list[int]) -> list[str]:
        name = self.add("Slice", [x], slice_param={"axis": axis, "slice_point": points})
        tops = [self._names.fresh(f"{name}_part{index}") for index in range(len(points) + 1)]
        self.steps[-1].layer.top[:] = tops
        return tops

    def reshape(self, x: str, old: Shape, new: Shape, *, aid: bool = True) -> str:
        """The first axis is left open: it is the one that grows with the batch."""
        if old == new:
            return x
        if len(old) == 4 and len(new) == 2 and old[0] == new[0]:
            return self.add("Flatten", [x], aid=aid)
        return self.add("Reshape", [x], aid=aid, reshape_param={"shape": {"dim": [-1, *new[1:]]}})

    def _name_outputs(self) -> None:
        renamed: dict[str, str] = {}
        for tensor, name in zip(self.graph.outputs, self._output_names, strict=True):
            blob = self._blobs[tensor]
            if blob in renamed or blob in self.graph.inputs:  # It cannot have two names.
                self.steps.append(Step(pb.LayerParameter(name=name, type="Power", bottom=[blob], top=[name])))
            else:
                renamed[blob] = name
        for step in self.steps:
            for blobs in (step.layer.bottom, step.layer.top):
                blobs[:] = [renamed.get(blob, blob) for blob in blobs]

    def _silence_unread_tops(self) -> None:
        read = {*self._output_names, *(blob for step in self.steps for blob in step.layer.bottom)}
        if unread := [blob for step in self.steps for blob in step.layer.top if blob not in read]:
            self.steps.append(
                Step(pb.LayerParameter(name=self._names.fresh("unused"), type="Silence", bottom=unread))
            )


Rule = Callable[[Translation], str | list[str]]
