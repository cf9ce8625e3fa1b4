"""Makes a dropped activation again in the kernel that sums its gradient, which reads its input anyway.

The product after the activation then gives its weights' gradient after its input's, and not before."""

from dataclasses import replace

from caffepy.program.dataflow import Dataflow
from caffepy.program.fusing import extent, operands
from caffepy.program.job import Target
from caffepy.program.ops import Kernel, Op, Product, Program

ORDER = 85

_SUMS = ("affine_backward_sums", "affine_backward_two_sums")


def apply(program: Program, target: Target) -> Program:
    remakes = {index: op for index, op in enumerate(program.ops) if isinstance(op, Kernel) and _remakes(op)}
    if not remakes:
        return program
    flow, ops = Dataflow(program), program.ops
    changes: dict[int, list[Op]] = {}
    for index, remake in remakes.items():
        # The usual order: the remake, the weights' gradient, the input's gradient, the update, the sums.
        gradient_at = index + 2
        gradient = ops[gradient_at] if gradient_at < len(ops) else None
        if not isinstance(gradient, Product) or index < max(changes, default=0):
            continue
        sums_at = next(iter(flow.readers(gradient.output)), index)
        sums = ops[sums_at]
        if not (isinstance(sums, Kernel) and _sums_gradient_of(sums, remake)):
            continue
        if flow.can_move(gradient_at, index) and flow.can_move(sums_at, index, ignoring=[gradient_at]):
            fused = replace(sums, arguments=sums.arguments | {"y": remake.arguments["y"]})
            changes |= {index: [gradient, fused], gradient_at: [], sums_at: []}
    return replace(program, ops=[new for at, op in enumerate(ops) for new in changes.get(at, [op])])


def _remakes(op: Kernel) -> bool:
    if op.name != "affine_forward" or not op.arguments["y"].buffer.recomputes:
        return False
    return bool(op.arguments.get("activated")) and operands(op) <= {"x", "a", "b", "slope", "y"}


def _sums_gradient_of(sums: Kernel, remake: Kernel) -> bool:
    """Whether `sums` has every argument of `remake` but its output, and no other that changes the value."""
    names = (*extent(remake), "x", "residual", "a", "b", "activated", "slope", "leak")
    return sums.name in _SUMS and all(
        sums.arguments.get(name) == remake.arguments.get(name) for name in names
    )
