"""Copy any source into any format.

Images stay as they are, encoded or not, unless a flag or the format asks for a change.

Example:
  caffepy convert_dataset faces/train.rec face_shards --backend webdataset --shard-size 10000 --shuffle
"""

import argparse
import os

from caffepy.cli import conversion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="as the source of a Data layer")
    parser.add_argument("output", metavar="DST", help="what to write; without --backend, its suffix decides")
    conversion.add_output_flags(parser, default=None)
    conversion.add_recoding_flags(parser)
    conversion.add_source_flags(parser)
    parser.add_argument("--decoded", action="store_true", help="store pixels rather than image files")


def run(args: argparse.Namespace) -> None:
    from caffepy.data.convert import convert
    from caffepy.data.sources.base import Choices
    from caffepy.data.sources.dataset import Dataset
    from caffepy.data.sources.formats import WRITERS

    if not conversion.is_first_rank():
        return
    suffix = os.path.splitext(args.output)[1].replace(".hdf5", ".h5")
    if suffix in (".gz", ".tgz", ".bz2", ".xz"):
        args.usage_error(f"compressed shards are read but not written; write a .tar, not a {suffix}")
    args.backend = args.backend or next((name for name in WRITERS if WRITERS[name].suffix == suffix), "lmdb")
    choices = Choices(args.image_field, args.label_field, args.label_column)
    dataset = Dataset.open(args.source, choices=choices, damage=conversion.damage(args))
    destination, order = conversion.destination(args, args.output), conversion.order(args, dataset)
    convert(
        dataset, destination, conversion.recoding(args), order, args.check_size, keep_files=not args.decoded
    )
