"""Train a net, as a solver file describes.

Ctrl-C, SIGTERM and SIGUSR1 leave a snapshot and stop. With --snapshot auto, the same command line
serves for the start and for every restart.

Example:
  caffepy train --solver solver.prototxt
  mpirun -np 4 caffepy train --solver solver.prototxt --weights pretrained.caffemodel --snapshot auto
"""

import argparse
from contextlib import AbstractContextManager, closing

from caffepy import logs
from caffepy.cli.flags import add_device_flags
from caffepy.cli.running import add_solver_flags, add_state_flags, request_devices, solver_from
from caffepy.signals import Requests, Stopped

_EFFECTS = ("stop", "snapshot", "none")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_solver_flags(parser)
    parser.add_argument(
        "--snapshot",
        metavar="FILE|auto",
        help="a solverstate to resume; auto takes the newest, if there is one",
    )
    add_device_flags(parser)
    add_state_flags(parser)
    parser.add_argument("--sigint-effect", choices=_EFFECTS, default="stop", help="of Ctrl-C (default: stop)")
    parser.add_argument("--sighup-effect", choices=_EFFECTS, default="snapshot", help="(default: snapshot)")


def signals(args: argparse.Namespace) -> AbstractContextManager[None]:
    args.requests = requests = Requests()
    return requests.from_signals(args.sigint_effect, args.sighup_effect)


def run(args: argparse.Namespace) -> None:
    # Once more, since MPI may have set a handler of its own as it started.
    with args.requests.from_signals(args.sigint_effect, args.sighup_effect), logs.never_blocking():
        try:
            _train(args)
        except Stopped:  # Before the first step, so there is nothing to save.
            logs.info("Optimization stopped early.")
        logs.info("Optimization Done.")


def _train(args: argparse.Namespace) -> None:
    from caffepy.diagnose.findings import Subject, warn_of_mistakes
    from caffepy.errors import UserError
    from caffepy.solver.solver import Solver

    if args.weights and args.snapshot and args.snapshot != "auto":
        raise UserError("give --snapshot to resume or --weights to fine-tune, but not both")
    param = solver_from(args)
    request = request_devices(args, param)
    with closing(Solver(param, request, args.snapshot or None, requests=args.requests)) as solver:
        warn_of_mistakes(Subject.of_training(solver.training, solver.runtime))
        logs.info("Starting Optimization")
        solver.solve()
