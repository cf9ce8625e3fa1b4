"""Finding the layer in which a NaN or an infinity first appears."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from caffepy.program import Buffer, Role, Tensor, dtypes
from caffepy.program.ops import Op, Stage
from caffepy.program.planner import Plan
from caffepy.runtime import Executable
from caffepy.runtime.memory import Memory


class Finding(NamedTuple):
    position: int  # in the pass, so that the ranks' findings can be ordered
    place: str


def non_finite_values(executable: Executable, memory: Memory) -> list[Finding]:
    """Runs a whole program but for its updates. Only what passes between layers is examined, since
    a layer may well use infinities of its own."""
    return [
        Finding(position, place)
        for position, tensor, place in _handovers(executable)
        if not _is_finite(memory, tensor, executable.plan)
    ]


def _handovers(executable: Executable) -> Iterator[tuple[int, Tensor, str]]:
    """Runs the layers in turn, and yields each tensor that one takes from elsewhere, while it is live."""
    writers: dict[Buffer, Op] = {}
    start = 0
    turns = groupby(executable.program.ops, lambda op: (op.node, op.stage))
    for position, ((node, stage), group) in enumerate(turns):
        ops = list(group)
        for op, tensor in ((each, x) for each in ops for x in each.reads):
            root = tensor.buffer.root()[0]
            writer = writers.get(tensor.buffer) or (None if root.persistent else writers.get(root))
            if writer and (writer.node != node or stage == Stage.UPDATE):
                yield position, tensor, _product_of(writer)
            elif not writer and root.role == Role.PARAMETER:
                yield position, tensor, f"the weights of layer '{op.layer}'"
            elif not writer and root.role == Role.DATA:
                yield position, tensor, f"the data that enters layer '{op.layer}'"
        if stage != Stage.UPDATE:
            executable.run(start, start + len(ops))
            for op, tensor in ((each, x) for each in ops for x in each.writes):
                root = tensor.buffer.root()[0]
                if root.persistent and root.role in (Role.GRADIENT, Role.ACTIVATION):
                    yield position, tensor, _product_of(op)
                else:
                    writers[tensor.buffer] = writers[root] = op
        start += len(ops)


def _product_of(op: Op) -> str:
    return f"the {'output' if op.stage == Stage.FORWARD else 'backward pass'} of layer '{op.layer}'"


def _is_finite(memory: Memory, tensor: Tensor, plan: Plan | None = None) -> bool:
    if tensor.dtype not in dtypes.FLOATS or not tensor.size or not tensor.is_packed:
        return True
    values = memory.view(tensor, plan)
    # Two reductions, where np.isfinite would make an array as long as a million-class layer.
    with np.errstate(all="ignore"):
        return bool(np.isfinite(values.min()) and np.isfinite(values.max()))
