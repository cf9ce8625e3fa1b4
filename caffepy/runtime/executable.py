"""A program bound to memory."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Protocol

import numpy as np

from caffepy.devices import Address
from caffepy.program import Program, Tensor, dtypes
from caffepy.program.ops import AwaitBuckets, Collective, Host, Op
from caffepy.program.planner import Plan
from caffepy.runtime.memory import Memory

Call = Callable[[], None]


class Collectives(Protocol):
    def bind(self, op: Op, address: Address) -> Call: ...


class Executable:
    def __init__(self, program: Program, plan: Plan, memory: Memory, collectives: Collectives | None) -> None:
        self.program = program
        self.plan = plan
        self._memory = memory
        self._collectives = collectives
        self._calls: dict[tuple[int, int | None], list[Call]] = {}
        self._generation = -1
        written = (x.buffer.root()[0] for op in program.ops for x in op.writes)
        self._written = {buffer for buffer in written if buffer.persistent}
        memory.reserve(plan.nbytes)

    def run(self, start: int = 0, stop: int | None = None) -> None:
        """Queues the ops from `start` up to `stop` on the device."""
        self._memory.require_idle()
        self._memory.announce_writes(self._written)
        self._memory.commit()
        if self._generation != self._memory.generation:
            self._calls, self._generation = {}, self._memory.generation
        if (start, stop) not in self._calls:
            self._calls[start, stop] = self._bind(self.program.ops[start:stop])
        self._memory.is_in_use = True
        try:
            for call in self._calls[start, stop]:
                call()
                # A Python layer may have run a net that shares these, and that took them to be settled.
                self._memory.announce_to_sharers(self._written)
        finally:
            self._memory.is_in_use = False

    def read(self, tensor: Tensor) -> np.ndarray:
        """A tensor that is still live: after a whole run, one that the program kept. Read it before
        another program runs, as they share the arena. bfloat16 comes back as float32."""
        return _read(self._memory, self.plan, tensor)

    def _bind(self, ops: Sequence[Op]) -> list[Call]:
        address = partial(self._memory.address, plan=self.plan)
        calls = []
        for on_host, group in groupby(ops, lambda op: isinstance(op, Host | Collective | AwaitBuckets)):
            if on_host:
                calls += [self._bind_host(op, address) for op in group]
            else:
                calls.append(self._memory.device.compile(list(group), address))
        return calls

    def _bind_host(self, op: Op, address: Address) -> Call:
        if isinstance(op, Host):
            return partial(_call_python, self._memory, self.plan, op)
        if self._collectives is None:
            raise ValueError(f"{op.name} in layer '{op.layer}' needs a runtime with collectives")
        return self._collectives.bind(op, address)


def _read(memory: Memory, plan: Plan, tensor: Tensor) -> np.ndarray:
    values = memory.read(tensor, plan)
    return values.astype(np.float32) if values.dtype == dtypes.BFLOAT16 else values


def _call_python(memory: Memory, plan: Plan, op: Host) -> None:
    results = op.function(*(_read(memory, plan, tensor) for tensor in op.inputs))
    for tensor, values in zip(op.outputs, results or (), strict=True):
        memory.write(tensor, values, plan)
