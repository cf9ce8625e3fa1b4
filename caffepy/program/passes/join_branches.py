"""Where two normalised branches are added, as in a ResNet block with a projection, one kernel scales both."""

from caffepy.program.fusing import Fuser, extent, operands
from caffepy.program.job import Target
from caffepy.program.ops import Program

ORDER = 20


def apply(program: Program, target: Target) -> Program:
    fuser = Fuser(program, target)
    for index, op in fuser.kernels("affine_forward"):
        residual = op.arguments.get("residual")
        if not residual:
            continue
        source = fuser.writer(index, residual, {"affine_forward": "y"})
        if source is None or not fuser.is_only_for(index, residual):
            continue
        branch, given = fuser[source], fuser[source].arguments
        only_scales = operands(branch) <= {"x", "a", "b", "y"} and not given.get("activated")
        is_read_once = sum(x.buffer is residual.buffer for x in op.reads) == 1
        if only_scales and is_read_once and extent(branch) == extent(op):
            unscaled = {"residual": given["x"], "residual_a": given.get("a"), "residual_b": given.get("b")}
            fuser.sink(source, index, op.name, op.arguments | unscaled)
    return fuser.program()
