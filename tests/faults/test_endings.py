"""Ways to end a run, crossed with its phases. Whatever happens, it resumes to the unbroken run's results."""

import random
import re
import shutil
import time
from contextlib import ExitStack, chdir
from typing import NamedTuple
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from caffepy import comm, logs
from caffepy.report import monitor
from caffepy.solver.snapshots import writer
from tests.faults.harms import DATA, SIDE_OUTPUTS, STOPS, WAYS, Trap
from tests.faults.running import long_case
from tests.support import cli
from tests.support.mpi import run_ranks
from tests.support.training import messages, saved_iterations, saved_weights, write_images

LAST = 20
# The iteration at which each phase is hit. Tests come every 4 iterations, and snapshots every 6.
PHASES = {"start": 0, "forward": 3, "backward": 7, "test": 4, "verification": 8, "snapshot": 5}

# Merged, these small updates would wait for the end of the step, unlike those of a real net.
NET = """
disable_pass: "merge_updates"
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TRAIN }}
  transform_param {{ scale: 0.01 mirror: true }}
  data_param {{ source: "train_lmdb" batch_size: 4 shuffle: true }} }}
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TEST }}
  transform_param {{ scale: 0.01 }} data_param {{ source: "test_lmdb" batch_size: 4 }} }}
layer {{ name: "bn" type: "BatchNorm" bottom: "data" top: "bn" batch_norm_param {{ sync: {sharded} }} }}
layer {{ name: "early" type: "Python" bottom: "bn" top: "early" {tripwire} }}
layer {{ name: "embed" type: "InnerProduct" bottom: "early" top: "embed"
  inner_product_param {{ num_output: 6 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "late" type: "{late}" bottom: "embed" top: "late" {late_fields} }}
layer {{ name: "drop" type: "Dropout" bottom: "late" top: "drop" }}
layer {{ name: "head" type: "InnerProductSoftmaxWithLoss" bottom: "drop" bottom: "label" top: "loss"
  need_model_parallel: {sharded} inner_product_param {{ num_output: 5 weight_filler {{ type: "xavier" }} }} }}
"""
TRIPWIRE = 'python_param { module: "tests.faults.harms" layer: "Tripwire" }'
SOLVER = f"""
net: "net.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "multistep" gamma: 0.5 stepvalue: [4, 9]
max_iter: {LAST} random_seed: 7 display: 2 average_loss: 5 snapshot: 6 snapshot_prefix: "saved/run"
test_interval: 4 test_iter: 3 test_initialization: false verification {{ pairs: "pairs.txt" blob: "embed" }}
metrics_file: "metrics.jsonl" tensorboard_dir: "board"
"""


class Job(NamedTuple):
    is_sharded: bool  # so that the ranks exchange values inside layers
    has_python_backward: bool  # without it, weights are updated during backward
    iter_size: int


class Case(NamedTuple):
    way: str
    phase: str
    rank: int
    job: Job


class Ending(NamedTuple):
    status: int
    log: str
    saved: list[int]


def cross(ranks, phases_for_each_way):
    """Every way comes that often, and the phases come in turn."""
    choices = random.Random(ranks)
    phases = choices.sample(list(PHASES), len(PHASES))
    for number, way in enumerate(WAYS):
        # The files of metrics are opened after the start.
        possible = [p for p in phases if p != "start" or way not in SIDE_OUTPUTS or way.startswith("log")]
        for phase in (possible * 2)[number % len(possible) :][: min(phases_for_each_way, len(possible))]:
            job = Job(choices.random() < 0.5, phase == "backward", choices.choice([1, 1, 2]))
            yield Case(way, phase, 0 if way in SIDE_OUTPUTS else choices.randrange(ranks), job)


def write_inputs(folder):
    write_images(folder / "train_lmdb", 50)
    write_images(folder / "test_lmdb", 30, seed=1)
    (folder / "photos").mkdir()
    (folder / "saved").mkdir()
    for index, photo in enumerate(np.random.default_rng(0).integers(0, 256, (20, 10, 10, 3), np.uint8)):
        cv2.imwrite(str(folder / f"photos/{index}.png"), photo)
    pairs = (f"photos/{2 * k}.png photos/{2 * k + 1}.png {k % 2}\n" for k in range(10))
    (folder / "pairs.txt").write_text("".join(pairs))


def make_folder(inputs, name, job):
    folder, sharded = inputs.with_name(name), str(job.is_sharded).lower()
    if comm.world().rank == 0:
        shutil.copytree(inputs, folder)
        late = ("Python", TRIPWIRE) if job.has_python_backward else ("TanH", "")
        net = NET.format(sharded=sharded, tripwire=TRIPWIRE, late=late[0], late_fields=late[1])
        (folder / "net.prototxt").write_text(net)
        (folder / "solver.prototxt").write_text(f"{SOLVER} iter_size: {job.iter_size}")
    comm.world().barrier()
    return folder


def train():
    done = cli.run("train", "--cpu", "--solver", "solver.prototxt", "--snapshot", "auto", status=None)
    comm.world().barrier()
    return done


def results(*logs):
    """The final weights, and what was logged last of each iteration's losses, rates, tests and scores."""
    values, iteration = {}, None
    for line in messages("".join(logs), "I"):
        line = re.sub(r" \(\S+ iter/s.*\)", "", line)
        iteration = int(found[1]) if (found := re.search(r"[Ii]teration (\d+)", line)) else iteration
        if found := re.match(r"(.*?)(?: = |: accuracy)(.*)", line):
            values[iteration, found[1]] = found[2]
    return saved_weights(f"saved/run_iter_{LAST}.caffemodel").tolist(), values


def harmed_run(case):
    fill_gaps = writer.fill_gaps

    def trapped_fill(*arguments):
        Trap.reach("snapshot")
        return fill_gaps(*arguments)

    def harm():
        time.sleep(0.05 * (case.way in SIDE_OUTPUTS))  # They open their files in the background.
        WAYS[case.way](repairs)

    with ExitStack() as repairs, patch.object(writer, "fill_gaps", trapped_fill):
        if comm.world().rank == case.rank:
            Trap.phase, Trap.iteration, Trap.harm = case.phase, PHASES[case.phase], harm
        done = train()
    assert Trap.phase is None, f"{case} never happened"
    while logs._aside and not logs._aside.wait(1):
        pass
    comm.world().barrier()
    return Ending(done.status, done.stderr, saved_iterations("saved"))


def run_cases(inputs, cases):
    monitor._SECONDS_TO_FINISH = logs._PATIENCE_SECONDS = 0.5
    unbroken, outcomes = {}, []
    for number, case in enumerate(cases):
        if case.job not in unbroken:
            with chdir(make_folder(inputs, f"unbroken {number}", case.job)):
                unbroken[case.job] = results(train().stderr)
        with chdir(make_folder(inputs, f"case {number}", case.job)):
            ending = harmed_run(case)
            resumed = train()
            assert resumed.status == 0, (case, resumed.stderr)
            outcomes.append((ending, results(resumed.stderr), unbroken[case.job]))
    return outcomes


def check_ending(case, endings):
    (status, text, saved), at = endings[0], PHASES[case.phase] + (case.phase == "snapshot")
    warnings, errors = ("\n".join(messages("".join(e.log for e in endings), kind)) for kind in "WE")
    assert {ending.status for ending in endings} == {status}
    if case.way in STOPS:
        assert status == 0 and "Optimization stopped early." in text
        assert saved == [] if case.phase == "start" else at <= saved[-1] <= at + 3
    elif case.way == "SIGHUP":
        assert status == 0 and saved[-1] == LAST
        assert any(at < iteration <= at + 3 for iteration in saved)
    elif case.way in SIDE_OUTPUTS:
        assert status == 0 and saved[-1] == LAST
        assert case.way.startswith("log") or warnings.count(f"{case.way.split()[0]}: cannot write") == 1
    elif case.way == "prototxt gone" and case.phase != "start":
        assert status == 0 and saved[-1] == LAST
    elif case.phase == "start" and case.way != "snapshot folder gone":
        assert status == 1 and errors and saved == [] and "Iteration" not in text
    elif case.way == "photos gone" or (case.way, case.phase) == ("exception", "verification"):
        assert status == 0 and saved[-1] == LAST and warnings.count("Verification of pairs failed") == 1
    elif case.way in DATA:
        assert status == 1 and f"{case.way.split()[0]}_lmdb" in errors and at <= saved[-1] < LAST
    elif case.way == "exception" and case.phase != "snapshot":
        assert status == 1 and "made to fail" in errors and saved[-1] == at
    else:
        # A snapshot that is being published may find the folder gone before a file has taken its place.
        assert status == 1 and re.search(r"saved.*(cannot be written|folder saved does not exist)", errors)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "phases_for_each_way",
    [pytest.param(2, marks=pytest.mark.slow), pytest.param(len(PHASES), marks=long_case)],
)
def test_every_run_resumes_to_the_unbroken_runs_results(ranks, phases_for_each_way, tmp_path):
    cases = list(cross(ranks, phases_for_each_way))
    assert {case.way for case in cases} == set(WAYS) and {case.phase for case in cases} == set(PHASES)
    (inputs := tmp_path / "inputs").mkdir()
    write_inputs(inputs)
    by_rank = run_ranks(ranks, run_cases, inputs, cases, env={"OMP_NUM_THREADS": "1"}, timeout=900)
    for case, outcomes in zip(cases, zip(*by_rank, strict=True), strict=True):
        ending, (weights, values), (unbroken_weights, unbroken_values) = outcomes[0]
        print(case, ending.status, ending.saved)
        check_ending(case, [ending for ending, _, _ in outcomes])
        assert weights == unbroken_weights
        assert values and values.items() <= unbroken_values.items()
