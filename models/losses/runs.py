"""Trains and scores one variant with one seed. The scores are kept, so a finished run is not repeated."""

import contextlib
import json
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import numpy as np
from losses import data
from losses.scores import error_of_all_runs
from omniglot.one_shot import mistakes

from caffepy.cli.main import main
from caffepy.schema import read_solver

FOLDER = Path("snapshots/losses")
STORED_TARGETS = FOLDER / "top10.h5"  # as net.prototxt names it


@dataclass(frozen=True)
class Variant:
    name: str
    stage: str = ""
    settings: tuple[str, ...] = ()  # for --set
    solver: str = "models/losses/solver.prototxt"


@dataclass(frozen=True)
class Scores:
    """Errors, as shares. All but `known` are one-shot errors."""

    held_out: float
    evaluation: float
    one_shot: float
    known: float | None  # Triplets train no classifier.


@dataclass(frozen=True)
class Run:
    variant: Variant
    seed: int
    device: str  # --cpu, or --gpu=N

    def scores(self) -> Scores:
        if not self._file(".json").exists():
            self._train()
            scores = Scores(
                held_out=error_of_all_runs(*self._embed("held_out")),
                evaluation=error_of_all_runs(*self._embed("evaluation")),
                one_shot=float(mistakes(self._embed("one_shot")[0]).mean()),
                known=self._known_error(),
            )
            self._file(".json").write_text(json.dumps(asdict(scores)))
        return Scores(**json.loads(self._file(".json").read_text()))

    def store_targets(self) -> None:
        form = ["--top-k=10", "--temperature=2"]
        self._caffepy("soft_targets", *self._model(), "--blob=logits", *form, f"--output={STORED_TARGETS}")

    def _file(self, ending: str) -> Path:
        return FOLDER / f"{self.variant.name}_{self.seed}{ending}"

    def _model(self) -> list[str]:
        solver = read_solver(self.variant.solver)
        weights = self._file(f"_iter_{solver.max_iter}.caffemodel")
        return [f"--model={solver.net}", f"--weights={weights}"]

    def _train(self) -> None:
        FOLDER.mkdir(parents=True, exist_ok=True)
        for unfinished in FOLDER.glob(self._file("[._]*").name):
            unfinished.unlink()
        variant, start = self.variant, time.process_time()
        settings = [
            f"random_seed={self.seed}",
            f"snapshot_prefix={self._file('')}",
            f"metrics_file={self._file('.jsonl')}",
            # One test, at the end. --stage would reach only the train net.
            f"test_interval={read_solver(variant.solver).max_iter}",
            f'test_state=[{{stage: "{variant.stage}"}}]',
            "test_iter=[0]",
            "test_initialization=false",
            *variant.settings,
        ]
        flags = [f"--solver={variant.solver}", f"--stage={variant.stage}"]
        self._caffepy("train", *flags, *(f"--set={setting}" for setting in settings))
        print(f"Trained {self._file('')} in {time.process_time() - start:.0f} CPU seconds", file=sys.stderr)

    def _embed(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        source, features = f"data[1].data_param.source={data.FOLDER}/{part}_lmdb", self._file(".h5")
        # That stage has no head, whose labels these would not fit.
        flags = ["--stage=triplet", "--blobs=embedding,label", f"--set={source}", f"--output={features}"]
        self._caffepy("extract_features", *self._model(), *flags)
        with h5py.File(features) as file:
            embeddings, labels = file["embedding"][:], file["label"][:].ravel()
        features.unlink()
        return embeddings, labels

    def _known_error(self) -> float | None:
        records = map(json.loads, self._file(".jsonl").read_text().splitlines())
        tested = next(record["values"] for record in records if record["scope"] != "train")
        return 1 - tested["accuracy"] if "accuracy" in tested else None

    def _caffepy(self, *words: str) -> None:
        log = self._file(".log")
        with log.open("a") as file, contextlib.redirect_stderr(file):
            status = main([*words, self.device])
        if status:
            sys.exit(f"{log}: {log.read_text().splitlines()[-1]}")
