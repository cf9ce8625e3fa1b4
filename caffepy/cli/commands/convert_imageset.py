"""Pack labelled image files into a database or shards.

LIST has a path and a label on each line; several labels, or fractions, need --backend hdf5 or recordio.
Without LIST, ROOT holds one folder for each class, and the folders' names are written to DB.classes.txt
in the order of their labels. With --landmarks, faces are aligned to 112 x 112, or to the size of
--resize-height and --resize-width.

Example:
  caffepy convert_imageset --shuffle --resize-height 256 --resize-width 256 images/ train.txt train_lmdb
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from caffepy import logs
from caffepy.cli import conversion
from caffepy.files import atomic_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="the folder that the listed paths start from")
    parser.add_argument("listing", metavar="LIST", nargs="?", help="the list of images")
    parser.add_argument("output", metavar="DB", help="what to write; it must not exist")
    conversion.add_output_flags(parser)
    conversion.add_recoding_flags(parser)
    conversion.add_landmarks_flag(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.data.convert import convert
    from caffepy.data.landmarks import Landmarks
    from caffepy.data.sources.dataset import Dataset
    from caffepy.data.sources.image_list import ClassFolders

    if not conversion.is_first_rank():
        return
    recoding, damage = conversion.recoding(args, channels=3), conversion.damage(args)
    folders = None if args.listing else ClassFolders(args.root)
    dataset = (
        Dataset.of_images(args.listing, args.root, damage) if folders is None else Dataset.of(folders, damage)
    )
    logs.info(f"A total of {len(dataset)} images.")
    landmarks = Landmarks(args.landmarks) if args.landmarks else None
    order = conversion.order(args, dataset)
    destination = conversion.destination(args, args.output)
    with nullcontext() if folders is None else _class_names(args.output, folders.classes):
        convert(dataset, destination, recoding, order, args.check_size, landmarks=landmarks)


@contextmanager
def _class_names(output: str, classes: list[str]) -> Iterator[None]:
    """Written before the samples, so that a full disk cannot leave labels without their names."""
    path = f"{output.rstrip('/')}.classes.txt"
    with atomic_path(path) as draft:
        draft.write_bytes(os.fsencode("".join(f"{name}\n" for name in classes)))
        yield
    logs.info(f"Wrote the names of {len(classes)} classes to {path}")
