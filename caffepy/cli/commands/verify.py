"""Score a net's embeddings on pairs of faces.

Gives the 10-fold accuracy, the area under the ROC curve, and true accept rates. Under mpirun the ranks divide
the photos.

Example:
  caffepy verify --model net.prototxt --weights faces.caffemodel --blob embedding --pairs lfw.bin
"""

import argparse
import json
import os

from caffepy import logs
from caffepy.cli.backbone_flags import add_backbone_flags, backbone_from
from caffepy.cli.flags import positive_int
from caffepy.cli.running import request_devices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_backbone_flags(parser)
    parser.add_argument(
        "--pairs", required=True, metavar="FILE", help="an insightface .bin or an LFW pairs.txt"
    )
    parser.add_argument(
        "--images", default="", metavar="DIR", help="the photos of a pairs.txt (its own folder)"
    )
    parser.add_argument(
        "--batch-size", type=positive_int, default=32, metavar="N", help="photos at a time (32)"
    )
    parser.add_argument(
        "--mirror",
        action="store_true",
        default=True,
        help="add each mirror image's embedding (or --nomirror)",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--plot", metavar="FILE", help="draw the ROC curve: a .png, .svg or .pdf file")


def run(args: argparse.Namespace) -> None:
    from caffepy.errors import UserError
    from caffepy.inference.pairs import read_pairs
    from caffepy.inference.scores import warn_of_too_few_pairs
    from caffepy.inference.verification import Embedder
    from caffepy.net.loading import load_trained
    from caffepy.report.figures import check_picture_path, plot_roc
    from caffepy.runtime.opening import open_runtime
    from caffepy.schema import pb

    pairs = read_pairs(args.pairs, args.images)
    if args.plot:
        check_picture_path(args.plot)
        if pairs.same.all() or not pairs.same.any():
            raise UserError(
                f"{args.pairs}: all its pairs are of one kind, which gives no ROC curve; omit --plot"
            )
    warn_of_too_few_pairs(args.pairs, pairs.same)
    runtime = open_runtime(request_devices(args, pb.SolverParameter()), seed=0)
    backbone = backbone_from(args, runtime.job)
    logs.info(f"Preprocessing: {backbone.preprocessing.as_json()}")
    batch_size = min(args.batch_size, len(pairs.photos))
    embedder = Embedder(backbone, runtime.job, batch_size, mirror=args.mirror)
    load_trained(embedder.net.start(runtime).graph, runtime, args.weights)
    scores = embedder.verify(pairs)
    if scores is None:
        raise UserError(
            f"blob '{args.blob}' holds NaN or infinite values; check the weights and the preprocessing"
        )
    if runtime.job.rank == 0:
        count = len(pairs.same)
        print(json.dumps({**scores.as_json(), "pairs": count}) if args.json else f"{count} pairs: {scores}")
        if args.plot:
            title = f"{os.path.basename(args.pairs)}: AUC {scores.auc:.4f}"
            plot_roc(*scores.curve, title, args.plot)
