"""Flags that the converters share."""

import argparse
from typing import TYPE_CHECKING

from caffepy.cli.flags import positive_int

if TYPE_CHECKING:
    from caffepy.data.convert import Destination, Recoding
    from caffepy.data.images import Decoding
    from caffepy.data.samples import Damage, Indices
    from caffepy.data.sources.dataset import Dataset

BACKENDS = ("lmdb", "leveldb", "webdataset", "recordio", "mxrecord", "hdf5")


def add_output_flags(parser: argparse.ArgumentParser, default: str | None = "lmdb") -> None:
    parser.add_argument(
        "--backend", type=str.lower, choices=BACKENDS, default=default, help="the format to write"
    )
    parser.add_argument(
        "--shard-size", type=positive_int, metavar="N", help="write a folder of shards of N samples each"
    )


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image-field", default="", metavar="F", help="as in data_param")
    parser.add_argument("--label-field", default="", metavar="F", help="as in data_param")
    parser.add_argument("--label-column", type=int, metavar="N", help="as in data_param")


def add_decoding_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gray", action="store_true", help="decode image files to one channel")
    parser.add_argument("--resize-height", type=int, default=0, metavar="H", help="resize to this height")
    parser.add_argument("--resize-width", type=int, default=0, metavar="W", help="resize to this width")


def add_landmarks_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--landmarks", default="", metavar="FILE", help="align the faces by lines of: name x1 y1 ... x5 y5"
    )


def add_recoding_flags(parser: argparse.ArgumentParser) -> None:
    add_decoding_flags(parser)
    parser.add_argument("--encoded", action="store_true", help="store image files rather than pixels")
    parser.add_argument("--encode-type", default="", metavar="jpg|png", help="store image files of this type")
    parser.add_argument("--check-size", action="store_true", help="require all images to have one size")
    parser.add_argument("--shuffle", action="store_true", help="write the samples in a random order")
    parser.add_argument("--seed", type=int, default=0, help="decides the order of --shuffle")
    parser.add_argument("--skip-bad", action="store_true", help="count bad records and go on without them")


def is_first_rank() -> bool:
    """Under mpirun one rank converts, since all would write the same files."""
    from caffepy import comm

    return comm.world().rank == 0


def destination(args: argparse.Namespace, path: str) -> "Destination":
    from caffepy.data.convert import Destination

    return Destination(path, args.backend, args.shard_size)


def damage(args: argparse.Namespace) -> "Damage":
    from caffepy.data.samples import Damage

    return Damage(args.skip_bad, "--skip-bad")


def decoding(args: argparse.Namespace, channels: int | None = None) -> "Decoding":
    from caffepy.data.images import Decoding, checked_size

    size = checked_size(args.resize_height, args.resize_width, "--resize-height and --resize-width")
    return Decoding(1 if args.gray else channels, size)


def recoding(args: argparse.Namespace, channels: int | None = None) -> "Recoding":
    from caffepy.data.convert import Recoding

    encode_type = args.encode_type.lower().lstrip(".")
    return Recoding(decoding(args, channels), args.encoded or bool(encode_type), encode_type)


def order(args: argparse.Namespace, dataset: "Dataset") -> "Indices | None":
    import numpy as np

    from caffepy.data.order.orders import Shuffled

    return Shuffled(len(dataset), args.seed).at(np.arange(len(dataset))) if args.shuffle else None
