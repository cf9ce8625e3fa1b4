"""When a net may leave its compiled program because a layer has changed shape."""

from itertools import takewhile

from caffepy import log
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.program import Program
from caffepy.program.ops import Collective


def allow_going_live(change: ShapesChanged, *programs: Program) -> None:
    """`programs` have run in this iteration, the last as far as the layer, and will now be run again.

    A rank decides this by itself, so it cannot repeat an exchange that the others have already made."""
    *finished, last = programs
    done = [op for program in finished for op in program.ops]
    done += takewhile(lambda op: op.layer != change.layer.name, last.ops)
    if exchange := next((op for op in done if isinstance(op, Collective)), None):
        raise change.layer.error(
            f"its tops changed shape after the ranks had exchanged values in layer '{exchange.layer}'; "
            "keep its shapes fixed, or run on one rank"
        )
    log.info(
        f"Layer '{change.layer.name}' changes shape, so its net now runs layer by layer, sharing no memory."
    )
