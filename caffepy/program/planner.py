"""Gives each temporary buffer of a program an offset in one arena."""

from collections.abc import Iterator
from dataclasses import dataclass

from caffepy.program.collector import collector_paused
from caffepy.program.ops import Join, Kernel, Op, Product, Program, Sliced
from caffepy.program.packing import Block, live_bytes, pack
from caffepy.program.tensor import Buffer

ALIGNMENT = 256

_Spans = dict[Buffer, list[int]]  # the first and last op that use each buffer


@dataclass(frozen=True)
class Plan:
    blocks: list[Block]
    offsets: dict[Buffer, int]
    nbytes: int

    @property
    def lower_bound(self) -> int:
        return int(live_bytes(self.blocks).max())


@collector_paused()
def plan_memory(program: Program) -> Plan:
    blocks = find_blocks(program)
    nbytes = pack(blocks)
    return Plan(blocks, _offsets(blocks), nbytes)


@collector_paused()
def find_blocks(program: Program) -> list[Block]:
    """The stretches of memory that the program needs, with their lifetimes."""
    ops = program.ops
    spans = _spans(ops)
    for buffer in program.kept:
        if not (root := buffer.root()[0]).persistent:
            spans.setdefault(root, [0, 0])[1] = len(ops)
    if not program.recycles:
        return [_block(buffer, 0, len(ops)) for buffer in spans]
    side_blocks = [_side_block(ops, start, join, spans) for start, join in _side_regions(ops)]
    return _share_in_place(ops, spans) + side_blocks


def _spans(ops: list[Op]) -> _Spans:
    spans: _Spans = {}
    for index, op in enumerate(ops):
        for tensor in op.tensors:
            root = tensor.buffer.root()[0]
            if not root.persistent:
                spans.setdefault(root, [index, index])[1] = index
    return spans


def _share_in_place(ops: list[Op], spans: _Spans) -> list[Block]:
    blocks: list[Block] = []
    latest: dict[Buffer, Block] = {}  # each block under the buffer that holds it now
    for buffer, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        allowed = reusable(ops[first], buffer)
        donors = (x.buffer for x in ops[first].reads) if allowed else ()
        donor = next((each for each in donors if each.original is allowed), None)
        is_first_writer = donor and any(x.buffer is buffer for x in ops[first].writes)
        if donor in latest and is_first_writer and latest[donor].last == first:
            block = latest.pop(donor)
            block.buffers[buffer], block.last = 0, last
        else:
            blocks.append(block := _block(buffer, first, last))
        latest[buffer] = block
    return blocks


def reusable(writer: Op, buffer: Buffer) -> Buffer | None:
    """The input on which `writer` may write `buffer`, if no later op needs it."""
    overrides = writer.may_reuse if isinstance(writer, Kernel | Product | Sliced) else {}
    return overrides.get(buffer.original, buffer.may_reuse)


def _side_regions(ops: list[Op]) -> Iterator[tuple[int, int]]:
    start = None
    for index, op in enumerate(ops):
        if op.aside and start is None:
            start = index
        elif isinstance(op, Join) and start is not None:
            yield start, index
            start = None
    if start is not None:
        yield start, len(ops)


def _side_block(ops: list[Op], start: int, join: int, spans: _Spans) -> Block:
    """Ops set aside run in order, but at any time before their Join. So the buffers that only they use are
    packed among themselves, and the others that they use stay live throughout. Changes `spans` to suit."""
    region = ops[start:join]
    in_main = _spans([op for op in region if not op.aside])
    private: _Spans = {}
    for buffer in _spans([op for op in region if op.aside]):
        first, last = spans[buffer]
        if start <= first and last < join and buffer not in in_main:
            private[buffer] = spans.pop(buffer)
        else:
            spans[buffer] = [min(first, start), max(last, join)]
    blocks = _share_in_place(ops, private)
    return Block(pack(blocks), start, join, _offsets(blocks))


def _block(buffer: Buffer, first: int, last: int) -> Block:
    return Block(-(-buffer.nbytes // ALIGNMENT) * ALIGNMENT, first, last, {buffer: 0})


def _offsets(blocks: list[Block]) -> dict[Buffer, int]:
    return {buffer: block.offset + offset for block in blocks for buffer, offset in block.buffers.items()}
