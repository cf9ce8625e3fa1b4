"""Trades time for memory: finds the forward results that are cheapest to drop and compute again."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from caffepy.program.ops import Conv, Gemm, Op, Program, Sliced
from caffepy.program.packing import live_bytes, pack
from caffepy.program.planner import find_blocks
from caffepy.program.repeating import repeat_writers, repeatable_writers
from caffepy.program.tensor import Buffer

_FLOPS_PER_BYTE = 10  # about the balance of both CPUs and GPUs
_SMALL_SHARE = 1 / 256  # of the largest candidate: statistics and the like, which are not worth dropping
_SEGMENT_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


@dataclass(frozen=True)
class Recomputation:
    program: Program
    nbytes: int  # of its arena
    cost: float  # of the added ops, as a share of the original program's


def recompute_to_fit(program: Program, limit: int) -> Recomputation:
    """The cheapest variant found whose arena fits in `limit` bytes or, failing that, the smallest."""
    original = Recomputation(program, pack(find_blocks(program)), 0)
    if original.nbytes <= limit:
        return original
    search = _Search(program)
    fitting = [found for cap in search.caps() if (found := search.cheapest(cap, limit))]
    if fitting:
        return min(fitting, key=lambda found: found.cost)
    return min([original, *map(search.smallest, search.caps())], key=lambda found: found.nbytes)


def op_cost(op: Op) -> float:
    """A rough time, in units of one byte moved."""
    if isinstance(op, Sliced):
        return op.slices * sum(map(op_cost, op.steps))
    flops = 0
    if isinstance(op, Gemm):
        flops = 2 * op.c.size * op.a.shape[-1]
    elif isinstance(op, Conv):
        flops = 2 * op.y.size * prod(op.w.shape[1:])
    return flops / _FLOPS_PER_BYTE + sum(x.nbytes for x in op.reads + op.writes)


class _Search:
    """Drops the `count` cheapest candidates, except where that would make a segment of more than `cap` bytes.

    A segment is a set of dropped buffers that depend on each other, and so come back together."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._total_cost = sum(map(op_cost, program.ops))
        self._writers = repeatable_writers(program)
        largest = max((buffer.nbytes for buffer in self._writers), default=0)
        self._candidates = [buffer for buffer in self._writers if buffer.nbytes > _SMALL_SHARE * largest]
        price = {
            buffer: sum(map(op_cost, self._writers[buffer])) / buffer.nbytes for buffer in self._candidates
        }
        self._cheapest_first = sorted(self._candidates, key=price.__getitem__)

    def caps(self) -> Iterator[float]:
        total = sum(buffer.nbytes for buffer in self._candidates)
        return (total / count for count in _SEGMENT_COUNTS)

    def cheapest(self, cap: float, limit: int) -> Recomputation | None:
        def might_fit(count: int) -> bool:
            return bool(live_bytes(find_blocks(self._rewrite(count, cap)[0])).max() <= limit)

        most = len(self._candidates)
        if not might_fit(most):
            return None
        least = bisect_left(range(most), True, key=might_fit)
        # Packing may need a little more than the live bytes, so go on in growing strides.
        counts = dict.fromkeys(min(most, least + 2**stride - 1) for stride in range(most.bit_length() + 1))
        return next((found for count in counts if (found := self._measure(count, cap)).nbytes <= limit), None)

    def smallest(self, cap: float) -> Recomputation:
        return self._measure(len(self._candidates), cap)

    def _measure(self, count: int, cap: float) -> Recomputation:
        program, cost = self._rewrite(count, cap)
        return Recomputation(program, pack(find_blocks(program)), cost / self._total_cost)

    def _dropped(self, count: int, cap: float) -> set[Buffer]:
        allowed = set(self._cheapest_first[:count])
        leader: dict[Buffer, Buffer] = {}  # a union-find forest of the segments
        size: dict[Buffer, int] = {}

        def find(buffer: Buffer) -> Buffer:
            while leader[buffer] is not buffer:
                leader[buffer] = leader[leader[buffer]]
                buffer = leader[buffer]
            return buffer

        for buffer in filter(allowed.__contains__, self._candidates):
            joined = {find(x.buffer) for op in self._writers[buffer] for x in op.reads if x.buffer in leader}
            size[buffer] = buffer.nbytes + sum(size[each] for each in joined)
            if size[buffer] <= cap or not joined:
                leader |= dict.fromkeys([buffer, *joined], buffer)
        return set(leader)

    def _rewrite(self, count: int, cap: float) -> tuple[Program, float]:
        dropped = {buffer: self._writers[buffer] for buffer in self._dropped(count, cap)}
        program, added = repeat_writers(self._program, dropped)
        return program, sum(map(op_cost, added))
