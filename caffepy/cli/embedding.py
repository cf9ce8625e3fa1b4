"""What the commands that embed photos have in common: embed and verify."""

import argparse
from typing import TYPE_CHECKING

from caffepy import logs
from caffepy.cli.backbone_flags import add_backbone_flags, backbone_from
from caffepy.cli.flags import positive_int
from caffepy.cli.running import request_devices

if TYPE_CHECKING:
    from caffepy.inference.embedder import Embedder


def add_embedder_flags(parser: argparse.ArgumentParser) -> None:
    add_backbone_flags(parser)
    parser.add_argument(
        "--batch-size", type=positive_int, default=32, metavar="N", help="photos at a time (32)"
    )
    parser.add_argument(
        "--mirror",
        action="store_true",
        default=True,
        help="add each mirror image's embedding (or --nomirror)",
    )


def embedder_from(args: argparse.Namespace, photo_count: int) -> "Embedder":
    """Started, and with its weights."""
    from caffepy.inference.embedder import Embedder
    from caffepy.net.loading import load_trained
    from caffepy.runtime.opening import open_runtime
    from caffepy.schema import pb

    runtime = open_runtime(request_devices(args, pb.SolverParameter()), seed=0)
    backbone = backbone_from(args, runtime.job)
    logs.info(f"Preprocessing: {backbone.preprocessing.as_json()}")
    embedder = Embedder(backbone, runtime.job, min(args.batch_size, photo_count), mirror=args.mirror)
    load_trained(embedder.net.start(runtime).graph, runtime, args.weights)
    return embedder
