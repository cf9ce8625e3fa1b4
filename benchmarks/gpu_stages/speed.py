"""The stages that time training beside PyTorch."""

import importlib.util
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple

from peers.process import INDUCTOR_CACHE
from peers.turns import print_heads, print_row

from caffepy.devices.cuda.discovery import describe
from gpu_stages.jobs import BATCH_SIZES, BYTES_FOR_A_JOB, batch_size, face_classes, job_folder
from gpu_stages.stage import Stage
from gpu_stages.trainers import CAFFEPY, COMPILED, EAGER, OURS, UNFUSED, Timing, compile_ahead, measure

PRECISIONS = ["BF16", "TF32"]
SECONDS_TIMED = 1.2
FIRST_LOSS_TOLERANCE = 0.05
BYTES_FOR_UNTIMED_STAGES = 8 << 30  # which the warm-up leaves free on the card
SPAWN = multiprocessing.get_context("spawn")
HAS_TORCH = importlib.util.find_spec("torch") is not None

os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(INDUCTOR_CACHE))


class Case(NamedTuple):
    net: str
    precision: str
    framework: str


def iresnet50(stage: Stage) -> None:
    print(f"models/iresnet50, with an ArcFace head of {face_classes(stage.settings):,} classes.")
    compare(stage, ["iresnet50"], ["BF16"] if stage.settings.rehearse else PRECISIONS)


def nets(stage: Stage) -> None:
    if stage.settings.rehearse:
        compare(stage, ["lenet"], ["TF32"])
    else:
        compare(stage, list(BATCH_SIZES)[1:], PRECISIONS)


def warm_up(stage: Stage) -> None:
    """Compiles PyTorch's nets, so that the timed stages find them in its cache."""
    os.nice(19)
    card_bytes = describe(0).memory_bytes
    workers = (card_bytes - BYTES_FOR_UNTIMED_STAGES) // BYTES_FOR_A_JOB
    if not HAS_TORCH or workers < 1:
        return
    share, rehearse = BYTES_FOR_A_JOB / card_bytes, stage.settings.rehearse
    with ProcessPoolExecutor(workers, SPAWN) as pool:
        compilations = [
            pool.submit(compile_ahead, job_folder(name, stage.settings), precision, share, rehearse)
            for precision, name in product(PRECISIONS, BATCH_SIZES)
            if not rehearse or (name, precision) == ("lenet", "TF32")
        ]
    for compilation in compilations:
        compilation.result()


def in_order_of_worth(names: list[str], precisions: list[str]) -> list[Case]:
    """Those that may compile for a minute go last."""
    return [
        Case(name, precision, framework)
        for frameworks in ((UNFUSED, EAGER), (CAFFEPY, COMPILED))
        for precision, name, framework in product(precisions, names, frameworks)
        if HAS_TORCH or framework in OURS
    ]


class Worker:
    """A process that measures cases, so that a crash or a hang costs only one of them."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def measure(self, stage: Stage, case: Case, seconds_allowed: float) -> Timing:
        self._pool = self._pool or ProcessPoolExecutor(1, SPAWN)
        job, rehearse = job_folder(case.net, stage.settings), stage.settings.rehearse
        seconds = 0 if rehearse else SECONDS_TIMED
        timing = self._pool.submit(measure, job, case.framework, case.precision, seconds, rehearse)
        return timing.result(min(seconds_allowed, stage.seconds_left))

    def close(self) -> None:
        if self._pool:
            for process in list(self._pool._processes.values()):  # public as kill_workers from Python 3.14
                process.kill()
            self._pool.shutdown()
        self._pool = None


def compare(stage: Stage, names: list[str], precisions: list[str]) -> None:
    timings: dict[Case, Timing] = {}
    late: list[Case] = []
    ours, theirs, seconds_for_one = Worker(), Worker(), stage.seconds_left / 2
    for case in in_order_of_worth(names, precisions):
        worker = ours if case.framework in OURS else theirs
        if stage.seconds_left < 2 * SECONDS_TIMED:
            late.append(case)
            continue
        try:
            timings[case] = worker.measure(stage, case, seconds_for_one)
        except TimeoutError:
            late.append(case)
            worker.close()
        except Exception as error:
            stage.fail(", ".join(case), "".join(traceback.format_exception(error.__cause__ or error)))
            worker.close()
        ours.close()  # PyTorch's process is kept, since it takes seconds to start
    print_table(stage, names, precisions, timings)
    theirs.close()
    if not HAS_TORCH:
        print("\nPyTorch is not installed, so there is nothing to compare with.")
    if late:
        cases = "; ".join(", ".join(case) for case in late)
        print(f"\nNot finished in time, so run `--stages {stage.name}` by itself: {cases}.")
    if not any(case.framework in OURS for case in timings):
        stage.fail("caffepy was not timed")


def print_table(stage: Stage, names: list[str], precisions: list[str], timings: dict[Case, Timing]) -> None:
    speeds = ["caffepy, samples/s", "without fusion", "PyTorch eager", "compiled"]
    speeds += ["times eager", "times compiled"]
    print_heads("net", "batch", "precision", *speeds, "caffepy, MiB", "eager, MiB", "first losses")
    disagreeing = []
    for name, precision in product(names, precisions):
        batch = batch_size(name, stage.settings)
        row = [timings.get(Case(name, precision, framework)) for framework in (*OURS, EAGER, COMPILED)]
        fused, unfused, eager, compiled = row
        ours = fused or unfused
        losses = [each.first_loss for each in row if each]
        print_row(
            name,
            batch,
            precision,
            *(f"{batch / each.seconds:,.0f}" if each else "-" for each in row),
            *(f"{each.seconds / ours.seconds:.2f}" if ours and each else "-" for each in (eager, compiled)),
            *(f"{each.bytes_taken >> 20:,}" if each else "-" for each in (ours, eager)),
            ", ".join(f"{loss:.3f}" for loss in losses),
        )
        if not all(abs(loss - losses[0]) <= FIRST_LOSS_TOLERANCE * losses[0] for loss in losses):
            disagreeing.append(f"{name} in {precision}")
    if disagreeing:
        stage.fail(f"the first losses differ for {', '.join(disagreeing)}")
