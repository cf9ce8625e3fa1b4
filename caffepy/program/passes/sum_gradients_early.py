"""Sums a gradient over the batch in the affine kernel that writes it, so that it is not read again for that.

The sums are those of a product's bias, or of a BatchNorm or Scale with no activation."""

from typing import Any

from caffepy.program.fusing import Fuser, as_next, extent, operands
from caffepy.program.job import Target
from caffepy.program.ops import Kernel, Program
from caffepy.program.tensor import Tensor

ORDER = 25

_RESULTS = {"affine_backward": "dx", "affine_backward_sums": "dz"}
_FUSED = {"affine_backward": "affine_backward_and_sums", "affine_backward_sums": "affine_backward_two_sums"}
_NARROWEST_VECTOR = 4  # elements


def apply(program: Program, target: Target) -> Program:
    fuser = Fuser(program, target)
    for index, op in fuser.kernels("sum_columns", "affine_backward_sums"):
        gradient, sums = _gradient_and_sums(op)
        source = fuser.writer(index, gradient, _RESULTS) if gradient else None
        if source is not None and _can_take_extent(first := fuser[source], op):
            fuser.hoist(index, source, _FUSED[first.name], first.arguments | extent(op) | sums)
    return fuser.program()


def _gradient_and_sums(op: Kernel) -> tuple[Tensor | None, dict[str, Any]]:
    """What the op sums, if it is one of those that can be fused, and its arguments once it is."""
    arguments = op.arguments
    if op.name == "sum_columns" and "z" not in arguments and arguments["scale"] == 1:
        return arguments["x"], {"next_dbeta": arguments["y"]}
    if op.name == "affine_backward_sums" and not arguments.get("activated"):
        return arguments["dy"], as_next(op, "dy")
    return None, {}


def _can_take_extent(first: Kernel, second: Kernel) -> bool:
    """A plain ReLU has no value for each channel, and so works with rows of any width."""
    is_plain_relu = operands(first) <= {"x", "output", "dy", "addend", "dx"}
    fills_vectors = second.arguments["cols"] % _NARROWEST_VECTOR == 0
    return extent(first) == extent(second) or (is_plain_relu and fills_vectors)
