"""Compiles a kernel again for one large call, with what is known of that call's arguments.

Told which operands are absent and which aligned, the compiler drops the branches on both. What is
left is straight-line code whose 16-byte loads are all in flight together.
"""

from collections.abc import Iterator

import numpy as np

from caffepy.kernels import Field
from caffepy.program.ops import Kernel

# Below this many elements, a launch takes longer than its work.
WORTH_COMPILING = 1 << 19


def known_facts(op: Kernel, struct: np.ndarray) -> str:
    """C++ statements that restate facts about `kernel`, a copy of `struct`. Empty if not worth it."""
    arguments = op.arguments
    elements = arguments["count"] if op.signature.skeleton == "Map" else arguments["rows"] * arguments["cols"]
    # An array would move the copy out of registers.
    if elements < WORTH_COMPILING or any(field.length for field in op.signature.arguments.values()):
        return ""
    return "".join(_facts("kernel", op.signature.fields, struct[0], 16 // op.dtype.itemsize))


def _facts(owner: str, fields: tuple[Field, ...], values: np.void, lanes: int) -> Iterator[str]:
    """Only a few kinds of fact, so that many calls share one binary."""
    for field in fields:
        name, value = f"{owner}.{field.name}", values[field.name]
        if field.members:
            yield from _facts(name, field.members, value, lanes)
        elif field.access:
            pointer = name if name == "kernel.workspace" else f"{name}.data"
            if not value:
                yield f"  {pointer} = nullptr;\n"
            else:
                yield f"  assume_given<{1 if value % 16 else 16}>({pointer});\n"
        elif field.type == "i64" and name not in ("kernel.rows", "kernel.site"):
            yield (
                f"  assume_multiple<{1 if value % lanes else lanes}>({name});\n"
                if value
                else f"  {name} = 0;\n"
            )
