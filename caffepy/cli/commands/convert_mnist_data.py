"""Pack MNIST's files, or Fashion-MNIST's, into a database. They may be gzipped.

Example:
  caffepy convert_mnist_data train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz mnist_train_lmdb
"""

import argparse

from caffepy import logs
from caffepy.cli import conversion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES")
    parser.add_argument("labels", metavar="LABELS")
    parser.add_argument("output", metavar="DB", help="what to write; it must not exist")
    conversion.add_output_flags(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.data.convert import convert
    from caffepy.data.sources.classic import read_mnist
    from caffepy.data.sources.dataset import Dataset

    if conversion.is_first_rank():
        dataset = Dataset.of(read_mnist(args.images, args.labels))
        logs.info(f"A total of {len(dataset)} items.")
        convert(dataset, conversion.destination(args, args.output))
