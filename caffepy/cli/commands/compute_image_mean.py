"""Compute the mean image of a dataset, and the mean of each channel.

Example:
  caffepy compute_image_mean train_lmdb mean.binaryproto
"""

import argparse

from caffepy import logs
from caffepy.cli import conversion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="DB", help="as the source of a Data layer")
    parser.add_argument("output", metavar="OUT", nargs="?", help="the mean_file to write")
    parser.add_argument(
        "--backend", type=str.lower, choices=(*conversion.BACKENDS, "text"), help="unset, the content decides"
    )
    conversion.add_decoding_flags(parser)
    conversion.add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.comm.cores import usable_cores
    from caffepy.data.loaders.mean import mean_image
    from caffepy.data.samples import Damage
    from caffepy.data.sources.base import Choices
    from caffepy.data.sources.dataset import Dataset
    from caffepy.files import refuse_to_replace, require_writable
    from caffepy.weights import write_blob

    if not conversion.is_first_rank():
        return
    if args.output:
        require_writable(args.output)
    choices = Choices(args.image_field, args.label_field, args.label_column)
    dataset = Dataset.open(args.source, args.backend, choices, Damage(option=None))
    if args.output:
        refuse_to_replace(args.output, (shard.path for shard in dataset.shards))
    mean = mean_image(dataset, conversion.decoding(args), len(usable_cores()))
    if args.output:
        logs.info(f"Write to {args.output}")
        write_blob(args.output, mean[None])
    logs.info(f"Number of channels: {len(mean)}")
    for channel, plane in enumerate(mean):
        logs.info(f"mean_value channel [{channel}]: {plane.mean(dtype=float):g}")
