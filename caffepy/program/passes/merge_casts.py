"""Makes the bfloat16 copies of many weights in one launch, and likewise stores their gradients as float32.

The copies are made anew in every pass, so they cannot go stale, whoever writes the weights."""

from dataclasses import replace

from caffepy.program.job import Target
from caffepy.program.merging import merge_calls
from caffepy.program.ops import Kernel, Program
from caffepy.program.tensor import Role

ORDER = 70


def apply(program: Program, target: Target) -> Program:
    ops = merge_calls(program.ops[::-1], "narrow", target, _reads_weights)[::-1]
    return replace(program, ops=merge_calls(ops, "widen", target, _stores_gradient))


def _reads_weights(op: Kernel) -> bool:
    return op.reads[0].buffer.root()[0].role is Role.PARAMETER


def _stores_gradient(op: Kernel) -> bool:
    return op.writes[0].buffer.root()[0].role is Role.GRADIENT
