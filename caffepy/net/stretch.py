"""Traces a stretch of a net's layers into one program. Usually the stretch is the whole net."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from caffepy.graph import Graph, NetTracer, Node, Value
from caffepy.graph.gradients import Gradients, learning_values
from caffepy.graph.representation import exact_values
from caffepy.layer_types import Layer
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.net.slots import Diff, Slot, Slots
from caffepy.program import Buffer, Program, Shape, Tensor
from caffepy.program.ops import Host, Join, Op, Stage

# What the calls to Python in one pass returned, by layer, stage and number within those.
HostResults = dict[tuple[Layer, Stage, int], list[np.ndarray]]
# Makes a layer's call to Python, and gives its result, or None if it held an error back.
Caller = Callable[[Layer, Stage, Callable[[], Any]], Any]
# Traces the backward pass, and whatever else follows the forward pass in a program.
TraceBackward = Callable[["StretchTracer"], None]


class Stretch(NamedTuple):
    """All that a program depends on, and so its key in the net's cache."""

    layers: range
    entering: tuple[tuple[Value, Shape], ...]
    kept: frozenset[Slot]  # what it leaves in their slots
    backward: TraceBackward | None = None
    seeds: frozenset[Diff] = frozenset()  # the gradients that backward starts from, beside the losses
    is_replay: bool = False  # its forward pass has run before, and now only has to give the same values
    edited: frozenset[Value] = frozenset()  # tops that backward takes from their slots instead


class Surroundings(NamedTuple):
    """What a stretch cannot tell from its own layers. Each is a set of the whole net's values."""

    learning: set[Value]
    gathered: set[Value]
    exact: set[Value]

    @staticmethod
    def of(whole: Graph) -> "Surroundings":
        gathered = {top for node in whole.gathered_nodes() for top in node.tops}
        return Surroundings(learning_values(whole), gathered, exact_values(whole))


class HostCalls:
    """Python is called once in a pass, however often the pass is replayed."""

    def __init__(self) -> None:
        self.results: HostResults = {}
        self._caller: Caller = lambda layer, stage, call: call()

    @contextmanager
    def called_through(self, caller: Caller) -> Iterator[None]:
        usual, self._caller = self._caller, caller
        try:
            yield
        finally:
            self._caller = usual

    def remember(self, ops: Iterable[Op], nodes: Sequence[Node]) -> None:
        earlier = Counter[tuple[Layer, Stage]]()
        for op in ops:
            if isinstance(op, Host):
                place = (nodes[op.node].layer, op.stage)
                op.function = partial(self._call, (*place, earlier[place]), op, op.function)
                earlier[place] += 1

    def _call(
        self,
        key: tuple[Layer, Stage, int],
        op: Host,
        function: Callable[..., Sequence[np.ndarray] | None],
        *arrays: np.ndarray,
    ) -> list[np.ndarray]:
        def call() -> list[np.ndarray] | ShapesChanged:
            try:
                return [np.array(result) for result in function(*arrays) or ()]
            except ShapesChanged:  # Not a failure, so the caller must not see it raised.
                return ShapesChanged(layer)  # It may have come from a layer inside this one.

        layer, stage, _ = key
        if key not in self.results:
            results = self._caller(layer, stage, call)
            if isinstance(results, ShapesChanged):
                raise results
            if results is None:  # The pass goes on in vain. What the call would have rewritten stays.
                given = dict(zip(op.inputs, arrays, strict=True))
                return [given.get(x, np.zeros(x.shape, np.float32)) for x in op.outputs]
            self.results[key] = results
        return self.results[key]


class StretchTracer(NetTracer):
    def __init__(
        self,
        stretch: Stretch,
        graph: Graph,
        twins: dict[Value, Value],
        slots: Slots,
        around: Surroundings | None,
    ) -> None:
        """`graph` has the stretch's nodes, and `twins` gives each value of the net as it is there."""
        super().__init__(graph)
        self.stretch = stretch
        self.is_whole = around is None
        self._slots, self._twins = slots, twins
        self._originals = {twin: value for value, twin in twins.items()}
        self.trace.moves_statistics = not stretch.is_replay
        for value, shape in stretch.entering:
            self.values[twins[value]] = slots.tensor(value, shape)
        if around:
            self.learning = {twin for value, twin in twins.items() if value in around.learning}
            self.exact |= {twin for value, twin in twins.items() if value in around.exact}
            gathered = {twin for value, twin in twins.items() if value in around.gathered}
            self.gathered = {node for node in graph.nodes if not gathered.isdisjoint(node.tops)}

    def trace_program(self, host: HostCalls) -> Program:
        self.forward()
        if self.stretch.backward:
            self.stretch.backward(self)
        host.remember(self.trace.ops, self.graph.nodes)
        if self.stretch.is_replay:
            kept = (slot for slot in self.stretch.kept if slot in self._slots)
            self._drop_unused_forward({self._slots.tensor(slot).buffer for slot in kept})
        return self.program()

    def forward_node(self, node: Node) -> None:
        super().forward_node(node)
        for top in node.tops:
            if (value := self._originals.get(top)) in self.stretch.kept:
                self._keep(top, value)
            elif value in self.stretch.edited and value is not None:
                x, edited = self.values[top], self._slots.tensor(value)
                if x.shape == edited.shape and not x.buffer.root()[0].persistent:  # not a view of a bottom
                    self.trace.copy(edited, x)

    def backward(self, parameters: Gradients) -> None:
        for seed in self.stretch.seeds:
            twin = self._twins[seed.value]
            self.add_gradient(twin, self._slots.tensor(seed, twin.shape))
        super().backward(parameters)
        for value, _ in self.stretch.entering:
            self._keep_gradient(value)

    def total_gradient(self, value: Value) -> Tensor | None:
        original = self._originals[value]
        # As in Caffe, a loss's weight is its diff, for which a script may put another.
        replaces_weight = Diff(original, None) in self.stretch.seeds
        total = self.gradients[value] if replaces_weight else super().total_gradient(value)
        if original not in self._slots.given:
            self._keep_gradient(original)
        return total

    def _keep(self, top: Value, value: Value) -> None:
        x = self.values[top]
        slot = self._slots.tensor(value, x.shape, x.dtype)
        can_move = x.is_whole and not (x.buffer.persistent or x.buffer.home)
        if can_move and x.dtype == slot.dtype and x.has_strides(slot.strides):
            x.buffer.home = (slot.buffer, 0)
        else:
            self.join([top])
            self.trace.copy(x, slot)

    def _keep_gradient(self, value: Value) -> None:
        diff = self._slots.diff(value, self.stretch.layers.start)
        is_computed = diff.reader in self.stretch.layers
        if is_computed and diff in self.stretch.kept and (total := self.gradients.get(self._twins[value])):
            self.trace.copy(total, self._slots.tensor(diff, total.shape))

    def _drop_unused_forward(self, needed: set[Buffer]) -> None:
        """What a replay does not need may be a side effect, which must not happen twice."""
        errors, ops = self.trace.job.errors.buffer, []
        for op in reversed(self.trace.ops):
            is_used = any(x.buffer.root()[0] in needed for x in op.writes if x.buffer is not errors)
            if is_used or op.stage is not Stage.FORWARD or isinstance(op, Join):
                ops.append(op)
                needed.update(x.buffer.root()[0] for x in op.reads)
        self.trace.ops = ops[::-1]
