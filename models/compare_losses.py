"""Trains the recipes of distillation/, light/ and metric/ with three seeds, and prints their results.

Run it in the checkout, with Fashion-MNIST in data/mnist (models/README.md) and the ORL faces in data/orl
(docs/recipe.md). Runs are kept in snapshots/losses, and those that are finished are not repeated.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from caffepy.schema import read_solver, to_text

RUNS = Path("snapshots/losses")
TEACHER = "snapshots/teacher_iter_1800.caffemodel"  # as models/distillation/net.prototxt names these two
STORED = "data/mnist/top3.h5"
SEEDS = (1, 2, 3)


class Run(NamedTuple):
    solver: str
    stage: str = ""
    seed: int = 1

    @property
    def prefix(self) -> Path:
        return RUNS / f"{self.solver.replace('/', '_')}_{self.stage}_{self.seed}"

    @property
    def metrics(self) -> Path:
        return self.prefix.with_suffix(".jsonl")


TEACHING = Run("distillation/teacher_solver")
TABLES = {
    "Fashion-MNIST, test accuracy": {
        "student, labels alone (full softmax)": Run("distillation/solver"),
        "with dense targets": Run("distillation/solver", "dense"),
        "with stored top-3 targets": Run("distillation/solver", "sparse"),
        "with feature mimicry": Run("distillation/solver", "features"),
        "light softmax, fixed table": Run("light/solver", "fixed"),
        "light softmax, reallocated": Run("light/solver"),
    },
    "ORL, verification accuracy on unseen people": {
        "LVQ, hinge": Run("metric/solver", "lvq"),
        "LVQ, ratio (GLVQ)": Run("metric/solver", "glvq"),
        "triplet, batch-hard": Run("metric/solver", "batch_hard"),
        "triplet, semi-hard": Run("metric/solver", "semi_hard"),
        "ArcFace": Run("metric/solver", "arcface"),
    },
}


def caffepy(log: Path, *words: object) -> None:
    with log.open("w") as file:
        if subprocess.run([sys.executable, "-m", "caffepy", *map(str, words)], stderr=file).returncode:
            sys.exit(f"{log}: {log.read_text().splitlines()[-1]}")


def train(run: Run, device: list[str]) -> None:
    solver, unfinished = read_solver(f"models/{run.solver}.prototxt"), run.prefix.with_suffix(".part")
    unfinished.unlink(missing_ok=True)
    solver.random_seed, solver.metrics_file = run.seed, str(unfinished)
    solver.snapshot_after_train = run == TEACHING
    solver.train_state.stage.extend(filter(None, [run.stage]))
    path = run.prefix.with_suffix(".prototxt")
    path.write_text(to_text(solver))
    caffepy(run.prefix.with_suffix(".log"), "train", "--solver", path, *device)
    if run == TEACHING:
        model = ["--model", solver.net, "--weights", TEACHER, "--blob", "logits"]
        form = ["--top-k", 3, "--temperature", 4, "--output", STORED]
        caffepy(RUNS / "soft_targets.log", "soft_targets", *model, *form, *device)
    unfinished.rename(run.metrics)


def accuracy(run: Run) -> float:
    records = map(json.loads, run.metrics.read_text().splitlines())
    return 100 * float([record for record in records if record["scope"] != "train"][-1]["values"]["accuracy"])


def all_runs() -> Iterator[Run]:
    yield TEACHING
    yield from (
        run._replace(seed=seed) for rows in TABLES.values() for run in rows.values() for seed in SEEDS
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", help="train on this GPU and not on the CPU")
    parser.add_argument("--runs", type=int, help="stop after this many trainings")
    args = parser.parse_args()
    RUNS.mkdir(parents=True, exist_ok=True)
    pending = [run for run in all_runs() if not run.metrics.exists()]
    for run in pending[: args.runs]:
        print(f"Training {run.prefix.name}", file=sys.stderr)
        train(run, ["--gpu", args.gpu] if args.gpu else ["--cpu"])
    if len(pending[: args.runs]) < len(pending):
        return
    print(f"The teacher's test accuracy is {accuracy(TEACHING):.2f}%.")
    for title, rows in TABLES.items():
        print(f"\n| {title} (%) | mean | seeds 1, 2, 3 |\n| --- | --- | --- |")
        for name, run in rows.items():
            results = [accuracy(run._replace(seed=seed)) for seed in SEEDS]
            print(f"| {name} | {statistics.mean(results):.2f} | {', '.join(f'{x:.2f}' for x in results)} |")


if __name__ == "__main__":
    main()
