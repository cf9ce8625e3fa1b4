"""Score a net's embeddings on pairs of faces, or on IJB-B or IJB-C.

Gives the 10-fold accuracy, the area under the ROC curve, and true accept rates. Under mpirun the ranks divide
the photos.

Example:
  caffepy verify --model net.prototxt --weights faces.caffemodel --blob embedding --pairs lfw.bin
"""

import argparse
import json
import os

from caffepy.cli.embedding import add_embedder_flags, embedder_from
from caffepy.cli.flags import rates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_embedder_flags(parser)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--pairs", metavar="FILE", help="an insightface .bin or an LFW pairs.txt")
    choice.add_argument("--ijb", metavar="DIR", help="IJB-B or IJB-C: the folder of meta and loose_crop")
    parser.add_argument(
        "--images", default="", metavar="DIR", help="the photos (a pairs.txt's own folder, or loose_crop)"
    )
    parser.add_argument(
        "--far", type=rates, metavar="A,B", help="false accept rates (0.1 to 0.001; with --ijb, to 1e-6)"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--plot", metavar="FILE", help="draw the ROC curve: a .png, .svg or .pdf file")


def run(args: argparse.Namespace) -> None:
    from caffepy import comm
    from caffepy.comm.guard import Guard
    from caffepy.errors import UserError
    from caffepy.files import refuse_to_replace, require_writable
    from caffepy.inference.ijb import TemplateSet, read_ijb
    from caffepy.inference.pairs import read_pairs
    from caffepy.inference.scores import FALSE_ACCEPT_RATES, Scores, warn_of_too_few_pairs
    from caffepy.inference.templates import TEMPLATE_RATES, verify_templates
    from caffepy.inference.verification import verify
    from caffepy.report.figures import check_picture_path, plot_roc

    is_ijb = args.ijb is not None
    name = args.ijb if is_ijb else args.pairs
    far = args.far or (TEMPLATE_RATES if is_ijb else FALSE_ACCEPT_RATES)
    if args.plot:
        check_picture_path(args.plot)
        require_writable(args.plot)
    pairs = read_ijb(name, args.images) if is_ijb else read_pairs(name, args.images)
    if args.plot:
        if os.path.exists(args.plot):
            refuse_to_replace(args.plot, (photo.place for photo in pairs.photos))
        if pairs.same.all() or not pairs.same.any():
            raise UserError(f"{name}: all its pairs are of one kind, which gives no ROC curve; omit --plot")
    warn_of_too_few_pairs(name, pairs.same, far)
    embedder, guard = embedder_from(args, len(pairs.photos)), Guard(comm.world())
    scores: Scores | None
    if isinstance(pairs, TemplateSet):
        scores = verify_templates(embedder, pairs, guard, far)
    else:
        scores = verify(embedder, pairs, guard, far)
    if scores is None:
        raise UserError(
            f"blob '{args.blob}' holds NaN or infinite values; check the weights and the preprocessing"
        )
    if comm.world().rank == 0:
        count = len(pairs.same)
        print(json.dumps({**scores.as_json(), "pairs": count}) if args.json else f"{count} pairs: {scores}")
        if args.plot:
            title = f"{os.path.basename(os.path.abspath(name))}: AUC {scores.auc:.4f}"
            plot_roc(*scores.curve, title, args.plot)
