"""Times a small training from the start of its process to the end, in caffepy and in PyTorch, taking turns.

Both train the Omniglot recipe's net from the same weights, with an ArcFace head and random crops as the only
augmentation. Both start from a list of PNG files, keep them decoded in memory, and save their weights.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpu_stages.characters import png, scribbles
from peers.job import write_weights
from peers.process import HERE, KEEP_FREED_MEMORY, ROOT, peer_environment
from peers.turns import print_heads, print_row, race

from caffepy.schema import pb, read_net, to_text

BATCH, DRAWINGS = 128, 20
SOLVER = """net: "net.prototxt" weights: "weights.caffemodel" base_lr: 0.05 lr_policy: "fixed" momentum: 0.9
weight_decay: 0.0005 solver_mode: CPU random_seed: 1 average_loss: 20 metrics_file: "caffepy.jsonl"
snapshot_prefix: "trained"
"""


def write_made_up_characters(folder: Path, count: int) -> None:
    for character, drawings in enumerate(scribbles(count, DRAWINGS, seed=1)):
        (folder / f"{character:04}").mkdir(parents=True)
        for number, ink in enumerate(drawings):
            (folder / f"{character:04}" / f"{number:02}.png").write_bytes(png(ink))


def write_job(characters: Path, steps: int, folder: Path) -> None:
    recipe = read_net(ROOT / "models" / "omniglot" / "net.prototxt")
    stored, *_, head = recipe.layer
    classes = sorted(characters.iterdir())
    lines = [f"{path} {label}\n" for label, each in enumerate(classes) for path in sorted(each.iterdir())]
    (folder / "list.txt").write_text("".join(lines))
    data = pb.LayerParameter(
        name="data", type="ImageData", top=stored.top, transform_param=stored.transform_param
    )
    data.transform_param.ClearField("force_gray")  # ImageData has is_color for that
    data.image_data_param.CopyFrom(
        pb.ImageDataParameter(
            source=str(folder / "list.txt"),
            batch_size=BATCH,
            shuffle=True,
            is_color=False,
            new_height=stored.data_param.new_height,
            new_width=stored.data_param.new_width,
            cache=stored.data_param.cache,
        )
    )
    head.margin_param.CopyFrom(pb.MarginParameter(scale=16, m2=0.3))
    head.inner_product_param.num_output = len(classes)
    del head.top[1:]
    layers = [data, *(layer for layer in recipe.layer if layer.type not in ("Data", "Augment"))]
    (folder / "net.prototxt").write_text(to_text(pb.NetParameter(layer=layers)))
    (folder / "solver.prototxt").write_text(f"{SOLVER}max_iter: {steps} display: {steps - 1}")
    write_weights(folder / "net.prototxt", folder / "weights.caffemodel")


def seconds_of(command: list[object], folder: Path, environment: dict[str, str]) -> list[float]:
    with tempfile.TemporaryDirectory() as empty:  # nothing is left over from an earlier turn
        fresh = {"CAFFEPY_CACHE_DIR": empty, "CAFFEPY_STORE": empty}
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *map(str, command)],
            cwd=folder,
            env=environment | fresh,
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return [seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--characters", type=Path, help="`background` from models/omniglot/unpack.py; else made up"
    )
    parser.add_argument("--steps", type=int, default=300, help="of 128 drawings; an epoch is 151")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="two steps on eight characters")
    args = parser.parse_args()
    environment = peer_environment(args.threads)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not args.characters:
            args.characters = folder / "characters"
            write_made_up_characters(args.characters, 8 if args.quick else 964)
        write_job(args.characters.resolve(), 2 if args.quick else args.steps, folder)
        times = race(
            lambda: seconds_of([HERE / "torch_whole_run.py"], folder, environment | KEEP_FREED_MEMORY),
            lambda: seconds_of(
                ["-m", "caffepy", "train", "--solver", "solver.prototxt"], folder, environment
            ),
            args.rounds,
        )
        ours = json.loads((folder / "caffepy.jsonl").read_text().splitlines()[-1])["values"]["loss"]
        print_heads("PyTorch, ms", "caffepy, ms", "speed over PyTorch (quartiles)", "last losses")
        print_row(*times.cells(), f"{float((folder / 'torch.loss').read_text()):.2f}, {ours:.2f}")


if __name__ == "__main__":
    main()
