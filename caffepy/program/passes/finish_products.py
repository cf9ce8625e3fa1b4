"""Has a product apply the activation and add the shortcut that follow it, as it stores its result."""

from dataclasses import replace
from typing import Any

from caffepy.program import dtypes
from caffepy.program.dataflow import Dataflow, in_place_of
from caffepy.program.fusing import is_same_memory
from caffepy.program.job import Target
from caffepy.program.ops import Conv, Direction, Gemm, Kernel, Op, Product, Program
from caffepy.program.tensor import Tensor

ORDER = 42

# What a product can do of affine_forward. With any other argument, that kernel is left alone.
_AFFINE_ARGUMENTS = {"rows", "cols", "x", "y", "residual", "activated", "leak", "slope", "addend"}


def apply(program: Program, target: Target) -> Program:
    followers = {index: op for index, op in enumerate(program.ops) if _is_follower(op)}
    if not (target.finishes_products and followers):
        return program
    flow, ops = Dataflow(program), dict(enumerate(program.ops))
    for index, kernel in followers.items():
        assert isinstance(kernel, Kernel)
        terms = [kernel.arguments[name] for name in ("x", "z", "residual") if name in kernel.arguments]
        for term in terms:
            others = [each for each in terms if each is not term]
            writers = flow.writers(term)
            is_passed_on = flow.is_private(term) and flow.readers(term) == [index] and len(writers) == 1
            if not (is_passed_on and isinstance(product := program.ops[writers[0]], Product)):
                continue
            fused = _fuse(product, kernel, term, others[0] if others else None)
            if fused and flow.can_move(index, writers[0], ignoring=writers):
                ops[writers[0]] = in_place_of(product, fused, target)
                del ops[index]
                break
    return replace(program, ops=list(ops.values()))


def _is_follower(op: Op) -> bool:
    if not isinstance(op, Kernel) or op.dtype != dtypes.FLOAT32:
        return False
    given = op.arguments
    if op.name == "combine":
        return "z" in given and given.get("a") == given.get("b") == 1 and not given.get("shift")
    return op.name == "affine_forward" and given.keys() <= _AFFINE_ARGUMENTS and bool(given.get("activated"))


def _fuse(product: Product, kernel: Kernel, term: Tensor, addend: Tensor | None) -> Product | None:
    """One product that does the work of both, given that the kernel reads its result as `term`."""
    given, output = kernel.arguments, product.output
    is_forward_conv = isinstance(product, Conv) and product.direction is Direction.FORWARD
    is_one_matrix = isinstance(product, Gemm) and product.batch == 1
    if not ((is_forward_conv or is_one_matrix) and is_same_memory(output, term)):
        return None
    channels = output.shape[1 if is_forward_conv else -1]
    is_read_twice = sum(x.buffer is term.buffer for x in kernel.reads) > 1
    if is_read_twice or (addend and product.addend) or ("slope" in given and given["cols"] != channels):
        return None

    def laid_out(x: Tensor | None) -> Tensor | None:
        return x and x.strided(output.shape, output.strides)

    result = given["y"]
    fields: dict[str, Any] = {
        "y" if is_forward_conv else "c": laid_out(result),
        "addend": laid_out(addend) or product.addend,
        "leak": given.get("leak", 0) if given.get("activated") else None,
        "slope": given.get("slope"),
        "shortcut": laid_out(given.get("addend")),
    }
    fused = replace(product, **fields)
    # It reads these until it ends, and an element of the addend only before it writes that element.
    still_read = {x.buffer.root()[0] for x in (*fused.factors, fused.shortcut) if x}
    if result.buffer.root()[0] in still_read:
        return None
    donor = fused.addend.buffer if fused.addend and fused.addend.is_whole and result.is_whole else None
    fused.may_reuse = {result.buffer: None if donor in still_read else donor}
    return fused
