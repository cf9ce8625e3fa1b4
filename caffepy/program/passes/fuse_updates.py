"""Lets an update do the last step towards its gradient, which then is never written to memory."""

from dataclasses import replace

from caffepy import kernels
from caffepy.program.dataflow import Dataflow
from caffepy.program.job import Target
from caffepy.program.ops import Kernel, Op, Program

ORDER = 50

# The kernels that an update can take in, each with the argument that is the gradient.
_MAKERS = {"widen": "y", "load_classes_backward": "gradient"}


def apply(program: Program, target: Target) -> Program:
    makers = [(at, op) for at, op in enumerate(program.ops) if isinstance(op, Kernel) and op.name in _MAKERS]
    if not makers:
        return program
    flow = Dataflow(program)
    ops: list[Op | None] = list(program.ops)
    for index, maker in makers:
        at = _update_of(maker, index, program, flow)
        if at is not None and isinstance(update := program.ops[at], Kernel):
            fuse = _widening if maker.name == "widen" else _through_loading
            if fused := fuse(maker, update):
                ops[index], ops[at] = None, fused
    return replace(program, ops=[op for op in ops if op])


def _update_of(maker: Kernel, index: int, program: Program, flow: Dataflow) -> int | None:
    """The position of the update that alone reads what `maker` made, if `maker` can wait for it."""
    made = maker.arguments[_MAKERS[maker.name]]
    if not flow.is_private(made):  # asked first, as a stored gradient's buffer has readers in every layer
        return None
    readers = flow.readers(made)
    if len(readers) != 1 or flow.writers(made) != [index]:
        return None
    update = program.ops[at := readers[0]]
    if not isinstance(update, Kernel) or update.name not in ("update", "update_rows"):
        return None
    gradient = update.arguments["gradient"]
    starts_alike = gradient.buffer is made.buffer and gradient.offset == made.offset
    return at if starts_alike and (at == index + 1 or flow.can_move(index, at - 1)) else None


def _widening(widen: Kernel, update: Kernel) -> Kernel:
    narrow = widen.arguments["x"].view(-1).narrow(0, 0, update.arguments["gradient"].size)
    return replace(update, dtype=widen.dtype, arguments=update.arguments | {"gradient": narrow})


def _through_loading(backward: Kernel, update: Kernel) -> Kernel | None:
    if any(backward.arguments.get(name) != update.arguments.get(name) for name in ("w", "indices")):
        return None  # the update takes a whole gradient, of which this is only a part
    signature = kernels.signature("update_classes")
    given = update.arguments | backward.arguments
    arguments = {name: value for name, value in given.items() if name in signature.arguments}
    return replace(update, signature=signature, dtype=backward.dtype, arguments=arguments)
