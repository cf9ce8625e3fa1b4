"""Draw verification pairs from a folder of people.

ROOT holds one folder of photos for each person; use people whom the net is not trained on.
Half the pairs show one person and half show two.

Example:
  caffepy make_pairs photos/held_out pairs.txt
"""

import argparse
from pathlib import Path

from caffepy import logs
from caffepy.cli.flags import positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", type=Path, help="later given to verify as --images")
    parser.add_argument("output", metavar="PAIRS", help="the list to write")
    parser.add_argument("--count", type=positive_int, default=6000, help="the most pairs to draw (6000)")
    parser.add_argument("--seed", type=int, default=0, help="another seed draws other pairs (0)")


def run(args: argparse.Namespace) -> None:
    from caffepy.files import write_text
    from caffepy.inference.sampling import draw_pairs

    pairs = draw_pairs(args.root, max(args.count, 2), args.seed)
    write_text(args.output, "".join(f"{first}\t{second}\t{same:d}\n" for first, second, same in pairs))
    logs.info(f"Wrote {len(pairs)} pairs to {args.output}")
