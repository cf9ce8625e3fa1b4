"""Look for mistakes in a solver, its nets and its data, and try a few steps.

It makes all of train's checks, counts the labels, and shows the size of each layer's gradient and update.
Nothing is saved but the picture. The status is 1 if training would fail, and 0 in spite of warnings.

Example:
  caffepy check --solver solver.prototxt --picture samples.png
"""

import argparse
from contextlib import closing

from caffepy.cli.flags import add_device_flags, positive_int
from caffepy.cli.running import add_solver_flags, add_state_flags, request_devices, solver_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_solver_flags(parser)
    parser.add_argument("--steps", type=positive_int, default=5, metavar="N", help="to take (default: 5)")
    parser.add_argument(
        "--picture", metavar="FILE", help="draw samples as the net sees them: a .png, .svg or .pdf file"
    )
    add_device_flags(parser)
    add_state_flags(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.diagnose.check import check
    from caffepy.report.figures import check_picture_path
    from caffepy.solver.solver import Solver

    if args.picture:
        check_picture_path(args.picture)
    param = solver_from(args)
    with closing(Solver(param, request_devices(args, param), shows_diffs=True)) as solver:
        check(solver, args.steps, args.picture)
