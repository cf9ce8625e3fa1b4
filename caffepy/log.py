"""Log lines on stderr with Caffe's four-field prefix, which its parsing scripts count on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from types import ModuleType

from caffepy.urls import without_secrets

_muted = False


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


def info(message: str) -> None:
    if not _muted:
        _write("I", message)


def warning(message: str, *, every_rank: bool = False) -> None:
    if every_rank or not _muted:
        _write("W", message)


def error(message: str) -> None:
    _write("E", message)


def _write(severity: str, message: str) -> None:
    caller = sys._getframe(2)
    place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
    prefix = f"{severity}{datetime.now():%m%d %H:%M:%S.%f} {os.getpid():5d} {place}] "
    # One write, so that lines from several ranks do not interleave.
    sys.stderr.write("".join(f"{prefix}{line}\n" for line in without_secrets(message).split("\n")))
    sys.stderr.flush()


class _CallableLog(ModuleType):
    """pycaffe's function `caffe.log(message)` has this module's name."""

    def __call__(self, message: str) -> None:
        if not _muted:
            _write("I", message)


sys.modules[__name__].__class__ = _CallableLog
