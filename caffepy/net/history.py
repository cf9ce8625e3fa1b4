"""Gives a blob or gradient that its pass did not keep, by running that pass again.

Random numbers are hashes of the clock and Python's answers are remembered, so a replay needs only the inputs
and weights of the time. Those are copied when something is about to overwrite them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, groupby
from weakref import WeakSet

import numpy as np

from caffepy.graph import NetTracer, Value
from caffepy.graph.gradients import Gradients
from caffepy.layer_types import Parameter
from caffepy.net.net import Net, Run
from caffepy.net.programs import Compiled
from caffepy.net.slots import Diff, Slot, value_of
from caffepy.net.stretch import Stretch, StretchTracer, TraceBackward
from caffepy.program import Buffer, Tensor, dtypes
from caffepy.program.ops import Collective, Stage

# A script that has missed this many blobs of one run is going through them all, so one replay gives the rest.
_MOST_SINGLE_REPLAYS = 4
# A blob that was last wanted this many passes ago is kept no longer.
RECENT_PASSES = 8


@dataclass(eq=False)
class _Record:
    """A run, and what has happened to it since. Unless nothing has, backward must go layer by layer."""

    run: Run
    in_slots: set[Slot]  # those of its values and gradients that need no replay
    is_stepped: bool  # it updated the weights, so the ones that it used are the present ones plus the steps
    overwritten: dict[Buffer, np.ndarray] = field(default_factory=dict)  # the bytes that it read there
    edited: set[Slot] = field(default_factory=set)  # by the script
    is_partial: bool = False  # it broke off, or its first layers have run again
    replays: int = 0

    @property
    def is_intact(self) -> bool:
        return not (self.is_stepped or self.overwritten or self.edited or self.is_partial)


class History:
    def __init__(self, net: Net, steps: Mapping[Parameter, Tensor]) -> None:
        """`steps` is where an update leaves what it took off each parameter."""
        self._net, self._slots, self._memory = net, net.slots, net.runtime.memory
        self.passes = self._layers_since_sweep = 0
        self._steps = {parameter.data.buffer: (parameter.data, step) for parameter, step in steps.items()}
        self._filled_at: dict[Slot, int] = {}
        self._stepped = {x.buffer for parameter, step in steps.items() for x in (parameter.data, step)}
        # For each layer, the run that it last took part in.
        self._records: dict[Stage, list[_Record | None]] = {
            stage: [None] * len(net.whole) for stage in (Stage.FORWARD, Stage.BACKWARD)
        }
        # For each buffer, the ranges of layers whose runs have depended on it.
        self._dependants: dict[Buffer, set[range]] = defaultdict(set)
        self._listed: WeakSet[Compiled] = WeakSet()  # the programs that are in _dependants
        self._replayable = range(_first_tied_to_ranks(net))
        self._memory.watchers.add(self)

    def beyond_replay(self, layers: range, has_backward: bool) -> Iterator[Slot]:
        """What a run must keep, because one rank alone could not replay it."""
        if layers.stop > self._replayable.stop:
            tied = range(max(layers.start, self._replayable.stop), layers.stop)
            for value in (*self._slots.entering(tied), *self._slots.written_in(tied)):
                if self._slots.writer[value] in layers and value not in self._slots.given:
                    yield value
                if has_backward:
                    yield self._slots.diff(value, layers.start)

    def note(self, run: Run, stage: Stage) -> None:
        layers = run.stretch.layers
        record = self._records[Stage.FORWARD][layers.start]
        if not record or record.run is not run:  # One run may be both passes.
            record = _Record(run, set(run.stretch.kept), is_stepped=run.compiled.updates_weights)
        self._file(record, stage)

    def note_broken(self, run: Run) -> None:
        """It can be replayed as far as it came. The net's outputs stay as they were."""
        outputs = set(self._net.boundary(self._net.whole).kept)
        self._file(_Record(run, outputs, is_stepped=False, is_partial=True), Stage.FORWARD)

    def note_no_update(self) -> None:
        for record in filter(None, chain(*self._records.values())):
            record.is_stepped = False

    def edited_in(self, layers: range) -> Iterator[Value]:
        values = self._slots.written_in(layers)
        return (value for value in values if (record := self._record_of(value)) and value in record.edited)

    def begin_pass(self, layers: range, has_backward: bool) -> None:
        self.passes += 1
        self._layers_since_sweep += len(layers)
        if self._layers_since_sweep >= len(self._net.whole):  # A sweep costs as much as a whole pass.
            self._sweep()
        if layers.stop < len(self._net.whole) and (record := self._records[Stage.FORWARD][layers.stop]):
            record.is_partial |= record.run.stretch.layers.start < layers.stop
        for stage in (Stage.FORWARD, Stage.BACKWARD) if has_backward else (Stage.FORWARD,):
            self._records[stage][layers.start : layers.stop] = [None] * len(layers)

    def write(self, slot: Slot, values: np.ndarray) -> None:
        """Replaces a value or gradient, in any shape."""
        if isinstance(slot, Value):
            self._slots.shapes[slot] = values.shape
        self._memory.write(self._slots.tensor(slot, values.shape), values)
        if record := self._record_of(slot):
            record.in_slots.add(slot)
            record.edited.add(slot)

    def recall(self, slots: Iterable[Slot]) -> None:
        """Makes sure that these slots hold what the latest runs gave them."""
        missing: dict[_Record, set[Slot]] = defaultdict(set)
        for slot in slots:
            if not (record := self._record_of(slot)) or slot in record.in_slots:
                continue
            if isinstance(slot, Diff) and slot != self._slots.diff(slot.value):
                self._release(slot)  # A part of a sum starts from zero.
            else:
                missing[record].add(slot)
        for record, own in missing.items():
            record.replays += 1
            if record.replays > _MOST_SINGLE_REPLAYS:
                values = self._slots.written_in(record.run.stretch.layers)
                others = values if _are_values(own) else map(self._slots.diff, values)
                own |= {slot for slot in others if self._record_of(slot) is record} - record.in_slots
            self._replay(record, own)

    def run_backward(self, layers: range, backward: TraceBackward) -> None:
        """As in Caffe, it uses the blobs and weights as they are now, even if changed since forward."""
        records = self._records[Stage.FORWARD]
        for record, group in groupby(reversed(layers), records.__getitem__):
            positions = list(group)
            run = record.run if record else None
            parts = [range(positions[-1], positions[0] + 1)]
            if not (record and record.is_intact) or self._net.observer.is_layer_by_layer:
                self.recall(self._slots.written_in(parts[0]))
                parts = [range(position, position + 1) for position in positions]
            for part in parts:
                self._net.run_backward(part, run, backward)

    def before_overwriting(self, buffers: Set[Buffer]) -> None:
        ranges = set[range]().union(*map(self._dependants.__getitem__, self._dependants.keys() & buffers))
        parts = (
            records[layers.start : layers.stop] for records in self._records.values() for layers in ranges
        )
        copy = cache(lambda buffer: self._memory.read(_as_bytes(buffer, buffer.nbytes)))  # one for all
        for record in filter(None, set[_Record | None]().union(*parts)):
            inputs = record.run.compiled.inputs
            if record.is_stepped and not self._stepped.isdisjoint(buffers):
                record.overwritten, record.is_stepped = self._as_it_was(record, inputs), False
            for buffer in (buffers & inputs) - record.overwritten.keys():
                record.overwritten[buffer] = copy(buffer)

    def _file(self, record: _Record, stage: Stage) -> None:
        layers, compiled = record.run.stretch.layers, record.run.compiled
        self._records[stage][layers.start : layers.stop] = [record] * len(layers)
        self._filled_at |= dict.fromkeys(record.run.stretch.kept, self.passes)
        if compiled not in self._listed:
            self._listed.add(compiled)
            for buffer in compiled.inputs | (self._stepped if compiled.updates_weights else set()):
                self._dependants[buffer].add(layers)

    def _sweep(self) -> None:
        """Frees the slots that nobody has wanted lately."""
        self._layers_since_sweep = 0
        for slot in [slot for slot, last in self._filled_at.items() if last + RECENT_PASSES < self.passes]:
            if (record := self._record_of(slot)) and slot not in record.in_slots:
                del self._filled_at[slot]
                self._release(slot)

    def _record_of(self, slot: Slot) -> _Record | None:
        if isinstance(slot, Diff):
            return None if slot.reader is None else self._records[Stage.BACKWARD][slot.reader]
        return None if slot in self._slots.given else self._records[Stage.FORWARD][self._slots.writer[slot]]

    def _release(self, slot: Slot) -> None:
        if slot in self._slots:
            self._memory.release(self._slots.tensor(slot).buffer)

    def _as_it_was(self, record: _Record, buffers: Set[Buffer]) -> dict[Buffer, np.ndarray]:
        """The bytes that the run found in those of the buffers that have changed since."""
        found = {buffer: record.overwritten[buffer] for buffer in buffers & record.overwritten.keys()}
        for buffer in buffers & self._steps.keys() if record.is_stepped else ():
            new, taken = (self._memory.view(x.view(x.size)) for x in self._steps[buffer])
            found[buffer] = (new + taken).view(dtypes.UINT8)
        return found

    def _replay(self, record: _Record, missing: set[Slot]) -> None:
        slots, ran = self._slots, record.run.stretch
        if _are_values(missing):
            layers = range(ran.layers.start, max(slots.writer[value_of(slot)] for slot in missing) + 1)
            stretch = Stretch(layers, ran.entering, frozenset(missing))
        elif ran.layers.stop <= self._replayable.stop:
            stretch = ran._replace(kept=frozenset(missing), backward=_without_learning)
        else:
            layers = range(ran.layers.start, self._replayable.stop)
            seeds = frozenset(diff for diff in self._net.boundary(layers).returning if diff in slots)
            stretch = Stretch(layers, ran.entering, frozenset(missing), _without_learning, seeds)
        compiled = self._net.programs.get(stretch._replace(is_replay=True))
        old = self._as_it_was(record, compiled.inputs)
        self._memory.announce_writes({slots.tensor(slot).buffer for slot in missing if slot in slots})
        self._net.replay(
            compiled, record.run, {_as_bytes(buffer, old[buffer].size): old[buffer] for buffer in old}
        )
        record.in_slots |= missing
        self._filled_at |= dict.fromkeys(missing, self.passes)


def _are_values(slots: Iterable[Slot]) -> bool:
    return all(isinstance(slot, Value) for slot in slots)


def _without_learning(tracer: StretchTracer) -> None:
    tracer.backward(Gradients(tracer.graph, {}, learns=False))


def _as_bytes(buffer: Buffer, nbytes: int) -> Tensor:
    return Tensor(buffer, dtypes.UINT8, (nbytes,), (1,))


def _first_tied_to_ranks(net: Net) -> int:
    """The first layer that exchanges values, or an earlier one so that no value is read on both sides."""
    if net.runtime.job.ranks == 1:
        return len(net.whole)
    tracer = NetTracer(net.built)
    tracer.forward()
    first = min((op.node for op in tracer.trace.ops if isinstance(op, Collective)), default=len(net.whole))
    for readers in sorted(filter(None, net.slots.readers.values()), reverse=True):
        if readers[0] < first <= readers[-1]:
            first = readers[0]
    return first
