"""Updates many small parameters in one launch."""

from dataclasses import replace

from caffepy.program.job import Target
from caffepy.program.merging import merge_calls
from caffepy.program.ops import Program

ORDER = 60


def apply(program: Program, target: Target) -> Program:
    return replace(program, ops=merge_calls(program.ops, "update", target))
