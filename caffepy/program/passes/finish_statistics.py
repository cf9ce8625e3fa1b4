"""Has the kernel that sums a batch's moments also do the arithmetic on each channel that follows.

Where ranks exchange the moments, the arithmetic becomes one kernel after the exchange."""

from caffepy.program.fusing import Fuser, is_same_memory, without
from caffepy.program.job import Target
from caffepy.program.ops import Program

ORDER = 10


def apply(program: Program, target: Target) -> Program:
    fuser = Fuser(program, target)
    for index, op in fuser.kernels("mean_and_variance", "track_statistics", "affine_coefficients"):
        if op.name == "mean_and_variance":
            _fuse_with_sums(fuser, index)
        else:
            _fuse_with_statistics(fuser, index)
    return fuser.program()


def _fuse_with_sums(fuser: Fuser, index: int) -> None:
    arguments = fuser[index].arguments
    sums = fuser.writer(index, arguments["moments"], {"batch_moments": "moments"})
    if sums is not None and fuser.is_only_for(index, arguments["moments"]):
        fused = without(fuser[sums].arguments | arguments, "moments", "count")
        fuser.hoist(index, sums, "batch_moments", fused)


def _fuse_with_statistics(fuser: Fuser, index: int) -> None:
    arguments = fuser[index].arguments
    makers = {"batch_moments": "variance", "mean_and_variance": "variance"}
    source = fuser.writer(index, arguments["variance"], makers)
    if source is None:
        return
    first, added = fuser[source], without(arguments, "count", "mean", "variance")
    if is_same_memory(first.arguments["mean"], arguments["mean"]) and added.keys().isdisjoint(
        first.arguments
    ):
        fuser.hoist(index, source, first.name, first.arguments | added)
