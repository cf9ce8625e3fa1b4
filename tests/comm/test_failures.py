import socket
import textwrap

import pytest

from caffepy.comm import verdict
from caffepy.comm.verdict import Heartbeat, Outcome
from tests.support.mpi import IS_OPEN_MPI, run_python
from tests.support.training import messages

HOST = socket.gethostname()


def errors_of(ranks, body):
    script = f"""
import os, signal, time
from caffepy import comm
from caffepy.errors import UserError
with comm.shared_fate():
    world = comm.world()
    world.activity.iteration, world.activity.task = 7, "training"
    world.barrier()
{textwrap.indent(textwrap.dedent(body), "    ")}
    world.barrier()
"""
    result = run_python(ranks, "-c", script, timeout=60)
    assert result.returncode == 1, result.stderr
    if IS_OPEN_MPI:  # whose launcher adds a report of its own
        return messages(result.stderr, "E")
    return [line.split("] ", 1)[-1] for line in result.stderr.splitlines()]


def test_a_mistake_that_all_ranks_meet_is_printed_once():
    assert errors_of(3, "raise UserError('net.prototxt:3: wrong')") == ["net.prototxt:3: wrong"]


def test_a_mistake_on_one_rank_ends_them_all():
    lines = errors_of(3, "if world.rank == 2: raise UserError('bad record')")
    assert lines == [f"rank 2 (on {HOST}), training at iteration 7: bad record"]


@pytest.mark.slow
def test_an_uncaught_exception_in_a_script_ends_all_ranks_with_one_traceback():
    script = "from caffepy import comm; 1 / (comm.world().rank - 1); comm.world().barrier()"
    result = run_python(2, "-c", script, timeout=60)
    assert result.returncode == 1
    assert result.stderr.count("ZeroDivisionError") == 1 and "rank 1" in result.stderr


@pytest.mark.parametrize("stopped", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_stopped_rank_is_named(stopped):
    (line,) = errors_of(
        2,
        f"""
        world.set_timeout(2)
        time.sleep(0.3)
        if world.rank == {stopped}: os.kill(os.getpid(), signal.SIGSTOP)
        """,
    )
    assert f"No heartbeat from rank {stopped} (on {HOST})" in line
    assert f"Waiting in a barrier, training at iteration 7: rank {1 - stopped}" in line


def test_a_rank_that_is_alive_but_stuck_is_named():
    (line,) = errors_of(2, "world.set_timeout(2)\nif world.rank == 1: time.sleep(100)")
    assert f"No progress on rank 1 (on {HOST})" in line and "iteration 7" in line


def test_a_rank_that_leaves_early_is_named_without_a_timeout():
    beats = {0: Heartbeat("training", "a barrier", 11.0), 1: Heartbeat(outcome=Outcome())}
    assert "ended early on rank 1 (on b)" in verdict.stall(beats, float("inf"), "ab").message


def test_ranks_that_wait_in_different_places_are_listed():
    beats = {0: Heartbeat("testing", "a barrier", 9.0), 1: Heartbeat("training", "bucket 2", 8.0)}
    assert verdict.stall(beats, 10.0, "ab") is None
    message = verdict.stall(beats, 5.0, "ab").message
    assert "a barrier, testing: rank 0 (on a)" in message and "bucket 2, training: rank 1 (on b)" in message
