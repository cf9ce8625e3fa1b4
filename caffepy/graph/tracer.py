"""Walks a graph forward and backward, letting each layer record its ops."""

from collections.abc import Iterable
from itertools import zip_longest

import numpy as np

from caffepy.graph.derived import DerivedLayer, is_derived
from caffepy.graph.gradients import Gradients, learning_values, wanted_gradients
from caffepy.graph.graph import Graph, Node, Value
from caffepy.graph.representation import exact_values, values_in_any_layout
from caffepy.layer_types import Backward, Layer
from caffepy.layer_types.fillers import fill
from caffepy.program import Program, Tensor, Trace, dtypes, passes
from caffepy.program.ops import Join, Stage
from caffepy.schema import pb


class NetTracer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.trace = Trace(graph.context.job, replicas=graph.context.replicas)
        self.values: dict[Value, Tensor] = {}  # A top that is here beforehand is not taken from its layer.
        self.gradients: dict[Value, Tensor] = {}
        self.learning = learning_values(graph)
        self.exact = exact_values(graph) if self.trace.storage != self.trace.real else set()
        self._in_any_layout = values_in_any_layout(graph)
        self._bottoms: dict[Node, list[Tensor]] = {}
        self._ran_as: dict[Node, tuple[Layer | DerivedLayer, np.dtype]] = {}  # and in which storage type
        self.gathered = graph.gathered_nodes()
        self._losses: list[tuple[float, Tensor]] = []
        self._aside: set[Value] = set()  # whose ops may still be running beside the others

    def forward(self) -> None:
        t = self.trace
        for index, node in enumerate(self.graph.nodes):
            self._enter(index, Stage.FORWARD)
            self.forward_node(node)
        t.layer, t.node = "", -1
        self.join(self._aside)

    def loss(self) -> Tensor:
        """This rank's weighted total."""
        t = self.trace
        total = t.full((), 0, t.real)
        for weight, term in self._losses:
            total = t.combine(1, total, weight, term)
        return total

    def backward(self, parameters: Gradients) -> None:
        for index, node in reversed(list(enumerate(self.graph.nodes))):
            wanted = wanted_gradients(self.graph, node, self.learning)
            self._enter(index, Stage.BACKWARD)
            parameters.begin(self.trace)
            top_gradients = [self.total_gradient(top) for top in node.tops]
            learns = any(map(parameters.learns, node.layer.parameters))
            is_forced = self.graph.spec.force_backward and node.layer.runs_user_code and not node.tops
            if (any(top_gradients) or is_forced) and (learns or any(wanted)):
                self._backward_node(node, top_gradients, wanted, parameters)
            parameters.finish(node)

    def program(self) -> Program:
        program, memory = self.trace.program(), self.graph.spec.mem_param
        program.recycles = (
            memory.optimize_train if self.graph.context.phase == pb.TRAIN else memory.optimize_test
        )
        return passes.optimize(program, self.trace.job.target, self.graph.spec.disable_pass)

    def forward_node(self, node: Node) -> None:
        t, layer = self.trace, node.layer
        self.join(node.bottoms)
        runner, storage = DerivedLayer(layer) if is_derived(layer) else layer, self._storage_type(node)
        self._ran_as[node] = runner, storage
        with t.storing(storage):
            bottoms = self._bottoms[node] = [self._bottom(node, index) for index in range(len(node.bottoms))]
            start, tops = len(t.ops), runner.forward(t, list(bottoms))
        if not t.aside and any(op.aside for op in t.ops[start:]):
            self._aside.update(node.tops)
        for value, top in zip(node.tops, tops, strict=True):
            top = self.values.get(value, top)
            if top.shape != value.shape:
                raise ValueError(f"layer '{layer.name}' promised shape {value.shape} but gave {top.shape}")
            self.values[value] = top = t.packed(top) if value in self._in_any_layout else t.standard(top)
            is_unified = any(layer.spec.use_unify_mem) and t.job.target.has_own_memory
            if is_unified and all(top.buffer is not x.buffer for x in bottoms):
                top.buffer.managed = top.buffer.persistent = True
            if value.loss_weight:
                self.join([value])
                term = t.sum(t.cast(top, t.real)) if top.shape else t.cast(top, t.real)
                self._losses.append((value.loss_weight, term))

    def total_gradient(self, value: Value) -> Tensor | None:
        """The gradient of a value whose readers have all run backward."""
        if value.loss_weight:
            self.add_gradient(value, self.trace.full(value.shape, value.loss_weight, self.trace.real))
        return self.gradients.get(value)

    def _storage_type(self, node: Node) -> np.dtype:
        """`real` where the node makes an exact value of something that has not been rounded yet."""
        t, layer = self.trace, node.layer
        if self.exact.isdisjoint(node.tops):
            return t.storage
        types = (layer.bottom_type(index, t) for index in range(len(node.bottoms)))
        operands = [index for index, dtype in enumerate(types) if dtype is None or dtype == t.storage]
        is_unrounded = any(self.values[node.bottoms[index]].dtype != t.storage for index in operands)
        stays_exact = (is_unrounded or not operands) and not any(map(layer.multiplies, operands))
        return t.real if stays_exact else t.storage

    def _bottom(self, node: Node, index: int) -> Tensor:
        t, layer, x = self.trace, node.layer, self.values[node.bottoms[index]]
        dtype = layer.bottom_type(index, t)
        if dtype == dtypes.INT32 and x.dtype == dtypes.BFLOAT16:
            layer.warn(
                f"the labels in '{node.bottoms[index].name}' come out of a product in BF16, which rounds "
                "whole numbers above 256; if they get that large, set precision: TF32"
            )
        return t.laid_out_as(x, x, dtype) if layer.keeps_layouts and x.is_packed else t.standard(x, dtype)

    def join(self, needed: Iterable[Value]) -> None:
        if self._aside.intersection(needed):
            self.trace.emit(Join())
            self._aside.clear()

    def _backward_node(
        self, node: Node, top_gradients: list[Tensor | None], wanted: list[bool], parameters: Gradients
    ) -> None:
        t, start = self.trace, len(self.trace.ops)
        tops = [self.values[top] for top in node.tops]
        runner, storage = self._ran_as[node]
        with t.storing(storage):
            results = runner.backward(
                t, Backward(self._bottoms[node], tops, top_gradients, wanted, parameters)
            )
        buffers = [gradient.buffer for gradient in results if gradient]
        for index, (value, gradient) in enumerate(zip_longest(node.bottoms, results)):
            if gradient and wanted[index]:
                if gradient.shape != value.shape:
                    raise ValueError(
                        f"layer '{node.layer.name}' gave {value.shape} a {gradient.shape} gradient"
                    )
                unshared = buffers.count(gradient.buffer) == node.bottoms.count(value) == 1
                self.add_gradient(value, gradient, start if unshared else None)

    def add_gradient(self, value: Value, gradient: Tensor, fresh_since: int | None = None) -> None:
        t, x = self.trace, self.values[value]
        dtype = x.dtype if x.dtype in dtypes.FLOATS else t.storage
        gradient = (
            t.laid_out_as(gradient, x, dtype) if value in self._in_any_layout else t.standard(gradient, dtype)
        )
        earlier = self.gradients.get(value)
        if earlier and not (fresh_since is not None and t.fold_addend(gradient, earlier, fresh_since)):
            gradient = t.add(gradient, earlier)
        self.gradients[value] = gradient

    def _enter(self, index: int, stage: Stage) -> None:
        t, node = self.trace, self.graph.nodes[index]
        t.layer, t.node, t.stage = node.layer.name, index, stage
        t.gathered = node in self.gathered
        t.replicas = 1 if t.gathered else self.graph.context.replicas


def trace_fill(graph: Graph) -> Program:
    """Gives the graph's own parameters their initial values."""
    t = Trace(graph.context.job)
    for parameter in graph.parameters:
        if not parameter.borrowed and parameter.data.buffer.initial is None:
            t.layer = parameter.name
            first_row = parameter.rows.start if parameter.rows else 0
            fill(t, parameter.filler, parameter.data, parameter.shape, first_row, parameter.name)
    for layer in graph.layers:
        t.layer = layer.name
        layer.prepare(t)
    return t.program()
