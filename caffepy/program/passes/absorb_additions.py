"""Has an affine kernel add a second tensor to its result, in place of a kernel that only adds the two.

In forward that is a shortcut added after an activation; in backward, the gradient from another reader."""

from caffepy.program.fusing import Fuser, reuse_without
from caffepy.program.job import Target
from caffepy.program.ops import Kernel, Program

ORDER = 15

_RESULTS = {"affine_forward": "y", "affine_backward": "dx"}


def apply(program: Program, target: Target) -> Program:
    fuser = Fuser(program, target)
    for index, op in fuser.kernels("combine"):
        if not _is_plain_sum(op):
            continue
        x, z, total = (op.arguments[name] for name in ("x", "z", "y"))
        for term, addend in ((x, z), (z, x)):
            source = fuser.writer(index, term, _RESULTS)
            if source is None or not fuser.is_only_for(index, term) or addend.buffer is term.buffer:
                continue
            first = fuser[source]
            if "addend" in first.arguments:
                continue
            fused = first.arguments | {"addend": addend, _RESULTS[first.name]: total}
            if fuser.hoist(index, source, first.name, fused, may_reuse=reuse_without(op, term)):
                break
    return fuser.program()


def _is_plain_sum(op: Kernel) -> bool:
    arguments = op.arguments
    return "z" in arguments and arguments.get("a") == arguments.get("b") == 1 and not arguments.get("shift")
