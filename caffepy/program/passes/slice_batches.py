"""Runs a convolution and the affine kernels around it on one slice of the batch after another.

What one hands to the next is then still in the core's cache, and is not stored unless a later op needs it.
Sums change their order, so float64 is left alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isqrt

from caffepy.program.dataflow import Dataflow, is_wall_between, overlap
from caffepy.program.dtypes import Precision
from caffepy.program.job import Target
from caffepy.program.ops import Conv, Kernel, Op, Program, Stage
from caffepy.program.planner import reusable
from caffepy.program.slicing import Slicer, batched, most_slices, summed
from caffepy.program.tensor import Buffer, Tensor

ORDER = 90

_FEWEST_SLICES = 8  # of the usual size; a smaller tensor stays in the shared cache anyway
_LARGEST_SLICE = 8  # times the usual size, for large images or weights
_TIMES_THE_WEIGHTS = 2  # the least size of a slice, since each packs the weights anew and sums their gradient
_TRANSFORM_COST = 4  # of Winograd's transform of the weights, over packing them


@dataclass
class _Run:
    """Neighbouring ops, by their positions. Those that need a complete sum wait until the others are done."""

    sliced: dict[int, Op] = field(default_factory=dict)
    waiting: dict[int, Op] = field(default_factory=dict)

    def must_follow(self, op: Op) -> bool:
        """Whether the op depends on a sum, or cannot go before those that wait."""
        late_reads = [x for each in self.waiting.values() for x in each.reads]
        late_writes = [x for each in self.waiting.values() for x in each.writes]
        late_writes += [x for each in self.sliced.values() for x in summed(each)]
        return _meet(op.reads + op.writes, late_writes) or _meet(op.writes, late_reads)

    def can_take(self, op: Op, target: Target) -> bool:
        steps, in_slices = list(self.sliced.values()), batched(op).values()
        if not in_slices or self.must_follow(op):
            return False
        needed_whole = [x for x in op.reads if x not in in_slices]  # such as weights that the net computes
        if _meet(needed_whole, [x for step in steps for x in step.writes]):
            return False
        has_conv = any(isinstance(each, Conv) for each in (*steps, op))
        return not has_conv or _slice_count([*steps, op], target) > 0

    def can_put_off(self, op: Op) -> bool:
        return not batched(op) and (op.stage is Stage.UPDATE or self.must_follow(op))


def apply(program: Program, target: Target) -> Program:
    has_backward = any(op.stage is Stage.BACKWARD for op in program.ops)
    if not (target.slice_bytes and has_backward and program.recycles) or target.precision is Precision.FP64:
        return program
    if not any(isinstance(op, Conv) and _is_large([op], target) for op in program.ops):
        return program
    flow, ops = Dataflow(program), []
    for run in _runs(program.ops, target):
        steps = list(run.sliced.values())
        if {type(op) for op in steps} == {Conv, Kernel}:
            unstored = _unstored(run, flow)
            slicer = Slicer(_slice_count(steps, target), unstored, target)
            ops += [*slicer.join(steps, _reuse(run, unstored, flow)), *run.waiting.values()]
        else:
            ops += [op for _, op in sorted((run.sliced | run.waiting).items())]
    return replace(program, ops=ops)


def _runs(ops: Sequence[Op], target: Target) -> Iterator[_Run]:
    run = _Run()
    for index, op in enumerate(ops):
        is_open = bool(run.sliced) and not is_wall_between(ops[index - 1], op)
        if is_open and run.can_take(op, target):
            run.sliced[index] = op
        elif is_open and run.can_put_off(op):
            run.waiting[index] = op
        else:
            yield run
            run = _Run(sliced={index: op}) if _Run().can_take(op, target) else _Run(waiting={index: op})
    yield run


def _largest(ops: list[Op]) -> int:
    return max((x.nbytes for op in ops for x in batched(op).values()), default=0)


def _is_large(ops: list[Op], target: Target) -> bool:
    return _largest(ops) >= _FEWEST_SLICES * target.slice_bytes


def _slice_count(ops: list[Op], target: Target) -> int:
    """The fewest slices that are of the usual size or less, or else the most; 0 if slicing would not pay."""
    if not _is_large(ops, target):
        return 0
    largest = _largest(ops)
    filters = {op.w for op in ops if isinstance(op, Conv)}
    weights = sum(w.nbytes * (1 if w.shape[2:] == (1, 1) else _TRANSFORM_COST) for w in filters)
    least, most = _TIMES_THE_WEIGHTS * weights, _LARGEST_SLICE * target.slice_bytes
    counts = [
        n for n in _divisors(most_slices(ops))[1:] if least <= largest / n <= most and target.shares_evenly(n)
    ]
    return next((n for n in counts if largest / n <= target.slice_bytes), max(counts, default=0))


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _unstored(run: _Run, flow: Dataflow) -> set[Buffer]:
    return {
        x.buffer
        for op in run.sliced.values()
        for x in batched(op).values()
        if flow.is_private(x) and {*flow.readers(x), *flow.writers(x)} <= run.sliced.keys()
    }


def _reuse(run: _Run, unstored: set[Buffer], flow: Dataflow) -> dict[Buffer, Buffer | None]:
    """An output can lie on an input that an earlier step was the last to read, or where its own step allows.

    That also saves fetching the output's memory into the cache."""
    written = {x.buffer for op in run.sliced.values() for x in op.writes}
    free: list[Buffer] = []
    reuse: dict[Buffer, Buffer | None] = {}
    for index, op in run.sliced.items():
        inputs = [x for x in batched(op).values() if x.buffer not in written and flow.is_private(x)]
        ending = list(dict.fromkeys(x.buffer.original for x in inputs if flow.readers(x)[-1] == index))
        for output in (x.buffer for x in op.writes if x.buffer not in unstored and x not in summed(op)):
            own = reusable(op, output)
            offered = free + [each for each in ending if each is own]
            donors = [each for each in offered if each.nbytes == output.nbytes and each not in reuse.values()]
            reuse[output.original] = donors[-1] if donors else None
        free += ending
    return reuse


def _meet(tensors: list[Tensor], others: list[Tensor]) -> bool:
    return any(x.buffer.root()[0] is y.buffer.root()[0] and overlap(x, y) for x in tensors for y in others)
