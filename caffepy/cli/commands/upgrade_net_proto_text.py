"""Rewrites an old net prototxt in today's spelling.

Every command reads the old spellings as they are; this is for editing such a net. Comments are not kept.

Example:
  caffepy upgrade_net_proto_text old.prototxt new.prototxt
"""

import argparse

from caffepy import logs
from caffepy.cli.flags import add_set_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", help="a net with V0 or V1 layers, or with input fields")
    parser.add_argument("output", help="the prototxt to write")
    add_set_flag(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.files import write_text
    from caffepy.schema import read_net, to_text

    write_text(args.output, to_text(read_net(args.input, args.settings)))
    logs.info(f"Wrote upgraded NetParameter text proto to {args.output}")
