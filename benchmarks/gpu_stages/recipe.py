"""Trains models/omniglot on the GPU and on the CPU, and compares their losses and one-shot errors."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
from peers.turns import print_heads, print_row

from caffepy.devices import require_gpus
from caffepy.schema import read_net, read_solver, to_text
from gpu_stages.characters import write_made_up_zips
from gpu_stages.stage import ROOT, Command, Stage, caffepy

RECIPE = ROOT / "models" / "omniglot"
RANKS = 2  # that the recipe is written for
CLASSES, RUNS = 964, 20
# The two start alike, but for TF32's rounding. Then they drift apart, as two seeds would at most.
FIRST_LOSS_TOLERANCE, LOSS_TOLERANCE, ERROR_TOLERANCE = 0.01, 0.1, 0.05
SECONDS_TO_SCORE = 15


def recipe(stage: Stage) -> None:
    folder = stage.settings.scratch / "recipe"
    folder.mkdir()
    os.environ["CAFFEPY_CACHE_DIR"] = os.environ["CAFFEPY_STORE"] = str(folder)
    convert(stage, folder)
    mpirun = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    ranks = RANKS if mpirun and require_gpus() >= RANKS else 1
    print(f"\nIn TF32 on {ranks} of {require_gpus()} GPUs, and in FP32 on the CPU, at the same global batch.")
    gpu, cpu = Run(stage, folder / "gpu", ranks), Run(stage, folder / "cpu", 1)
    launcher = [mpirun, "-np", ranks] if ranks > 1 else []
    train = [sys.executable, "-m", "caffepy", "train", "--solver"]
    on_cpu = Command(*train, cpu.solver, "--cpu")
    try:
        stage.output_of(Command(*launcher, *train, gpu.solver, "--gpu", ",".join(map(str, range(ranks)))))
        gpu_error = gpu.one_shot_error("--gpu", 0)
        cpu_status = on_cpu.wait(stage.seconds_left - SECONDS_TO_SCORE)
    finally:
        compare_losses(stage, gpu.losses(), cpu.losses())
    print(f"\nOne-shot error on the GPU: {gpu_error:.2%}.")
    if cpu_status is None:
        print("The CPU had no time to finish.")
        return
    stage.output_of(on_cpu)
    cpu_error = cpu.one_shot_error("--cpu")
    print(f"On the CPU: {cpu_error:.2%}.")
    # A rehearsal has 20 queries and an untrained net, so that rounding may decide a few.
    if abs(gpu_error - cpu_error) > ERROR_TOLERANCE * (3 if stage.settings.rehearse else 1):
        stage.fail("the one-shot errors differ")


def convert(stage: Stage, folder: Path) -> None:
    if zips := stage.settings.omniglot:
        print(f"Data: Omniglot, by Lake, Salakhutdinov and Tenenbaum, from `{zips}`.")
    else:
        zips = folder
        write_made_up_zips(folder, *((8, 1) if stage.settings.rehearse else (CLASSES, RUNS)))
        print("Data: **made-up characters, not Omniglot**. To use its zips, name their folder in --omniglot.")
    sources = zips / "images_background.zip", zips / "all_runs.zip"
    stage.output_of(Command(sys.executable, RECIPE / "unpack.py", *sources, folder))
    for part in ("background", "one_shot"):
        stage.output_of(caffepy("convert_imageset", "--encoded", folder / part, folder / f"{part}_lmdb"))


class Run:
    """The recipe's net and solver, in a folder of their own beside the data."""

    def __init__(self, stage: Stage, folder: Path, ranks: int) -> None:
        self._stage, self._folder = stage, folder
        self._net, self.solver = folder / "net.prototxt", folder / "solver.prototxt"
        net, solver = read_net(RECIPE / "net.prototxt"), read_solver(RECIPE / "solver.prototxt")
        training, testing = (layer.data_param for layer in net.layer if layer.type == "Data")
        for data in (training, testing):
            data.source = str(folder.parent / Path(data.source).name)
        global_batch = training.batch_size * RANKS
        if stage.settings.rehearse:
            global_batch, solver.max_iter, solver.display, solver.average_loss = 4, 3, 1, 1
        training.batch_size = global_batch // ranks
        solver.net, solver.snapshot_prefix = str(self._net), str(folder / "run")
        solver.metrics_file = str(folder / "metrics.jsonl")
        self._weights = folder / f"run_iter_{solver.max_iter}.caffemodel"
        folder.mkdir()
        self._net.write_text(to_text(net))
        self.solver.write_text(to_text(solver))
        (folder / "metrics.jsonl").touch()

    def losses(self) -> dict[int, float]:
        """Those displayed so far, by iteration."""
        lines = map(json.loads, (self._folder / "metrics.jsonl").read_text().splitlines())
        return {line["iteration"]: line["values"]["loss"] or np.nan for line in lines}

    def one_shot_error(self, *device: object) -> float:
        features = self._folder / "one_shot.h5"
        flags = ["--model", self._net, "--weights", self._weights, "--blobs", "embedding,label", *device]
        self._stage.output_of(caffepy("extract_features", *flags, "--output", features))
        line = self._stage.output_of(Command(sys.executable, RECIPE / "one_shot.py", features))
        return float(re.findall(r"([\d.]+)%", line)[0]) / 100


def compare_losses(stage: Stage, gpu: dict[int, float], cpu: dict[int, float]) -> None:
    print_heads("iteration", "loss on the GPU", "on the CPU")
    iterations = sorted(gpu | cpu)
    for iteration in iterations:
        print_row(iteration, *(f"{run[iteration]:.4f}" if iteration in run else "-" for run in (gpu, cpu)))
    common = [iteration for iteration in iterations if iteration in gpu and iteration in cpu]
    if len(common) < 2:
        stage.fail("too few losses to compare")
    for iteration in common:
        tolerance = LOSS_TOLERANCE if iteration else FIRST_LOSS_TOLERANCE
        if not abs(gpu[iteration] - cpu[iteration]) <= tolerance * max(cpu[iteration], 1):
            stage.fail(f"the GPU's loss leaves the CPU's at iteration {iteration}")
            break
