"""Takes a BatchNorm's moments in the affine kernel that writes its input, so that it is not read again."""

from caffepy.program.fusing import Fuser, as_next, extent
from caffepy.program.job import Target
from caffepy.program.ops import Program

ORDER = 40


def apply(program: Program, target: Target) -> Program:
    fuser = Fuser(program, target)
    for index, op in fuser.kernels("batch_moments"):
        source = fuser.writer(index, op.arguments["x"], {"affine_forward": "y"})
        if source is None:
            continue
        first, y = fuser[source], op.arguments["x"]
        # The fused kernel cannot work in place, which costs nothing if its input is read later anyway.
        input_lasts = fuser.flow.readers(first.arguments["x"])[-1] > source
        is_apart = all(x.buffer is not y.buffer for x in first.reads)
        if input_lasts and is_apart and extent(first) == extent(op):
            name, fused = "affine_forward_and_moments", first.arguments | as_next(op, "x")
            fuser.hoist(index, source, name, fused, may_reuse={y.buffer: None}, repeated_as=first)
    return fuser.program()
