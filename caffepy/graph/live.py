"""A net run layer by layer, as Caffe runs it: every blob stays readable, and shapes may change.

pycaffe is built on this, and training falls back on it when a layer changes shape."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from caffepy.errors import UserError
from caffepy.graph.gradients import Gradients, learned_parameters
from caffepy.graph.graph import Graph, Node, Value
from caffepy.graph.tracer import NetTracer
from caffepy.layer_types import DataLayer, Layer, Parameter, ParameterTable
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.program import Buffer, Program, Role, Shape, Tensor, dtypes
from caffepy.program.ops import Op, Stage
from caffepy.runtime import Executable, Runtime
from caffepy.schema import pb


def new_gradient(parameter: Parameter) -> Tensor:
    data = parameter.data
    buffer = Buffer(f"{parameter.name} gradient", data.nbytes, Role.GRADIENT, True, data.buffer.managed)
    return replace(data, buffer=buffer)


class LiveNet:
    """Layers are named by their position. Backward adds to the parameters' gradients, as in Caffe."""

    def __init__(
        self, graph: Graph, runtime: Runtime, gradient_of: Callable[[Parameter], Tensor] = new_gradient
    ) -> None:
        self.graph = graph.before_passes or graph
        self.runtime = runtime
        self.gradients = {parameter: gradient_of(parameter) for parameter in self.graph.parameters}
        self.written: set[Buffer] = set()  # by passes, since the owner last cleared this
        self._tracer = _LiveTracer(self.graph)
        self._forward = [_Step(self._tracer.ops_of(index)) for index in range(len(self.graph.nodes))]
        self._backward: dict[int, _Step] | None = None
        self._readers: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # (top, reader, its bottom)
        made = {top: (i, k) for i, node in enumerate(self.graph.nodes) for k, top in enumerate(node.tops)}
        for reader, node in enumerate(self.graph.nodes):
            for bottom, value in enumerate(node.bottoms):
                self._readers[made[value][0]].append((made[value][1], reader, bottom))
        # Layers to trace again, each with its bottoms as they now are; and those to set up again first.
        self._stale: dict[int, list[Value]] = {}
        self._unsettled: set[int] = set()

    def data(self, value: Value) -> Tensor:
        return self._tracer.values[value]

    def diff(self, value: Value) -> Tensor:
        return self._tracer.diff(value)

    def read(self, value: Value) -> np.ndarray:
        return self.runtime.memory.read(self.data(value)).astype(np.float64)

    def outputs(self) -> dict[str, np.ndarray]:
        return {value.name: self.read(value) for value in self.graph.outputs}

    def losses(self) -> list[tuple[float, Tensor]]:
        tops = (top for node in self.graph.nodes for top in node.tops)
        return [(top.loss_weight, self.data(top)) for top in tops if top.loss_weight]

    def loss(self) -> float:
        return sum(
            weight * float(self.runtime.memory.view(top).sum(dtype=float)) for weight, top in self.losses()
        )

    def forward(self, start: int = 0, stop: int | None = None, *, feeds: bool = False) -> None:
        """With `feeds`, data layers move on to their next batch first."""
        self.settle(start)
        for index in range(len(self._forward))[start:stop]:
            layer = self.graph.layers[index]
            self._renew(index)
            if feeds and isinstance(layer, DataLayer):
                layer.feed(self.runtime)
            try:
                self._run(self._forward[index])
            except ShapesChanged:
                self.unsettle(index)
                self._renew(index)
                self._run(self._forward[index])

    def backward(self, start: int = 0, stop: int | None = None) -> None:
        """Runs the layers from `stop - 1` down to `start`."""
        layers = range(len(self._forward))[start:stop]
        self.settle(layers.stop)
        with suppress(UserError):  # later layers may not fit a reshaped input, and need not
            self.settle()
        if self._backward is None:
            self._backward = self._trace_backward()
        for index in reversed(layers):
            if index in self._backward:
                self._run(self._backward[index])

    def unsettle(self, index: int) -> None:
        """Has a layer set up again. As in Caffe, it and those after it change shape when a pass reaches
        them, since one source's new shape may not fit until another has had its turn."""
        self._stale.setdefault(index, list(self.graph.nodes[index].bottoms))
        self._unsettled.add(index)

    def settle(self, stop: int | None = None) -> None:
        """Brings the shapes of the layers before `stop` up to date."""
        for index in range(len(self._forward))[:stop] if self._stale else ():
            self._renew(index)

    def _renew(self, index: int) -> None:
        if index not in self._stale:
            return
        graph, bottoms = self.graph, self._stale[index]
        old = graph.nodes[index]
        shapes = [top.shape for top in old.tops]
        if index in self._unsettled:
            shapes = _set_up_again(old.layer, [value.shape for value in bottoms])
        pairs = zip(old.tops, shapes, strict=True)
        renewed = {top: replace(top, shape=shape) for top, shape in pairs if top.shape != shape}
        new = Node(old.layer, tuple(bottoms), tuple(renewed.get(top, top) for top in old.tops))
        self.graph = replace(
            graph,
            nodes=(*graph.nodes[:index], new, *graph.nodes[index + 1 :]),
            blobs=graph.blobs
            | {top.name: to for top, to in renewed.items() if graph.blobs.get(top.name) is top},
            outputs=tuple(renewed.get(value, value) for value in graph.outputs),
        )
        self._tracer.follow(self.graph, old, new)
        self._forward[index], self._backward = _Step(self._tracer.ops_of(index)), None
        del self._stale[index]
        self._unsettled.discard(index)
        for top, reader, bottom in self._readers[index]:
            self._stale.setdefault(reader, list(graph.nodes[reader].bottoms))[bottom] = new.tops[top]
            if old.tops[top] in renewed:
                self._unsettled.add(reader)

    def _trace_backward(self) -> dict[int, "_Step"]:
        graph = replace(self.graph, nodes=self.graph.nodes[: min(self._stale, default=None)])
        stored = {parameter: self.gradients[parameter] for parameter in learned_parameters(graph)}
        ops = self._tracer.backward_ops(graph, Gradients(graph, stored, adds=True))
        return {index: _Step(list(group)) for index, group in groupby(ops, lambda op: op.node)}

    def _run(self, step: "_Step") -> None:
        step.executable = step.executable or self.runtime.load(step.program)
        step.executable.run()
        self.written |= step.writes


class _Step:
    def __init__(self, ops: list[Op]) -> None:
        self.program = Program(ops)
        self.writes = {x.buffer.root()[0] for op in ops for x in op.writes}
        self.executable: Executable | None = None


class _LiveTracer(NetTracer):
    """Each value's gradient passes through a tensor of its own, where a user can read or replace it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, persistent=True)
        self._diffs: dict[Value, Tensor] = {}

    def follow(self, graph: Graph, old: Node, new: Node) -> None:
        """Takes up a graph in which one node was replaced, and lets go of that node's memory."""
        self.graph, self._losses = graph, []
        del self._bottoms[old], self._ran_as[old]
        for top in set(old.tops) - set(new.tops):
            del self.values[top]
            self._diffs.pop(top, None)
        if old in self._gathered:
            self._gathered ^= {old, new}

    def diff(self, value: Value) -> Tensor:
        if value not in self._diffs:
            dtype = self.values[value].dtype
            dtype = dtype if dtype in dtypes.FLOATS else self.trace.storage
            diff = self._diffs[value] = Tensor.allocate(
                f"{value.name} diff", value.shape, dtype, Role.GRADIENT
            )
            if value.loss_weight:
                diff.buffer.initial = np.full(diff.size, value.loss_weight, dtype)
        return self._diffs[value]

    def ops_of(self, index: int) -> list[Op]:
        ops = self.trace.ops = []
        self._enter(index, Stage.FORWARD)
        self.forward_node(self.graph.nodes[index])
        return ops

    def backward_ops(self, graph: Graph, parameters: Gradients) -> list[Op]:
        ops = self.trace.ops = []
        self.graph, self.gradients = graph, {}
        self._first_readers = {value: nodes[0] for value, nodes in self.graph.readers().items()}
        self._published: set[Value] = set()
        self.backward(parameters)
        return ops

    def total_gradient(self, value: Value) -> Tensor | None:
        if value in self.gradients:
            self._publish(value)
        elif not value.loss_weight and not self.graph.spec.force_backward:
            return None
        return self.diff(value)

    def _backward_node(self, node: Node, *arguments: Any) -> None:
        super()._backward_node(node, *arguments)
        for value in node.bottoms:
            if self._first_readers[value] is node and value in self.gradients:
                self._publish(value)

    def _publish(self, value: Value) -> None:
        if value not in self._published:
            self._published.add(value)
            total = super().total_gradient(value)
            assert total
            self.trace.copy(total, self.diff(value))


class _SameParameters(ParameterTable):
    """Gives a layer that is set up again the parameters that it had."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self._parameters = parameters

    def declare(self, spec: pb.LayerParameter, index: int, shape: Shape, *_: Any, **__: Any) -> Parameter:
        parameter = self._parameters[index]
        if parameter.shape != shape:
            raise UserError(f"its new bottoms need a blob of shape {shape}, but it has {parameter.shape}")
        return parameter


def _set_up_again(layer: Layer, bottoms: list[Shape]) -> list[Shape]:
    table, parameters = layer.context.parameters, layer.parameters
    layer.context.parameters, layer.parameters = _SameParameters(parameters), []
    try:
        return layer.setup(bottoms)
    finally:
        layer.context.parameters, layer.parameters = table, parameters
