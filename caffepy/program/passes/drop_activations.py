"""Keeps an affine kernel's input for backward but not its output, which is made again when it is needed.

The input is kept anyway, for the gradient of a BatchNorm or PReLU. Making the output again moves more
bytes, so a GPU does it only to meet a budget."""

from caffepy.program.job import Target
from caffepy.program.ops import Op, Program, Stage
from caffepy.program.repeating import repeat_writers, repeatable_writers
from caffepy.program.tensor import Buffer

ORDER = 80


def apply(program: Program, target: Target) -> Program:
    first_read: dict[Buffer, int] = {}  # after forward
    last_read: dict[Buffer, int] = {}
    for index, op in enumerate(program.ops):
        for x in op.reads if op.stage is not Stage.FORWARD else ():
            first_read.setdefault(x.buffer, index)
            last_read[x.buffer] = index
    if not (first_read and program.recycles):
        return program
    results = {x.buffer for op in program.ops if op.stage is Stage.FORWARD for x in op.writes}
    kept = sum(buffer.nbytes for buffer in results if buffer in first_read and not buffer.persistent)
    if kept <= target.kept_activations_bytes:
        return program
    dropped: dict[Buffer, list[Op]] = {}
    for output, writers in repeatable_writers(program).items():
        if output not in first_read or [op.name for op in writers] != ["affine_forward"]:
            continue
        # Those with a value for each channel are too small to count.
        large = [x.buffer for x in writers[0].reads if x.nbytes >= output.nbytes]
        are_kept = all(
            each not in dropped and last_read.get(each, -1) >= first_read[output] for each in large
        )
        if are_kept and kept > target.kept_activations_bytes:
            dropped[output] = writers
            kept -= output.nbytes
    return repeat_writers(program, dropped)[0]
