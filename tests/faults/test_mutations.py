"""Damaged input, through the real commands: each ends in a result or in one message, never in a traceback."""

import faulthandler
import itertools
import os
import pickle
import random
import re
import resource
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.faults.running import long_case
from tests.support import cli
from tests.support.mpi import run_ranks
from tests.support.training import messages, write_images, write_job

SECONDS_PER_CASE = 60
ADDRESS_SPACE = 8 << 30
WORDS = [b"0", b"-1", b"1", b"2", b"7", b"0.5", b"1e30", b"nan", b"2147483647", b"true", b'""', b"{", b"}"]
EXTREMES = [b"\x00" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\x01", b"7777777"]


def mutated_text(text, moves):
    """Mostly puts one value in another's place, so that the parser is passed and the checks are reached."""
    pieces = re.split(rb'(?<=: )("[^"]*"|\S+)', text)
    numbers = [at for at in range(1, len(pieces), 2) if pieces[at][:1].isdigit()]
    for _ in range(moves.randint(1, 2)):
        at = moves.choice(moves.choice([numbers, numbers, range(1, len(pieces), 2)]))
        if moves.random() < 0.15:
            pieces[at - 1] = moves.choice(pieces[::2])
        else:
            pieces[at] = moves.choice(moves.choice([WORDS, WORDS, pieces[1::2]]))
    return b"".join(pieces)


def mutated_bytes(content, moves):
    content = bytearray(content)
    telling = [index for index, byte in enumerate(content) if byte]
    for _ in range(moves.randint(1, 3)):
        at = telling[int(len(telling) * moves.random() ** 2)]
        new = moves.choice([moves.randbytes(1), moves.randbytes(1), moves.choice(EXTREMES), b""])
        content[at : at + (len(new) or moves.choice([1, 7, len(content)]))] = new
    return bytes(content)


def prepare():
    """Fills the working directory. Gives each file to damage, with the command that reads it."""
    write_images("lmdb", count=6)
    fields = {"weight_decay": 0.001, "iter_size": 1, "average_loss": 2, "display": 1, "test_interval": 1}
    fields |= {"lr_policy": '"step"', "gamma": 0.5, "stepsize": 1, "clip_gradients": 5, "comm_batch_size": 1}
    solver = write_job(".", "lmdb", 4, max_iter=1, test_iter=0, **fields)
    train = ("train", "--cpu", "--solver", solver)
    cli.run(*train)
    shutil.copy("run_iter_1.caffemodel", "weights.caffemodel")
    quick = ("time", "--cpu", "--iterations", 1, "--solver", solver)
    cases = {
        "net.prototxt": train,
        "solver.prototxt": quick,
        "weights.caffemodel": (*quick, "--weights", "weights.caffemodel"),
    }
    for backend, name in (("recordio", "a.recordio"), ("mxrecord", "a.rec"), ("webdataset", "a.tar")):
        cli.run("convert_dataset", "lmdb", name, "--backend", backend)
        cases[name] = ("convert_dataset", name, "output", "--backend", "lmdb")
    cases["a.idx"] = cases["a.rec"]

    files = []
    for number in range(4):
        pixels = np.random.default_rng(number).integers(0, 255, (8, 8, 3), np.uint8)
        files.append(cv2.imencode(".png", pixels)[1].tobytes())
        Path(f"{number}.png").write_bytes(files[-1])
    Path("list.txt").write_text("".join(f"{number}.png {number}\n" for number in range(4)))
    cases["list.txt"] = ("convert_imageset", "./", "list.txt", "output")
    Path("pairs.bin").write_bytes(pickle.dumps((files * 5, [True, False] * 5), protocol=2))
    model = ("--model", "net.prototxt", "--weights", "weights.caffemodel", "--blob", "fc")
    cases["pairs.bin"] = ("verify", "--cpu", *model, "--pairs", "pairs.bin")
    return cases


def run_mutations(count, seed):
    """Runs in a process of its own, which ends if a case exceeds its time."""
    cases = prepare()
    for command in cases.values():
        shutil.rmtree("output", ignore_errors=True)
        cli.run(*command)
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    outcomes, faults = Counter(), []
    for (name, command), number in itertools.product(cases.items(), range(count)):
        original = Path(name).read_bytes()
        mutate = mutated_text if name.endswith(".prototxt") else mutated_bytes
        damaged = mutate(original, random.Random(f"{seed} {name} {number}"))
        replace(name, damaged)
        shutil.rmtree("output", ignore_errors=True)
        os.write(2, f"{name} {number}\n".encode())
        faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
        try:
            result = cli.run(*command, status=None)
            assert result.status == bool(messages(result.stderr, "E")), result.stderr
            outcomes[name, result.status] += 1
        except Exception as error:
            Path(f"{name}.{number}").write_bytes(damaged)
            faults.append(f"{Path.cwd()}/{name}.{number}: {error!r:.300}")
        faulthandler.cancel_dump_traceback_later()
        replace(name, original)
    return outcomes, faults


def replace(name, content):
    """By a new file, since the old one may still be mapped."""
    Path("new").write_bytes(content)
    Path("new").replace(name)


@pytest.mark.parametrize(
    ("count", "seed"), [pytest.param(12, 0, marks=pytest.mark.slow), pytest.param(400, 1, marks=long_case)]
)
def test_damaged_input_gives_a_result_or_a_message(count, seed, tmp_path):
    env = {"CAFFEPY_STORE": str(tmp_path / "store"), "OMP_NUM_THREADS": "1"}
    ((outcomes, faults),) = run_ranks(1, run_mutations, count, seed, cwd=tmp_path, env=env, timeout=900)
    print(*(f"{name}, status {status}: {n}" for (name, status), n in sorted(outcomes.items())), sep="\n")
    assert not faults, "\n".join(faults)
    assert all(outcomes[name, 1] for name, _ in outcomes), "every reader should have met damage"
    assert outcomes["solver.prototxt", 0] and outcomes["weights.caffemodel", 0], (
        "some damage should get past the parsers"
    )
