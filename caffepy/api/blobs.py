"""Keeps the mirrors of a net's blobs in step with its passes, and tells the net which blobs to keep.

In Caffe a name is one piece of memory, which in-place layers overwrite. Here each of those layers makes
a value of its own. So a name shows the value written last, and hands it on to the one that a pass reads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from weakref import proxy

import numpy as np

from caffepy.api.mirror import Mirror
from caffepy.graph import Value
from caffepy.graph.gradients import values_with_a_gradient
from caffepy.layer_types.python import Python
from caffepy.net.history import RECENT_PASSES, History
from caffepy.net.net import Net, Observer, Run
from caffepy.net.slots import Slot, Slots
from caffepy.net.stretch import TraceBackward
from caffepy.program import Shape
from caffepy.program.ops import Stage

Hook = Callable[[int], None]


class _Side:
    """The data of all names, or their diffs."""

    def __init__(
        self, net: Net, history: History, shown: dict[str, Value], slot: Callable[[Value], Slot]
    ) -> None:
        self.shown = shown
        self.mirrors: dict[str, Mirror] = {}
        self._net, self._history, self._slot = net, history, slot
        self._inputs = {value.name for value in net.slots.given if slot(value) is value}
        self._read_at: dict[str, int] = {}
        self._kept_until: dict[str, int] = {}

    def open(self, name: str, shape: Shape) -> Mirror:
        if name not in self.mirrors:
            if name not in self._inputs:
                self._net.runtime.memory.require_idle()
            self.mirrors[name] = self._load(name, Mirror(shape))
            now, earlier = self._history.passes, self._read_at.get(name)
            if earlier is not None and earlier < now <= earlier + RECENT_PASSES:
                self.keep(name)
            if now:
                self._read_at[name] = now
        return self.mirrors[name]

    def keep(self, name: str) -> None:
        self._kept_until[name] = self._history.passes + RECENT_PASSES

    def wanted(self, results: dict[str, Value]) -> Iterator[Slot]:
        """Of a pass's `results`, those that the script holds or goes on reading."""
        for name in results.keys() & self.mirrors.keys() | results.keys() & self._kept_until.keys():
            is_held = name in self.mirrors and self._is_followed(name)
            is_watched = self._history.passes <= self._kept_until.get(name, -1)
            if (is_held or is_watched) and self._slot(results[name]) not in self._net.slots.given:
                yield self._slot(results[name])

    def hand_on(self, value: Value) -> None:
        """Gives a pass the value that it is about to read under this name."""
        mirror, slot = self.mirrors.get(value.name), self._slot(value)
        if mirror and (self.shown[value.name] is not value or mirror.is_changed):
            self._history.write(slot, mirror.take())
            self.shown[value.name] = value
        self._history.recall([slot])

    def follow(self, results: dict[str, Value]) -> None:
        """After a pass. A mirror that nobody holds is let go."""
        self.shown |= results
        for name in results.keys() & self.mirrors.keys():
            if not self._is_followed(name):
                del self.mirrors[name]
            elif self._slot(results[name]) not in self._net.slots.given:
                self.mirrors[name].reshape(self._net.slots.shapes[results[name]])
                self._load(name, self.mirrors[name])

    def _is_followed(self, name: str) -> bool:
        return name in self._inputs or self.mirrors[name].is_held

    def _load(self, name: str, mirror: Mirror) -> Mirror:
        value, slots = self.shown[name], self._net.slots
        self._history.recall([slot := self._slot(value)])
        if slot in slots:
            mirror.show(self._net.runtime.memory.view(slots.tensor(slot, mirror.shape)))
        elif slot is not value and value.loss_weight:
            mirror.show(np.full(mirror.shape, value.loss_weight))
        return mirror


class Blobs(Observer):
    may_replay = True

    def __init__(self, net: Net, history: History) -> None:
        self._net, self._history, slots = net, history, net.slots
        self._hooks: dict[tuple[str, Stage], list[Hook]] = defaultdict(list)
        last = {value.name: value for value in slots.writer if value.name}
        self.names = list(last)
        self._data = _Side(
            net, history, last | {value.name: value for value in slots.given}, lambda value: value
        )
        self._diffs = _Side(net, history, last, slots.diff)
        self._python_tops = {
            name: (position, top)
            for position, layer in enumerate(net.built.layers)
            if isinstance(layer, Python)
            for name, top in zip(layer.spec.top, layer.top, strict=True)
            if name not in layer.spec.bottom
        }
        self._results = cache(partial(_results, net.slots, values_with_a_gradient(net.built)))
        net.observer = proxy(self)  # With no cycle, `del net` frees its memory at once.

    def data(self, name: str) -> Mirror:
        return self._data.open(name, self.shape(name))

    def diff(self, name: str) -> Mirror:
        mirror = self._diffs.open(name, shape := self.shape(name))
        mirror.reshape(shape)
        return mirror

    def shape(self, name: str) -> Shape:
        mirror = self._data.mirrors.get(name)
        return mirror.shape if mirror else self._net.slots.shapes[self._data.shown[name]]

    def keep(self, names: Iterable[str], stage: Stage) -> None:
        """For blobs that are sure to be read after the next pass."""
        for name in names:
            self._side(stage).keep(name)

    def add_hook(self, when: str, stage: Stage, hook: Hook) -> None:
        self._hooks[when, stage].append(hook)
        self.is_layer_by_layer = True

    def reshape(self) -> None:
        slots = self._net.slots
        for value in slots.given:
            self._data.hand_on(value)
        self._net.reshape()
        for name, mirror in self._data.mirrors.items():
            mirror.reshape(slots.shapes[self._data.shown[name]])

    def run_backward(self, layers: range, backward: TraceBackward) -> None:
        for name in self._data.mirrors:
            self._data.hand_on(self._data.shown[name])
        self._history.run_backward(layers, backward)

    def wanted(self, layers: range, has_backward: bool) -> Iterator[Slot]:
        yield from self._history.beyond_replay(layers, has_backward)
        yield from self._data.wanted(self._results(layers, Stage.FORWARD))
        if has_backward:
            yield from self._diffs.wanted(self._results(layers, Stage.BACKWARD))

    def begin_pass(self, layers: range, has_backward: bool) -> None:
        for value in self._net.boundary(layers).entering:
            if self._data.shown[value.name] is not value and value not in self._net.slots.given:
                self.data(value.name)  # while the history can still give it
        for name in self._python_tops.keys() & self._data.mirrors.keys():
            (position, top), mirror = self._python_tops[name], self._data.mirrors[name]
            if position in layers and mirror.is_changed:  # The layer may leave its top to the script.
                top.reshape(*mirror.shape)
                top.data[...] = mirror.take()
        self._history.begin_pass(layers, has_backward)

    def edited_in(self, layers: range) -> Iterator[Value]:
        return self._history.edited_in(layers)

    def broke_off(self, run: Run) -> None:
        self._history.note_broken(run)

    def update_failed(self) -> None:
        self._history.note_no_update()

    def before(self, layers: range, stage: Stage) -> None:
        self._call_hooks("before", stage, layers)
        boundary = self._net.boundary(layers)
        if stage is Stage.FORWARD:
            for value in boundary.entering:
                self._data.hand_on(value)
            return
        self._history.recall([*boundary.entering, *boundary.returning])
        for value in (seed.value for seed in boundary.returning if seed == self._net.slots.diff(seed.value)):
            if not value.loss_weight:  # As in Caffe, layers run backward from a diff of zeros too.
                self._net.slots.tensor(self._net.slots.diff(value))
            is_elsewhere = value.name and self._diffs.shown[value.name] is not value and not value.loss_weight
            if is_elsewhere or value.name in self._diffs.mirrors:
                self.diff(value.name)
                self._diffs.hand_on(value)

    def after(self, run: Run, stage: Stage) -> None:
        self._history.note(run, stage)
        self._side(stage).follow(self._results(run.stretch.layers, stage))
        self._call_hooks("after", stage, run.stretch.layers)

    def _side(self, stage: Stage) -> _Side:
        return self._data if stage is Stage.FORWARD else self._diffs

    def _call_hooks(self, when: str, stage: Stage, layers: range) -> None:
        for hook in self._hooks.get((when, stage), ()):
            hook(layers.start)


def _results(slots: Slots, with_a_gradient: set[Value], layers: range, stage: Stage) -> dict[str, Value]:
    """The value whose data, or whose diff, each name shows once these layers have written it."""
    values = [*slots.entering(layers), *slots.written_in(layers)]
    if stage is Stage.FORWARD:
        return {value.name: value for value in values if value.name and slots.writer[value] in layers}
    computed = (value for value in reversed(values) if value in with_a_gradient)
    return {value.name: value for value in computed if slots.diff(value).reader in layers}
