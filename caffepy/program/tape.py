"""What a layer's forward did, step by step, so that its backward can be derived."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from caffepy.program import dtypes
from caffepy.program.ops import Op
from caffepy.program.tensor import Buffer, Tensor

Rule = Callable[[Tensor], Tensor]  # from an output's gradient to an operand's, in any layout and float type
Memory = tuple[Buffer, int]  # what all views of one tensor share: its buffer and its tag


class NoDerivative(Exception):
    """Says what stands between a result and an operand that needs a gradient."""


@dataclass(eq=False)
class Step:
    output: Tensor
    operands: list[Tensor]
    rules: list[Rule] | None  # one for each operand; None if the op has no derivative
    name: str = ""
    any_layout: bool = False


class Tape:
    """It only takes notes until it is read, since most traces have no backward pass."""

    def __init__(self) -> None:
        self._notes: list[Op | Step] = []

    def note(self, op: Op) -> None:
        """An op has no derivative unless `derive` follows."""
        self._notes.append(op)

    def derive(self, y: Tensor, rules: list[tuple[Tensor, Rule]], any_layout: bool) -> None:
        """Takes the place of the steps that have just written `y`."""
        self._notes.append(Step(y, [x for x, _ in rules], [rule for _, rule in rules], any_layout=any_layout))

    @cached_property
    def _steps(self) -> dict[Step, None]:
        """In order. A dict is cheap to remove from."""
        steps: dict[Step, None] = {}
        uses: dict[Memory, list[Step]] = defaultdict(list)  # the steps that read or write it, in order
        for note in self._notes:
            if isinstance(note, Step):
                earlier, added = uses[memory_of(note.output)], [note]
                while earlier and _only_writes(earlier[-1], note.output):
                    steps.pop(earlier.pop(), None)
            else:
                outputs = (y for y in note.writes if y.dtype in dtypes.FLOATS)
                added = [Step(y, note.reads, None, note.name) for y in outputs]
            for step in added:
                steps[step] = None
                for memory in {memory_of(x) for x in (step.output, *step.operands)}:
                    uses[memory].append(step)
        return steps

    def between(self, sources: Iterable[Tensor], results: Iterable[Tensor]) -> tuple[list[Step], set[Memory]]:
        """The steps that lead from sources to results, last first, and all that depends on the sources."""
        varying = set(map(memory_of, sources))
        for step in self._steps:
            if not varying.isdisjoint(map(memory_of, step.operands)):
                varying.add(memory_of(step.output))
        needed: dict[Memory, list[Tensor]] = defaultdict(list)
        written_later: dict[Memory, list[Tensor]] = defaultdict(list)
        for y in results:
            needed[memory_of(y)].append(y)
        path = []
        for step in reversed(self._steps):
            y, operands = step.output, [x for x in step.operands if memory_of(x) in varying]
            if operands and any(overlap(y, each) for each in needed[memory_of(y)]):
                _check(step, operands, written_later)
                path.append(step)
                for x in operands:
                    needed[memory_of(x)].append(x)
            written_later[memory_of(y)].append(y)
        return path, varying

    def origin(self, y: Tensor) -> Tensor:
        """The tensor of which `y` is a plain copy, or else `y`."""
        for step in reversed(self._steps):
            if step.output == y and step.rules == [unchanged]:
                y = step.operands[0]
        return y


def unchanged(gradient: Tensor) -> Tensor:
    """The rule of a copy."""
    return gradient


def memory_of(x: Tensor) -> Memory:
    return x.buffer, x.tag


def overlap(x: Tensor, z: Tensor) -> bool:
    """Whether two views of one tensor share an element. Empty ones count as the same."""
    if x == z or x.size == z.size == 0:
        return True
    first, second = x.span, z.span
    if max(first.start, second.start) >= min(first.stop, second.stop):
        return False
    if covers(x, z) or covers(z, x):
        return True
    # NumPy only compares the addresses, so the arrays need no memory behind them.
    addresses = as_strided(np.empty(1, np.uint8), (max(first.stop, second.stop),), (1,))
    of_x, of_z = (as_strided(addresses[view.offset :], view.shape, view.strides) for view in (x, z))
    return np.shares_memory(of_x, of_z)


def covers(whole: Tensor, part: Tensor) -> bool:
    """Whether a packed view holds all of another view of the same tensor."""
    return whole.is_packed and whole.span.start <= part.span.start and part.span.stop <= whole.span.stop


def _only_writes(step: Step, y: Tensor) -> bool:
    """Whether the step writes all or a part of `y`, and reads none of it."""
    part = step.output
    return memory_of(part) == memory_of(y) and (part == y or covers(y, part)) and not _reads(step, y)


def _reads(step: Step, y: Tensor) -> bool:
    return any(memory_of(x) == memory_of(y) and x.size and overlap(x, y) for x in step.operands)


def _check(step: Step, varying_operands: list[Tensor], written_later: dict[Memory, list[Tensor]]) -> None:
    if step.rules is None:
        raise NoDerivative(f"`{step.name}` has no derivative")
    needed = (x for x in (step.output, *step.operands) if x.size)
    if _reads(step, step.output) or any(overlap(x, y) for x in needed for y in written_later[memory_of(x)]):
        raise NoDerivative("it writes over a tensor that the gradient depends on")
    if any(map(_has_overlapping_windows, varying_operands)):
        raise NoDerivative("it reads a view whose axes overlap")


def _has_overlapping_windows(x: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(map(abs, x.strides), x.shape, strict=True)):
        if size > 1 and 0 < stride <= reach:
            return True
        reach += stride * max(size - 1, 0)
    return False
