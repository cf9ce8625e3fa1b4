"""Drops forward results, and repeats the ops that wrote them when backward needs them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from caffepy.program.ops import Conv, Gemm, Kernel, Op, Program, Sliced, Stage
from caffepy.program.tensor import Buffer, Role, Tensor

Writers = Mapping[Buffer, list[Op]]


def repeat_writers(program: Program, dropped: Writers) -> tuple[Program, list[Op]]:
    """A program in which backward reads new copies of the dropped buffers, and the ops that were added."""
    ops, added = [], []
    again: dict[Buffer, Buffer] = {}
    for op in program.ops:
        if op.stage is not Stage.FORWARD and any(x.buffer in dropped for x in op.reads):
            repeated = [_repeat(writer, again, op) for writer in _missing(op, dropped, again)]
            added += repeated
            ops += [*repeated, _substitute(op, again)]
        else:
            ops.append(op)
    return replace(program, ops=ops), added


def repeatable_writers(program: Program) -> Writers:
    """The forward buffers that can be computed again at any point of their use, with the ops that do it.

    Ops that change lasting state are never repeated, so BatchNorm's statistics move once. Random numbers
    depend on the clock alone, so dropout draws the same mask."""
    ops = program.ops
    writes: dict[Buffer, list[int]] = defaultdict(list)
    first_read: dict[Buffer, int] = {}
    nested = {
        each for op in ops for x in op.tensors if x.buffer.home for each in (x.buffer, x.buffer.root()[0])
    }
    for index, op in enumerate(ops):
        for x in op.reads:
            first_read.setdefault(x.buffer, index)
        for root in {x.buffer.root()[0] for x in op.writes}:
            writes[root].append(index)

    def is_stable(source: Buffer, index: int) -> bool:
        # A parameter's update follows the backward of its first user, which is the last to need it.
        later = writes.get(source, [])[bisect_right(writes.get(source, []), index) :]
        return all(ops[each].stage is Stage.UPDATE for each in later)

    def is_repeatable(index: int, buffer: Buffer) -> bool:
        op = _to_repeat(ops[index])
        outputs = {x.buffer for x in op.writes}
        return (
            isinstance(op, Kernel | Gemm | Conv | Sliced)
            and buffer in outputs
            and op.stage is Stage.FORWARD
            and not op.aside
            and not any(each.persistent or each in nested or each in program.kept for each in outputs)
            and (len(outputs) == 1 or all(len(writes[each]) == 1 for each in outputs))
            and all(is_stable(x.buffer.root()[0], index) for x in op.reads)
        )

    return {
        buffer: [_to_repeat(ops[index]) for index in indices]
        for buffer, indices in writes.items()
        if buffer.role is Role.ACTIVATION
        and first_read.get(buffer, len(ops)) > indices[-1]
        and all(is_repeatable(index, buffer) for index in indices)
    }


def _missing(reader: Op, dropped: Writers, again: dict[Buffer, Buffer]) -> list[Op]:
    """The forward ops to repeat before `reader`, each after those that it depends on."""
    ordered: dict[Op, None] = {}
    stack, seen = [(reader, False)], set()
    while stack:
        op, inputs_done = stack.pop()
        if inputs_done:
            ordered[op] = None
        elif op not in seen:
            seen.add(op)
            lost = [x.buffer for x in op.reads if x.buffer in dropped and x.buffer not in again]
            stack += [(op, True), *((writer, False) for each in lost for writer in dropped[each][::-1])]
    return list(ordered)[:-1]


def _to_repeat(op: Op) -> Op:
    return op.repeated_as if isinstance(op, Kernel) and op.repeated_as else op


def _repeat(op: Op, again: dict[Buffer, Buffer], reader: Op) -> Op:
    for x in op.writes:
        if x.buffer not in again:
            again[x.buffer] = replace(x.buffer, recomputes=x.buffer)
    repeated = _substitute(op, again)
    repeated.stage = reader.stage
    if op.workspace:
        repeated.workspace = replace(op.workspace, buffer=replace(op.workspace.buffer))
    return repeated


def _substitute(op: Op, again: dict[Buffer, Buffer]) -> Op:
    def moved(value: object) -> object:
        if isinstance(value, Tensor):
            return replace(value, buffer=again[value.buffer]) if value.buffer in again else value
        if isinstance(value, Op):
            return _substitute(value, again)
        if isinstance(value, dict):
            return {name: moved(each) for name, each in value.items()}
        return [moved(each) for each in value] if isinstance(value, list) else value

    return replace(op, **{name: moved(value) for name, value in vars(op).items()})  # type: ignore[arg-type]
