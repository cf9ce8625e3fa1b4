"""Where two normalised branches are added, one kernel gives the gradients of both from one read of dy."""

from caffepy.program.fusing import Fuser, as_next, extent, is_same_memory
from caffepy.program.job import Target
from caffepy.program.ops import Program
from caffepy.program.tensor import Buffer

ORDER = 30


def apply(program: Program, target: Target) -> Program:
    fuser = Fuser(program, target)
    unpaired: dict[Buffer, int] = {}  # by the gradient that each reads
    for index, op in fuser.kernels("affine_backward"):
        dy = op.arguments["dy"]
        if op.arguments.get("activated") or "addend" in op.arguments:
            continue
        if dy.buffer not in unpaired:
            unpaired[dy.buffer] = index
            continue
        first = fuser[earlier := unpaired.pop(dy.buffer)]
        if is_same_memory(first.arguments["dy"], dy) and extent(first) == extent(op):
            fuser.hoist(index, earlier, "affine_backward_pair", first.arguments | as_next(op, "dy"))
    return fuser.program()
