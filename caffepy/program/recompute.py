"""Trades time for memory: forward results are dropped, and computed again when backward needs them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from caffepy.program.ops import Conv, Gemm, Kernel, Op, Program, Stage
from caffepy.program.packing import live_bytes, pack
from caffepy.program.planner import find_blocks
from caffepy.program.tensor import Buffer, Role, Tensor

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
        self._writers = _repeatable_writers(program)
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
        dropped, ops, added = self._dropped(count, cap), [], []
        again: dict[Buffer, Buffer] = {}
        for op in self._program.ops:
            if op.stage is not Stage.FORWARD and any(x.buffer in dropped for x in op.reads):
                repeated = [_repeat(writer, again, op) for writer in self._missing(op, dropped, again)]
                added += repeated
                ops += [*repeated, _substitute(op, again)]
            else:
                ops.append(op)
        return replace(self._program, ops=ops), sum(map(op_cost, added))

    def _missing(self, reader: Op, dropped: set[Buffer], again: dict[Buffer, Buffer]) -> list[Op]:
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
                stack += [
                    (op, True),
                    *((writer, False) for each in lost for writer in self._writers[each][::-1]),
                ]
        return list(ordered)[:-1]


def _repeatable_writers(program: Program) -> dict[Buffer, list[Op]]:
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
            isinstance(op, Kernel | Gemm | Conv)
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
        if isinstance(value, dict):
            return {name: moved(each) for name, each in value.items()}
        return [moved(each) for each in value] if isinstance(value, list) else value

    return replace(op, **{name: moved(value) for name, value in vars(op).items()})  # type: ignore[arg-type]
