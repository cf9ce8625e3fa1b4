"""Joining the job, and leaving it together."""

import atexit
import functools
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from caffepy import logs
from caffepy.comm.guard import AnotherRankFailed
from caffepy.comm.launcher import launch, start_mpi
from caffepy.comm.ranks import World
from caffepy.comm.verdict import Outcome
from caffepy.errors import UserError

_EXIT_SECONDS = 15
_outermost = threading.Lock()


@functools.cache
def world() -> World:
    """The job that this process belongs to. A process started alone never loads MPI."""
    launched = launch()
    if launched is None or launched.size == 1:
        return World()
    try:
        start_mpi(launched)
    except UserError:
        if launched.rank > 0:
            # Every rank meets this, and none can tell the others. Rank 0 gets the time to explain.
            time.sleep(2)
            raise SystemExit(1) from None
        raise
    from caffepy.comm.mpi_world import MpiWorld

    joined = MpiWorld()
    logs.mute(joined.rank > 0)
    atexit.register(_conclude, Outcome())
    sys.excepthook = _conclude_uncaught
    return joined


@contextmanager
def shared_fate() -> Iterator[None]:
    """Among several ranks, an exception on any of them is logged once and ends them all, by SystemExit.

    In a process started alone, and inside another such block, exceptions pass through.
    """
    if world().size == 1 or not _outermost.acquire(blocking=False):
        yield
        return
    try:
        yield
    except BaseException as error:
        raise SystemExit(_conclude(_outcome(error))) from None
    if status := _conclude(Outcome()):
        raise SystemExit(status)


def _conclude(outcome: Outcome) -> int:
    from caffepy.comm.mpi_world import MpiWorld

    job = world()
    assert isinstance(job, MpiWorld)
    status = job.watchdog.conclude(outcome)
    job.activity.ended = True
    if status:
        # A failed job may have left exchanges half done, on which MPI_Finalize could wait for ever.
        signal.alarm(_EXIT_SECONDS)
    return status


def _conclude_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    _conclude(_outcome(error))


def _outcome(error: BaseException) -> Outcome:
    if isinstance(error, SystemExit):
        return Outcome(error.code or 0) if isinstance(error.code, int | None) else Outcome(1, str(error.code))
    if isinstance(error, AnotherRankFailed):
        return Outcome(1)
    if isinstance(error, KeyboardInterrupt):
        return Outcome(128 + signal.SIGINT)
    if isinstance(error, BrokenPipeError):
        return Outcome(128 + signal.SIGPIPE)
    if isinstance(error, OSError) and error.filename:
        return Outcome(1, f"{error.filename}: {error.strerror}")
    if isinstance(error, UserError | OSError):
        return Outcome(1, str(error))
    return Outcome(1, "".join(traceback.format_exception(error)).rstrip())
