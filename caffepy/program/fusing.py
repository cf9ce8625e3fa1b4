"""What the passes that fuse kernels have in common: finding neighbours, and checking that they may meet."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from caffepy import kernels
from caffepy.program.dataflow import Dataflow, in_place_of
from caffepy.program.job import Target
from caffepy.program.ops import Kernel, Op, Program, Stage
from caffepy.program.tensor import Buffer, Tensor

Arguments = Mapping[str, Any]


class Fuser:
    """A copy of a program, in which kernels take over the work of others. Ops keep their first positions.

    One fuser either hoists or sinks, since two ops that move towards each other could cross unseen."""

    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target = program, target
        self._ops: list[Op | None] = list(program.ops)
        self._names = {op.name for op in program.ops}
        self._members: dict[int, list[int]] = {}  # of each fused kernel, by its position
        self._moved_to: dict[int, int] = {}

    @cached_property
    def flow(self) -> Dataflow:
        """Of the program as it was given."""
        return Dataflow(self._program)

    def program(self) -> Program:
        return replace(self._program, ops=[op for op in self._ops if op is not None])

    def __getitem__(self, index: int) -> Kernel:
        op = self._ops[index]
        assert isinstance(op, Kernel)
        return op

    def is_kernel(self, index: int, *names: str) -> bool:
        return isinstance(op := self._ops[index], Kernel) and op.name in names

    def kernels(self, *names: str) -> Iterator[tuple[int, Kernel]]:
        return ((index, self[index]) for index in range(len(self._ops)) if self.is_kernel(index, *names))

    def writer(self, index: int, x: Tensor, outputs: Mapping[str, str]) -> int | None:
        """The kernel that gives op `index` its `x`, if it is one of those wanted.

        `outputs` maps the name of each such kernel to the argument that must be `x`."""
        if self._names.isdisjoint(outputs):
            return None  # without the cost of finding the flow
        writers = [each for each in self.flow.writers(x) if each < index]
        if not writers:
            return None
        found = self._moved_to.get(writers[-1], writers[-1])
        if not self.is_kernel(found, *outputs):
            return None
        written = self[found].arguments.get(outputs[self[found].name])
        return found if written and is_same_memory(written, x) else None

    def is_only_for(self, index: int, x: Tensor) -> bool:
        """Whether `x` need not exist, once op `index` does without it."""
        return self.flow.is_private(x) and self.flow.readers(x) == [index] and len(self.flow.writers(x)) == 1

    def hoist(self, index: int, into: int, name: str, arguments: Arguments, **fields: Any) -> bool:
        """Puts one kernel in place of op `into` and the later op `index`, if that one may run so early."""
        members = self._members.get(into, [into])
        if not self.flow.can_move(index, into, ignoring=members):
            return False
        self.rewrite(into, name, arguments, **fields)
        self._ops[index], self._moved_to[index] = None, into
        self._members[into] = [*members, index]
        return True

    def sink(self, index: int, into: int, name: str, arguments: Arguments) -> None:
        """The same for an earlier op `index`, which may then have no other reader.

        Only in forward: in backward, what is recomputed for it might then find its weights updated."""
        is_plain_forward = self[index].stage is Stage.FORWARD and index not in self._members
        if is_plain_forward and self.flow.can_move(index, into, ignoring=[into]):
            self.rewrite(into, name, arguments)
            self._ops[index], self._members[into] = None, [index, into]

    def rewrite(self, index: int, name: str, arguments: Arguments, **fields: Any) -> None:
        """Puts another kernel in the place of op `index`. Arguments that are None are left out."""
        old, signature = self[index], kernels.signature(name)
        given = {key: value for key, value in arguments.items() if value is not None}
        assert given.keys() <= signature.arguments.keys(), given.keys() - signature.arguments.keys()
        new = replace(old, signature=signature, arguments=given, **fields)
        self._ops[index] = in_place_of(old, new, self._target)


def is_same_memory(x: Tensor, y: Tensor) -> bool:
    """Whether a kernel, which sees no shapes, finds the same elements in both."""
    alike = x.buffer is y.buffer and (x.dtype, x.offset, x.size) == (y.dtype, y.offset, y.size)
    return alike and x.is_packed and y.is_packed


def reuse_without(op: Kernel, gone: Tensor) -> dict[Buffer, Buffer | None]:
    """`op.may_reuse` once `gone` is no longer stored: what could lie on it can lie on what it lay on."""
    heirs = [x.buffer for x in op.writes if x.buffer.may_reuse is gone.buffer]
    return op.may_reuse | dict.fromkeys(heirs, gone.buffer.may_reuse)


def extent(op: Kernel) -> dict[str, int]:
    return {"rows": op.arguments["rows"], "cols": op.arguments["cols"]}


def operands(op: Kernel) -> set[str]:
    """The names of the arguments that are tensors."""
    return {name for name, value in op.arguments.items() if isinstance(value, Tensor)}


def without(arguments: Arguments, *names: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}


def as_next(op: Kernel, *handed_over: str) -> dict[str, Any]:
    """The arguments of a kernel that becomes the second half of another, from which it gets some operands."""
    own = without(op.arguments, "rows", "cols", *handed_over)
    return {f"next_{name}": value for name, value in own.items()}
