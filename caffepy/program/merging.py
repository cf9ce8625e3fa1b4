"""Replaces small calls of one Map kernel by a call of its `_many` twin in kernels/merged.h.

The calls wait for the last of their group, as far as the ops between them allow."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import Any

from caffepy import kernels
from caffepy.kernels import Signature
from caffepy.program.dataflow import is_wall_between, overlap
from caffepy.program.job import Target
from caffepy.program.ops import Kernel, Op
from caffepy.program.tensor import Buffer, Tensor

_PIECE = 2048  # elements that one team of threads takes at a time
_LARGEST_SHARE = 1 / 4  # of a group's elements; a larger call gains nothing from company


def merge_calls(
    ops: Sequence[Op], name: str, target: Target, wanted: Callable[[Kernel], bool] = lambda op: True
) -> list[Op]:
    """The ops, with the `wanted` calls of kernel `name` merged. Pass them reversed to merge at the first."""
    twin = kernels.signature(f"{name}_many")
    largest = _LARGEST_SHARE * target.merged_elements
    groups: list[_Group] = []
    waiting: dict[Hashable, _Group] = {}
    for index, op in enumerate(ops):
        if waiting and is_wall_between(ops[index - 1], op):
            waiting = {}
        waiting = {key: group for key, group in waiting.items() if group.can_wait_for(op)}
        if isinstance(op, Kernel) and op.name == name and op.arguments["count"] <= largest and wanted(op):
            key = (op.dtype, op.stage, *_shared_arguments(op, twin).items())
            if key not in waiting or not waiting[key].has_room_for(op):
                groups.append(_Group(twin, target.merged_elements))
                waiting[key] = groups[-1]
            waiting[key].add(op)
    replacements: dict[Op, Op | None] = {}
    for group in groups:
        if len(group.calls) > 1:
            replacements |= dict.fromkeys(group.calls) | {group.calls[-1]: group.merged()}
    return [new for op in ops if (new := replacements.get(op, op))]


class _Group:
    def __init__(self, twin: Signature, room: int) -> None:
        self.calls: list[Kernel] = []
        self._twin, self._room = twin, room
        self._capacity = twin.arguments["counts"].length
        self._reads: dict[Buffer, set[Tensor]] = defaultdict(set)
        self._writes: dict[Buffer, set[Tensor]] = defaultdict(set)

    def has_room_for(self, op: Kernel) -> bool:
        return len(self.calls) < self._capacity and op.arguments["count"] <= self._room

    def add(self, op: Kernel) -> None:
        self.calls.append(op)
        self._room -= op.arguments["count"]
        # The error words impose no order: whichever failure comes first, the step is lost.
        errors = op.arguments.get("errors")
        for uses, tensors in ((self._reads, op.reads), (self._writes, op.writes)):
            for x in tensors:
                if x is not errors:
                    uses[x.buffer.root()[0]].add(x)

    def can_wait_for(self, op: Op) -> bool:
        """Whether the calls give the same results after `op` as before it."""
        writes = op.writes
        return not (_overlap(self._writes, op.reads + writes) or _overlap(self._reads, writes))

    def merged(self) -> Kernel:
        calls, first = self.calls, self.calls[0]
        counts = [op.arguments["count"] for op in calls]
        *first_rows, rows = accumulate((-(-count // _PIECE) for count in counts), initial=0)
        columns = {"first_rows": first_rows, "counts": counts}
        for name in self._twin.arguments:
            if name.startswith("each_"):
                columns[name] = [op.arguments.get(name.removeprefix("each_"), 0) for op in calls]
        unused = [0] * (self._capacity - len(calls))
        arguments = {name: column + unused for name, column in columns.items()}
        extent = {"rows": rows, "cols": _PIECE, "tensors": len(calls)}
        shared = _shared_arguments(first, self._twin)
        return Kernel(
            self._twin, first.dtype, arguments | extent | shared, stage=first.stage, aside=first.aside
        )


def _shared_arguments(op: Kernel, twin: Signature) -> dict[str, Any]:
    """Those that the twin takes once for all its tensors."""
    return {
        name: value
        for name, value in op.arguments.items()
        if name != "count" and f"each_{name}" not in twin.arguments
    }


def _overlap(uses: dict[Buffer, set[Tensor]], tensors: list[Tensor]) -> bool:
    return any(overlap(x, other) for x in tensors for other in uses.get(x.buffer.root()[0], ()))
