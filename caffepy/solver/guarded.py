"""A forward pass that may fail on one rank alone."""

from caffepy.comm.guard import Guard
from caffepy.net import Net
from caffepy.program import Program
from caffepy.program.ops import Collective, ReduceBucket


def exchanges_inside_layers(program: Program) -> bool:
    """If so, a rank cannot leave it unfinished: the others would wait for ever."""
    return any(isinstance(op, Collective) and not isinstance(op, ReduceBucket) for op in program.ops)


def forward_guarded(net: Net, guard: Guard, *, exchanges: bool) -> None:
    """Runs the next batch. Any error is left with the guard."""
    guard.attempt(net.feed)
    if exchanges:
        with net.programs.host.called_through(lambda layer, stage, call: guard.attempt(call)):
            net.run()
    else:
        guard.attempt(net.run)
    guard.attempt(net.runtime.check_errors)
