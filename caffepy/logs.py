"""Log lines on stderr with Caffe's four-field prefix, which its parsing scripts count on."""

import atexit
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TextIO

from caffepy.side_output import SideOutput
from caffepy.urls import without_secrets

_PATIENCE_SECONDS = 1.0
_SECONDS_BETWEEN_WAITS = 0.1
_SECONDS_AT_EXIT = 5.0

_muted = False
_may_block = True
_aside: SideOutput | None = None
_lost_lines = 0
_waited_at = 0.0
_is_stuck = False  # the last wait was in vain


def mute(muted: bool = True) -> None:
    """Drops information and warnings, as every rank but the first does. Errors still show."""
    global _muted
    _muted = muted


@contextmanager
def silenced() -> Iterator[None]:
    was_muted = _muted
    mute()
    try:
        yield
    finally:
        mute(was_muted)


@contextmanager
def never_blocking() -> Iterator[None]:
    """If stderr takes no more, lines wait in memory and the caller goes on."""
    global _may_block
    before, _may_block = _may_block, False
    try:
        yield
    finally:
        _may_block = before
        catch_up()


def show(write: Callable[[], object]) -> None:
    """Calls something that writes to stderr, in its turn among the log's lines."""
    global _aside, _is_stuck
    if not (_aside and _aside.is_behind):
        _is_stuck = False
        if _may_block:
            with suppress(OSError):
                write()
            return
    _aside = _aside or SideOutput(on_failure=lambda error: None)
    if not _aside.submit(write):
        _count_lost_line()
    # A line should be out before a crash, but waiting for each one of a flood would slow training.
    if time.monotonic() - _waited_at > _SECONDS_BETWEEN_WAITS:
        catch_up()


def catch_up() -> None:
    """Waits a moment for what is still to be written, unless stderr is known to take nothing."""
    global _is_stuck, _waited_at
    if _aside and _aside.is_behind and not _is_stuck:
        _is_stuck = not _aside.wait(_PATIENCE_SECONDS)
        _waited_at = time.monotonic()


def info(message: str) -> None:
    if not _muted:
        _write("I", message)


def warning(message: str, *, every_rank: bool = False) -> None:
    if every_rank or not _muted:
        _write("W", message)


def error(message: str) -> None:
    _write("E", message)
    catch_up()


def _write(severity: str, message: str) -> None:
    caller = sys._getframe(2)
    place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
    prefix = f"{severity}{datetime.now():%m%d %H:%M:%S.%f} {os.getpid():5d} {place}] "
    text = "".join(f"{prefix}{line}\n" for line in without_secrets(message).split("\n"))
    show(functools.partial(_send, sys.stderr, prefix, text))


def _send(stream: TextIO, prefix: str, text: str) -> None:
    """A log that cannot be written, as when its reader has left or its disk is full, ends nothing."""
    global _lost_lines
    apology = f"\nW{prefix[1:]}Up to {_lost_lines} messages could not be written to this log.\n"
    try:
        # One write, so that lines from several ranks do not interleave.
        stream.write(apology + text if _lost_lines else text)
        stream.flush()
        _lost_lines = 0
    except (OSError, ValueError, AttributeError):  # The stream may also be closed, or None.
        _count_lost_line()


def _count_lost_line() -> None:
    global _lost_lines
    _lost_lines += 1


@atexit.register
def _abandon_a_broken_stream() -> None:
    """Python flushes stderr as it exits. That would wait for ever, or fail and change the status."""
    if _lost_lines or (_aside and not _aside.wait(_SECONDS_AT_EXIT)):
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115


def _forget_thread() -> None:
    global _aside, _may_block
    _aside, _may_block = None, True


os.register_at_fork(after_in_child=_forget_thread)
