"""Rewrites an old solver prototxt in today's spelling.

Every command reads the old spellings as they are. Comments are not kept.

Example:
  caffepy upgrade_solver_proto_text old.prototxt new.prototxt
"""

import argparse

from caffepy import logs
from caffepy.cli.flags import add_set_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", help="a solver with solver_type, or with an old net inside")
    parser.add_argument("output", help="the prototxt to write")
    add_set_flag(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.files import write_text
    from caffepy.schema import read_solver, to_text

    write_text(args.output, to_text(read_solver(args.input, args.settings)))
    logs.info(f"Wrote upgraded SolverParameter text proto to {args.output}")
