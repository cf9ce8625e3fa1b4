"""Store an embedding for every photo, with its name.

SOURCE is a folder of photos, a list of paths with or without labels, or any source that a Data layer reads.
Under mpirun the ranks divide the photos.

Example:
  caffepy embed --model net.prototxt --weights faces.caffemodel --blob embedding photos/ --output photos.h5
"""

import argparse

from caffepy.cli.conversion import add_landmarks_flag, add_source_flags
from caffepy.cli.embedding import add_embedder_flags, embedder_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="the photos")
    parser.add_argument("--output", required=True, metavar="F.h5", help="the file to write")
    parser.add_argument("--images", default="", metavar="DIR", help="the photos of a list (its own folder)")
    add_landmarks_flag(parser)
    add_source_flags(parser)
    add_embedder_flags(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.data.landmarks import Landmarks
    from caffepy.data.sources.base import Choices
    from caffepy.data.sources.photos import open_photos
    from caffepy.errors import UserError
    from caffepy.files import refuse_to_replace, require_writable
    from caffepy.inference.embeddings import store_embeddings

    # The suffix also keeps it from replacing a photo, or a file inside a database.
    if not args.output.lower().endswith((".h5", ".hdf5")):
        raise UserError(f"{args.output}: the output is HDF5; end its name in .h5")
    require_writable(args.output)
    choices = Choices(args.image_field, args.label_field, args.label_column)
    photos = open_photos(args.source, args.images, choices)
    shards = [shard.path for shard in photos.dataset.shards]
    refuse_to_replace(args.output, [args.source, args.model, args.landmarks, *args.weights, *shards])
    landmarks = Landmarks(args.landmarks) if args.landmarks else None
    store_embeddings(embedder_from(args, len(photos.dataset)), photos, landmarks, args.output)
