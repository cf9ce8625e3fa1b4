"""Gives each temporary buffer of a program an offset in one arena."""

from dataclasses import dataclass

from caffepy.program.ops import Program
from caffepy.program.tensor import Buffer

ALIGNMENT = 256


@dataclass(frozen=True)
class Plan:
    offsets: dict[Buffer, int]
    nbytes: int


@dataclass(eq=False)
class _Block:
    buffers: list[Buffer]
    nbytes: int
    first: int
    last: int


def plan_memory(program: Program, *, reuse: bool = True) -> Plan:
    blocks = _blocks(program, reuse)
    offsets: dict[Buffer, int] = {}
    placed: list[tuple[int, _Block]] = []
    for block in sorted(blocks, key=lambda block: -block.nbytes):
        offset = 0
        live = [
            (at, other.nbytes)
            for at, other in placed
            if other.first <= block.last and block.first <= other.last
        ]
        for at, nbytes in sorted(live):
            if at - offset >= block.nbytes:
                break
            offset = max(offset, at + nbytes)
        placed.append((offset, block))
        offsets |= dict.fromkeys(block.buffers, offset)
    return Plan(offsets, max((at + block.nbytes for at, block in placed), default=0))


def _blocks(program: Program, reuse: bool) -> list[_Block]:
    end = len(program.ops)
    spans: dict[Buffer, list[int]] = {}
    for index, op in enumerate(program.ops):
        for tensor in op.tensors:
            root = tensor.buffer.root()[0]
            if not root.persistent:
                spans.setdefault(root, [index, index])[1] = index
    for buffer in program.kept:
        if not (root := buffer.root()[0]).persistent:
            spans.setdefault(root, [0, end])[1] = end
    blocks: dict[Buffer, _Block] = {}
    for buffer, (first, last) in spans.items():
        donor = blocks.get(buffer.may_reuse) if reuse and buffer.may_reuse else None
        if donor and donor.last == first and donor.buffers[-1] is buffer.may_reuse:
            donor.buffers.append(buffer)
            donor.last = last
            blocks[buffer] = donor
        else:
            nbytes = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
            blocks[buffer] = _Block([buffer], nbytes, *((first, last) if reuse else (0, end)))
    return list(dict.fromkeys(blocks.values()))
