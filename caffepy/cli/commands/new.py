"""Write a face net and its solver for a data set.

The folder NAME gets net.prototxt and solver.prototxt, and no file is replaced. The classes and the length of
an epoch are counted from the data.

Backbones: iresnet18, iresnet34, iresnet50, iresnet100, iresnet200, mbf, vit_t, vit_s, vit_b, vit_l
Losses: arcface, cosface, adaface, curricularface, magface

Example:
  caffepy new faces --data train.rec --backbone vit_t --loss adaface --ranks 8
"""

import argparse
import os
import shlex
from pathlib import Path

from caffepy import logs
from caffepy.cli.conversion import is_first_rank
from caffepy.cli.flags import positive_int
from caffepy.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="NAME", type=Path, help="the folder to write in")
    parser.add_argument("--data", required=True, metavar="SOURCE", help="as the source of a Data layer")
    parser.add_argument("--backbone", type=str.lower, default="iresnet50", help="see above (iresnet50)")
    parser.add_argument("--loss", type=str.lower, default="arcface", help="see above (arcface)")
    parser.add_argument("--ranks", type=positive_int, default=1, metavar="N", help="that will train it (1)")
    parser.add_argument(
        "--batch-size", type=positive_int, metavar="N", help="for each rank (128, or less for little data)"
    )
    parser.add_argument("--epochs", type=positive_int, metavar="N", help="20 for an iresnet, or else 40")


def run(args: argparse.Namespace) -> None:
    from caffepy.files import obstacle_to_writing, write_text
    from caffepy.recipes.census import take_census
    from caffepy.recipes.choices import BACKBONES, MARGINS
    from caffepy.recipes.recipe import Recipe, fitting_batch_size

    if args.backbone not in BACKBONES:
        args.usage_error(f"unknown --backbone '{args.backbone}'; choose one of {', '.join(BACKBONES)}")
    if args.loss not in MARGINS:
        args.usage_error(f"unknown --loss '{args.loss}'; choose one of {', '.join(MARGINS)}")
    if not is_first_rank():
        return
    if obstacle := obstacle_to_writing(str(args.folder), is_folder=True):
        raise UserError(f"{args.folder}: cannot be written in: {obstacle}; choose another NAME.")
    net_path, solver_path = args.folder / "net.prototxt", args.folder / "solver.prototxt"
    _require_unused(net_path, solver_path)

    census = take_census(args.data)
    batch_size = fitting_batch_size(census.samples, args.ranks, args.batch_size)
    epochs = args.epochs or BACKBONES[args.backbone].epochs
    recipe = Recipe(args.folder, census, args.backbone, args.loss, args.ranks, batch_size, epochs)
    texts = {net_path: recipe.net_text(), solver_path: recipe.solver_text(net_path)}

    _require_unused(*texts)  # Counting may have taken minutes.
    args.folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        write_text(path, text)
    launcher = f"mpirun -np {args.ranks} " if args.ranks > 1 else ""
    logs.info(
        f"Wrote {net_path} and {solver_path}, for {census.samples:,} samples of {census.classes:,} classes"
    )
    logs.info(f"To train: {launcher}caffepy train --solver {shlex.quote(str(solver_path))}")


def _require_unused(*paths: Path) -> None:
    for path in filter(os.path.lexists, paths):
        raise UserError(f"{path}: this file exists; remove it, or choose another NAME.")
