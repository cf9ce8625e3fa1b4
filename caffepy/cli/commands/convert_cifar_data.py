"""Pack the binary version of CIFAR-10 into OUTPUT/cifar10_train_lmdb and OUTPUT/cifar10_test_lmdb.

Example:
  caffepy convert_cifar_data cifar-10-batches-bin data/cifar10 lmdb
"""

import argparse
import os

from caffepy.cli import conversion

_FILES = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="the folder with data_batch_1.bin and the rest")
    parser.add_argument("output", metavar="OUTPUT", help="the folder to write in")
    parser.add_argument("backend", nargs="?", type=str.lower, choices=conversion.BACKENDS, default="lmdb")


def run(args: argparse.Namespace) -> None:
    from caffepy.data.convert import Destination, convert, refuse_existing
    from caffepy.data.sources.classic import read_cifar
    from caffepy.data.sources.dataset import Dataset

    if not conversion.is_first_rank():
        return
    sets = {
        os.path.join(args.output, f"cifar10_{part}_{args.backend}"): read_cifar(args.input, files)
        for part, files in _FILES.items()
    }
    refuse_existing(sets)
    os.makedirs(args.output, exist_ok=True)
    for path, shard in sets.items():
        convert(Dataset.of(shard), Destination(path, args.backend))
