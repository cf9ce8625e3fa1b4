"""Has backward read one bit for each element of a ReLU's output, where it would read the output for its sign.

The bits take memory, since the next layer keeps the output all the same. So a CPU does without them."""

from caffepy.program.dtypes import UINT8
from caffepy.program.fusing import Fuser, is_same_memory, reuse_without, without
from caffepy.program.job import Target
from caffepy.program.ops import Kernel, Program
from caffepy.program.tensor import Role, Tensor

ORDER = 35

_BYTES_PER_SIGN_BYTE = 16  # see kernels/signs.h
_SUMS = ("affine_backward_sums", "affine_backward_two_sums")
_INPUT_GRADIENTS = ("affine_backward", "affine_backward_and_sums", "affine_backward_pair")


def apply(program: Program, target: Target) -> Program:
    if not target.is_bandwidth_bound:
        return program
    fuser = Fuser(program, target)
    for index, op in fuser.kernels(*_SUMS, *_INPUT_GRADIENTS):
        output = op.arguments.get("output")
        if not output or (source := fuser.writer(index, output, {"affine_forward": "y"})) is None:
            continue
        forward = fuser[source]
        if not (_fills_bytes(forward) and _fills_bytes(op)):
            continue
        shape = (output.nbytes // _BYTES_PER_SIGN_BYTE,)
        new = Tensor.allocate(forward.layer, shape, UINT8, Role.ACTIVATION, persistent=False)
        signs = forward.arguments.get("y_signs", new)
        fuser.rewrite(source, forward.name, forward.arguments | {"y_signs": signs})
        fuser.rewrite(index, op.name, without(op.arguments, "output") | {"signs": signs})
        _drop_gated_gradient(fuser, index)
    return fuser.program()


def _fills_bytes(op: Kernel) -> bool:
    """Whether no byte of signs belongs to two rows."""
    return bool(op.arguments["cols"] * op.dtype.itemsize % _BYTES_PER_SIGN_BYTE == 0)


def _drop_gated_gradient(fuser: Fuser, index: int) -> None:
    """If a single kernel reads the dz that op `index` stores, that kernel can as well gate dy itself."""
    sums = fuser[index]
    dz, dy = sums.arguments.get("dz"), sums.arguments["dy"]
    if not dz or sums.arguments.get("leak"):  # With a leak, storing dz rounds it.
        return
    reader = next(iter(fuser.flow.readers(dz)), index)
    if not (fuser.is_only_for(reader, dz) and fuser.is_kernel(reader, *_INPUT_GRADIENTS)):
        return
    op = fuser[reader]
    reads_once = sum(x.buffer is dz.buffer for x in op.reads) == 1
    takes_dz_as_it_is = is_same_memory(op.arguments["dy"], dz) and not op.arguments.get("activated")
    dy_lasts = all(writer < index for writer in fuser.flow.writers(dy))
    if reads_once and takes_dz_as_it_is and dy_lasts and _fills_bytes(op):
        gate = {"dy": dy, "signs": sums.arguments["signs"], "activated": True}
        fuser.rewrite(index, sums.name, without(sums.arguments, "dz"))
        fuser.rewrite(reader, op.name, op.arguments | gate, may_reuse=reuse_without(op, dz))
