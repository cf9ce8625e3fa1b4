"""Which ops of a program read and write each buffer, and so what a pass over ops may change."""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from caffepy.program.dtypes import UINT8
from caffepy.program.job import Target
from caffepy.program.ops import Host, Join, Op, Program, Stage
from caffepy.program.tensor import Buffer, Role, Tensor

_SomeOp = TypeVar("_SomeOp", bound=Op)
_FEW_USES = 16


class _Uses:
    """The ops that read, or that write, one buffer, in order, and the tensors through which they do."""

    def __init__(self) -> None:
        self.ops: list[int] = []
        self.tensors: list[Tensor] = []

    def add(self, index: int, x: Tensor) -> None:
        self.ops.append(index)
        self.tensors.append(x)

    def touching(self, x: Tensor, first: int = 0, last: int = sys.maxsize) -> list[int]:
        """Those from op `first` to op `last` that use any of the memory of `x`."""
        reach = range(bisect_left(self.ops, first), bisect_right(self.ops, last))
        if len(reach) <= _FEW_USES:
            found = [use for use in reach if overlap(x, self.tensors[use])]
        else:  # as in the buffer of all gradients, which every layer uses
            (start, end), (starts, ends) = _byte_range(x), self._byte_ranges[:, reach.start : reach.stop]
            found = (reach.start + np.flatnonzero((starts < end) & (start < ends))).tolist()
        return list(dict.fromkeys(self.ops[use] for use in found))

    @cached_property
    def _byte_ranges(self) -> np.ndarray:
        return np.array(list(map(_byte_range, self.tensors))).T


class Dataflow:
    """Ops are named by their positions in the program. Buffers that lie inside another count as that one."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._reads: dict[Buffer, _Uses] = defaultdict(_Uses)
        self._writes: dict[Buffer, _Uses] = defaultdict(_Uses)
        self._kept = {buffer.root()[0] for buffer in program.kept}
        self._walls: list[int] = []  # no op may move across the start of one of these
        for index, op in enumerate(program.ops):
            for x in op.reads:
                self._reads[x.buffer.root()[0]].add(index, x)
            for x in op.writes:
                self._writes[x.buffer.root()[0]].add(index, x)
            if index and is_wall_between(program.ops[index - 1], op):
                self._walls.append(index)

    def readers(self, x: Tensor) -> list[int]:
        """The ops that read any of the memory of `x`, in order."""
        return self._reads[x.buffer.root()[0]].touching(x)

    def writers(self, x: Tensor) -> list[int]:
        return self._writes[x.buffer.root()[0]].touching(x)

    def is_private(self, x: Tensor) -> bool:
        """Whether only the program's ops see `x`, so that it need not exist once none of them reads it."""
        root = x.buffer.root()[0]
        return not root.persistent and root not in self._kept

    def can_move(self, index: int, to: int, ignoring: Collection[int] = ()) -> bool:
        """Whether op `index` gives the same results if it jumps over every op up to and including `to`."""
        first, last = min(index, to), max(index, to)
        if bisect_right(self._walls, first) != bisect_right(self._walls, last):
            return False
        op = self._program.ops[index]
        rivals = [(self._writes, x) for x in op.reads + op.writes] + [(self._reads, x) for x in op.writes]
        return all(
            other == index or other in ignoring
            for uses, x in rivals
            for other in uses[x.buffer.root()[0]].touching(x, first, last)
        )


def in_place_of(old: Op, new: _SomeOp, target: Target) -> _SomeOp:
    """`new`, belonging to the layer and stage of `old`, with the workspace that it needs."""
    new = replace(new, layer=old.layer, node=old.node, stage=old.stage, aside=old.aside, workspace=None)
    if nbytes := target.workspace(new):
        new.workspace = Tensor.allocate(old.layer, (nbytes,), UINT8, Role.WORKSPACE, persistent=False)
    return new


def is_wall_between(before: Op, after: Op) -> bool:
    """Python may read any parameter, a run may stop where forward ends, and ops set aside keep together."""
    forward_ends = (before.stage is Stage.FORWARD) != (after.stage is Stage.FORWARD)
    waits = isinstance(before, Host | Join) or isinstance(after, Host | Join)
    return forward_ends or waits or before.aside != after.aside


def overlap(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors in one root buffer may have a byte in common."""
    if x.buffer is y.buffer and x.nbytes == y.nbytes == x.buffer.nbytes > 0:
        return True
    (start, end), (other_start, other_end) = _byte_range(x), _byte_range(y)
    return other_start < end and start < other_end


def _byte_range(x: Tensor) -> tuple[int, int]:
    """From the first byte of `x` to just past its last, within its root buffer."""
    base, span, width = x.buffer.root()[1], x.span, x.dtype.itemsize
    return base + span.start * width, base + span.stop * width
