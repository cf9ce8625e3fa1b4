"""The Net that every command and pycaffe runs."""

from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from caffepy import logs
from caffepy.graph import Graph, Value, optimize, trace_fill
from caffepy.graph.gradients import values_under_a_loss
from caffepy.layer_types import DataLayer, Layer
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.net.programs import Compiled, Misfit, Programs
from caffepy.net.refolding import Refolding
from caffepy.net.slots import Diff, Slot, Slots
from caffepy.net.stretch import HostResults, Stretch, TraceBackward
from caffepy.program import Tensor
from caffepy.program.ops import Collective, Stage
from caffepy.runtime import Executable, Runtime

Execute = Callable[[Executable], None]


class Run(NamedTuple):
    """A stretch that has run, with what it takes to give the same values again."""

    stretch: Stretch
    compiled: Compiled
    host: HostResults
    state: dict[Tensor, np.ndarray]  # the clock and its layers' state, as it found them


class Boundary(NamedTuple):
    """Of a range of layers."""

    entering: list[Value]
    kept: frozenset[Slot]  # the outputs among its values, and those that later layers read
    returning: list[Diff]  # the gradients that may come back to it


class Observer:
    """Whoever looks inside a net's passes. This one does not."""

    may_replay = False
    is_layer_by_layer = False  # every layer is a stretch of its own

    def wanted(self, layers: range, has_backward: bool) -> Iterable[Slot]:
        """What to keep, beside the outputs."""
        return ()

    def begin_pass(self, layers: range, has_backward: bool) -> None:
        """These layers are about to run again, so what they gave before is of no more use."""

    def edited_in(self, layers: range) -> Iterable[Value]:
        """The values that have been replaced since these layers wrote them."""
        return ()

    def before(self, layers: range, stage: Stage) -> None:
        pass

    def after(self, run: Run, stage: Stage) -> None:
        pass

    def broke_off(self, run: Run) -> None:
        """In place of `after`, when the run has raised."""

    def update_failed(self) -> None:
        """The latest step has left the weights as they were."""


class Net:
    """A graph, its parameters, and a cache of programs. It needs no device until `start`.

    A pass is one program, unless the net has cuts: round a layer that has changed shape by itself, or between
    all layers for an observer. Then forward runs stretch by stretch, and backward replays each one first."""

    runtime: Runtime

    def __init__(self, built: Graph, *, folds: bool = False) -> None:
        """With `folds`, forward passes use copies of the weights with BatchNorm and Scale folded in, and
        prepared for the device."""
        self.built = built  # with a node for each layer
        self.graph = optimize(built)
        self.whole = range(len(built.nodes))
        self.slots = Slots(built)
        self._folding = Refolding() if folds else None
        self.programs = Programs(built, self.slots, self._folding)
        self.observer = Observer()
        self.keeps_everything = False  # every blob and gradient, so that no layers are fused
        self._changing: set[int] = set()  # the layers that have changed shape by themselves
        self._sources = {i: layer for i, layer in enumerate(built.layers) if isinstance(layer, DataLayer)}
        self._losses = [value for value in self.slots.writer if value.loss_weight]
        self._under_a_loss = values_under_a_loss(built)
        self._boundaries: dict[range, Boundary] = {}

    def start(self, runtime: Runtime) -> "Net":
        """Gives the net's own parameters their first values, on the device where it is to run."""
        self.runtime = runtime
        runtime.load(trace_fill(self.graph)).run()
        return self

    def close(self) -> None:
        self.graph.close()

    def compiled(self, backward: TraceBackward | None = None) -> Compiled:
        """A whole pass at the present shapes."""
        return self.programs.get(self._stretch(self.whole, backward))

    def feed(self, layers: range | None = None, *, has_backward: bool = False) -> None:
        """Begins a pass: moves the data layers on to their next batch."""
        layers = self.whole if layers is None else layers
        self.observer.begin_pass(layers, has_backward)
        for position, source in self._sources.items():
            if position in layers:
                source.feed(self.runtime)

    def run(
        self,
        layers: range | None = None,
        backward: TraceBackward | None = None,
        execute: Execute = Executable.run,
    ) -> None:
        """A forward pass and, given a way to trace one, a backward pass."""
        layers = self.whole if layers is None else layers
        host: HostResults = {}
        awaiting_backward: list[Run] = []
        start, stop = layers.start, layers.stop
        reached = start  # The layers before it have run, in a stretch that broke off.
        broken = None
        while start < layers.stop:
            part = self._part_at(start, stop)
            is_joined = part.stop == layers.stop and not self.observer.is_layer_by_layer
            stages = [Stage.FORWARD, Stage.BACKWARD] if backward and is_joined else [Stage.FORWARD]
            for stage in stages if part != broken else ():
                self.observer.before(part, stage)
            stretch = self._stretch(part, backward if is_joined else None, is_replay=part.stop <= reached)
            state = self._state(part) if self.observer.may_replay or stretch.backward is not backward else {}
            try:
                run = self._execute(stretch, host, state, execute)
            except ShapesChanged as change:
                if part == broken:
                    raise
                reached, broken, stop = self._cut_round(change.layer, stretch), part, layers.stop
            except Misfit as misfit:
                if misfit.position == start:
                    raise
                stop = misfit.position  # One source's new shape may fit once another has had its turn.
            else:
                for stage in stages:
                    self.observer.after(run, stage)
                awaiting_backward += [] if is_joined else [run]
                start, stop = part.stop, layers.stop
        if backward:
            for run in reversed(awaiting_backward):
                self.run_backward(run.stretch.layers, run, backward, execute)

    def run_backward(
        self, layers: range, forward: Run | None, backward: TraceBackward, execute: Execute = Executable.run
    ) -> None:
        """Replays as much of the layers' `forward` run as their backward pass needs, then runs that."""
        self.observer.before(layers, Stage.BACKWARD)
        stretch = self._stretch(layers, backward, is_replay=True)
        diffs = frozenset(slot for slot in stretch.kept if isinstance(slot, Diff))
        stretch = stretch._replace(kept=diffs, edited=frozenset(self.observer.edited_in(layers)))
        calls, state = (forward.host, forward.state) if forward else ({}, self._state(layers))
        host = {key: results for key, results in calls.items() if key[1] is Stage.FORWARD}
        with self.runtime.memory.holding(state):
            run = self._execute(stretch, host, state, execute)
        self.observer.after(run, Stage.BACKWARD)

    def replay(self, compiled: Compiled, run: Run, overwritten: Mapping[Tensor, np.ndarray]) -> None:
        """Gives values of an earlier run again. `overwritten` is what it read that has changed since."""
        self.programs.host.results = run.host
        with self.runtime.memory.holding({**overwritten, **run.state}), self.runtime.memory.unwatched():
            self._load(compiled).run()

    def reshape(self) -> None:
        """Brings every value's shape in line with the inputs'."""
        start = 0
        while start < self.whole.stop:
            part = self._part_at(start, self.whole.stop)
            self.slots.shapes.update(self.programs.get(self._stretch(part)).shapes)
            start = part.stop

    def write(self, name: str, values: np.ndarray) -> None:
        """Sets an input, in any shape. The net follows at its next pass."""
        value = next(value for value in self.slots.given if value.name == name)
        self.slots.shapes[value] = values.shape
        self.runtime.memory.write(self.slots.tensor(value), values)

    def read(self, name: str) -> np.ndarray:
        """An output or kept blob of the latest pass."""
        return self.runtime.memory.read(self.slots.tensor(self.graph.blob(name)))

    def predict(self, inputs: Mapping[str, np.ndarray], blob: str) -> np.ndarray:
        """Writes the inputs, runs forward, and reads an output or kept blob."""
        for name, values in inputs.items():
            self.write(name, values)
        self.run()
        return self.read(blob)

    def outputs(self) -> dict[str, np.ndarray]:
        return {value.name: self.read(value.name) for value in self.graph.outputs}

    def loss(self, layers: range | None = None) -> float:
        """This rank's weighted total in the latest pass."""
        total = 0.0
        for value in self._losses:
            if layers is None or self.slots.writer[value] in layers:
                terms = self.runtime.memory.view(self.slots.tensor(value))
                total += value.loss_weight * float(terms.sum(dtype=float))
        return total

    def boundary(self, layers: range) -> Boundary:
        if layers not in self._boundaries:
            self._boundaries[layers] = self._find_boundary(layers)
        return self._boundaries[layers]

    def _find_boundary(self, layers: range) -> Boundary:
        slots = self.slots
        entering = slots.entering(layers)
        kept = {*filter(self.graph.is_observed, slots.written_in(layers)), *slots.leaving(layers)}
        diffs = (slots.diff(value, layers.stop) for value in {*entering, *kept})
        returning = [diff for diff in diffs if diff.reader is not None or not slots.readers[diff.value]]
        if not self.graph.spec.force_backward:  # Caffe skips the layers that no loss depends on.
            returning = [diff for diff in returning if diff.value in self._under_a_loss]
        return Boundary(entering, frozenset(kept.difference(slots.given)), returning)

    def _stretch(
        self, layers: range, backward: TraceBackward | None = None, is_replay: bool = False
    ) -> Stretch:
        """The layers at the present shapes, keeping what later layers and the observer need."""
        slots = self.slots
        entering, kept, returning = self.boundary(layers)
        kept = kept.union(self.observer.wanted(layers, backward is not None))
        if self.keeps_everything:
            values = [value for value in slots.written_in(layers) if value not in slots.given]
            kept = kept.union(values, map(slots.diff, values if backward else ()))
        shapes = tuple((value, slots.shapes[value]) for value in entering)
        if backward is None:
            return Stretch(layers, shapes, kept, is_replay=is_replay)
        kept = kept.union(slots.diff(value, layers.start) for value in entering)
        seeds = frozenset(diff for diff in returning if diff in slots)
        return Stretch(layers, shapes, kept, backward, seeds, is_replay)

    def _part_at(self, start: int, stop: int) -> range:
        if self.observer.is_layer_by_layer or start in self._changing:
            return range(start, start + 1)
        return range(start, min([stop, *(position for position in self._changing if position > start)]))

    def _load(self, compiled: Compiled) -> Executable:
        compiled.executable = compiled.executable or self.runtime.load(compiled.program)
        return compiled.executable

    def _execute(
        self, stretch: Stretch, host: HostResults, state: dict[Tensor, np.ndarray], execute: Execute
    ) -> Run:
        compiled = self.programs.get(stretch)
        if self._folding:
            self._folding.refresh(self.runtime)
            self.programs.prepared.refresh(compiled.preparations, self.runtime)
        self.programs.host.results = host
        run = Run(stretch, compiled, host, state)
        try:
            execute(self._load(compiled))
        except BaseException:
            if not stretch.is_replay:
                self.observer.broke_off(run)
            raise
        self.slots.shapes.update(compiled.shapes)
        return run

    def _state(self, layers: range) -> dict[Tensor, np.ndarray]:
        runtime, own = self.runtime, self.graph.layers[layers.start : layers.stop]
        state = {x: runtime.memory.read(x) for layer in own for x in layer.state.values()}
        return state | {runtime.job.clock: runtime.clock}

    def _cut_round(self, layer: Layer, broken: Stretch) -> int:
        """Makes a layer that has changed shape a stretch of its own, and gives its position."""
        compiled, position = self.programs.get(broken), self.graph.layers.index(layer)
        # A rank decides this by itself, so it cannot repeat an exchange that the others have made.
        done = takewhile(lambda op: compiled.nodes[op.node].layer is not layer, compiled.program.ops)
        if exchange := next((op for op in done if isinstance(op, Collective)), None):
            raise layer.error(
                f"its tops changed shape after the ranks had exchanged values in layer '{exchange.layer}'; "
                "keep its shapes fixed, or run on one rank"
            )
        if position not in self._changing:
            logs.info(
                f"Layer '{layer.name}' changes shape, so the layers after it are traced for each shape."
            )
        self._changing.add(position)
        self.programs.forget_shapes_of(position)
        return position
