"""Write a face net and its solver for a data set.

The folder NAME gets net.prototxt and solver.prototxt, and no file is replaced. The classes and the length of
an epoch are counted from the data.

Backbones: iresnet18, iresnet34, iresnet50, iresnet100, iresnet200, mbf, vit_t, vit_s, vit_b, vit_l
Losses: arcface, cosface, adaface, curricularface, magface

The backbone may also be an ONNX file, to be fine-tuned. Its weights then go to NAME/pretrained.caffemodel.

Example:
  caffepy new faces --data train.rec --backbone vit_t --loss adaface --ranks 8
  caffepy new faces --data train_lmdb --backbone w600k_r50.onnx --mean 127.5 --std 127.5
"""

import argparse
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from caffepy import logs
from caffepy.cli.conversion import is_first_rank
from caffepy.cli.flags import numbers, positive_int, sample_shape
from caffepy.errors import UserError
from caffepy.extras import require

if TYPE_CHECKING:
    from caffepy.runtime import Runtime


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="NAME", type=Path, help="the folder to write in")
    parser.add_argument("--data", required=True, metavar="SOURCE", help="as the source of a Data layer")
    parser.add_argument(
        "--label-offset",
        type=_offsets,
        default=(),
        metavar="N,N",
        help="added to the labels of each joined source",
    )
    parser.add_argument("--backbone", default="iresnet50", help="see above, or an ONNX file (iresnet50)")
    parser.add_argument("--loss", type=str.lower, default="arcface", help="see above (arcface)")
    parser.add_argument("--ranks", type=positive_int, default=1, metavar="N", help="that will train it (1)")
    parser.add_argument(
        "--batch-size", type=positive_int, metavar="N", help="for each rank (128, or less for little data)"
    )
    parser.add_argument(
        "--epochs", type=positive_int, metavar="N", help="20 for an iresnet, 10 for ONNX, or else 40"
    )
    group = parser.add_argument_group("for an ONNX file")
    group.add_argument(
        "--mean",
        type=numbers,
        metavar="V",
        help="taken from pixels of 0 to 255: one value, or one per channel",
    )
    group.add_argument("--std", type=numbers, metavar="V", help="by which they are then divided")
    group.add_argument("--bgr", action="store_true", help="the model takes BGR, not RGB")
    group.add_argument("--blob", help="at which to cut it (the last with one row for each photo)")
    group.add_argument(
        "--shape", type=sample_shape, metavar="C,H,W", help="a photo's, if the file leaves it open"
    )
    group.add_argument("--tolerance", type=float, default=1e-4, metavar="V", help="as for import (1e-4)")


def run(args: argparse.Namespace) -> None:
    from caffepy.files import obstacle_to_writing, write_text
    from caffepy.recipes.census import take_census
    from caffepy.recipes.choices import BACKBONES, Photos
    from caffepy.recipes.recipe import Recipe, fitting_batch_size
    from caffepy.weights import write_caffemodel

    is_onnx = args.backbone.lower().endswith(".onnx")
    _check_usage(args, is_onnx)
    runtime = _checking_runtime() if is_onnx else None  # All ranks open it together.
    if not is_first_rank():
        return
    if obstacle := obstacle_to_writing(str(args.folder), is_folder=True):
        raise UserError(f"{args.folder}: cannot be written in: {obstacle}; choose another NAME.")
    net_path, solver_path = args.folder / "net.prototxt", args.folder / "solver.prototxt"
    weights_path = args.folder / "pretrained.caffemodel"
    paths = [net_path, solver_path, weights_path] if is_onnx else [net_path, solver_path]
    _require_unused(paths)

    if runtime:
        from caffepy.recipes.pretrained import pretrained_backbone, read_pretrained

        model = read_pretrained(Path(args.backbone), args.blob, args.shape, runtime, args.tolerance)
        photos = Photos(rgb=not args.bgr, mean=args.mean, std=args.std)
        name, backbone = "tuned", pretrained_backbone(model, photos, weights_path)
    else:
        name, backbone = args.backbone.lower(), BACKBONES[args.backbone.lower()]
    census = take_census(args.data, args.label_offset)
    batch_size = fitting_batch_size(census.samples, args.ranks, args.batch_size)
    epochs = args.epochs or backbone.epochs
    recipe = Recipe(args.folder, census, name, backbone, args.loss, args.ranks, batch_size, epochs)
    texts = {net_path: recipe.net_text(), solver_path: recipe.solver_text(net_path)}

    _require_unused(paths)  # Counting may have taken minutes.
    args.folder.mkdir(parents=True, exist_ok=True)
    if is_onnx:
        write_caffemodel(weights_path, model.net(), model.weights())
    for path, text in texts.items():
        write_text(path, text)
    launcher = f"mpirun -np {args.ranks} " if args.ranks > 1 else ""
    logs.info(
        f"Wrote {net_path} and {solver_path}, for {census.samples:,} samples of {census.classes:,} classes"
    )
    logs.info(f"To train: {launcher}caffepy train --solver {shlex.quote(str(solver_path))}")


def _check_usage(args: argparse.Namespace, is_onnx: bool) -> None:
    from caffepy.recipes.choices import BACKBONES, MARGINS

    if args.loss not in MARGINS:
        args.usage_error(f"unknown --loss '{args.loss}'; choose one of {', '.join(MARGINS)}")
    if not is_onnx:
        if args.backbone.lower() not in BACKBONES:
            args.usage_error(
                f"unknown --backbone '{args.backbone}'; give an .onnx file, or one of {', '.join(BACKBONES)}"
            )
        if args.mean or args.std or args.bgr or args.blob or args.shape:
            args.usage_error("--mean, --std, --bgr, --blob and --shape describe an ONNX file; remove them")
    elif not (args.mean and args.std):
        args.usage_error(
            "give --mean and --std, as the model was trained: 127.5 and 127.5 for insightface's, or "
            "123.7,116.3,103.5 and 58.4,57.1,57.4 for most that were trained on ImageNet"
        )
    elif min(args.std) <= 0:
        args.usage_error("--std must be above 0")
    elif "," in str(args.folder):
        args.usage_error("a solver takes a comma for the end of its weights' path; choose a NAME without one")


def _checking_runtime() -> "Runtime":
    """On which an imported net is compared with onnxruntime."""
    require("onnx", extra="onnx")
    require("onnxruntime", extra="onnx")
    from caffepy.program import Precision
    from caffepy.runtime.opening import device_request, open_runtime

    return open_runtime(replace(device_request(cpu=True), precision=Precision.FP32), seed=0)


def _require_unused(paths: list[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        raise UserError(f"{path}: this file exists; remove it, or choose another NAME.")


def _offsets(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", text):
        raise argparse.ArgumentTypeError(
            f"expected whole numbers of 0 or more, such as 0,93431, not '{text}'"
        )
    return tuple(map(int, text.split(",")))
