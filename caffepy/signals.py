"""Signals as requests, which a run serves where it is safe to."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, Literal

Effect = Literal["stop", "snapshot", "none"]

# What schedulers send before they kill a job.
WARNINGS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# How long one piece of abandonable work may take before a stop breaks into it.
PATIENCE_SECONDS = 3.0
# It wakes a main thread that is blocked. Without a handler it does nothing, so a late one is harmless.
_REMINDER = signal.SIGURG


class Stopped(BaseException):
    """Leaves work that a stop has cut short. Like KeyboardInterrupt, it passes `except Exception`."""


class SecondInterrupt(KeyboardInterrupt):
    """The user will not wait for a snapshot."""


class Requests:
    """Those made of this rank."""

    def __init__(self) -> None:
        self.stop = self.snapshot = False
        self._stopped_by: int | None = None
        self._abandonable_since: float | None = None

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        """Around work that involves no other rank. If it is slow and a stop is waiting, it raises Stopped."""
        self._abandonable_since = time.monotonic()
        try:
            yield
        finally:
            self._abandonable_since = None

    @contextmanager
    def from_signals(self, sigint: Effect = "stop", sighup: Effect = "snapshot") -> Iterator[None]:
        """A scheduler's warnings always stop. A second Ctrl-C does not wait."""
        effects: dict[int, Effect] = {signal.SIGINT: sigint, signal.SIGHUP: sighup}
        with self._handling(effects | dict.fromkeys(WARNINGS, "stop")):
            yield

    @contextmanager
    def deferring(self, *numbers: int) -> Iterator[None]:
        """A signal that would end a script asks for a stop, and has its usual effect after the block."""
        usual = (signal.SIG_DFL, signal.default_int_handler)
        try:
            with self._handling({number: "stop" for number in numbers if signal.getsignal(number) in usual}):
                yield
        finally:
            number, self._stopped_by, self.stop = self._stopped_by, None, False
        if number:
            signal.raise_signal(number)

    @contextmanager
    def _handling(self, effects: Mapping[int, Effect]) -> Iterator[None]:
        if not _is_main_thread():
            yield
            return
        is_over, process = threading.Event(), os.getpid()
        previous: dict[int, Any] = {}

        def handle(number: int, frame: FrameType | None) -> None:
            if os.getpid() != process:  # A Python layer's worker, which must still end when told to.
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            self.snapshot |= effects[number] == "snapshot"
            if effects[number] != "stop":
                return
            if number == self._stopped_by == signal.SIGINT:
                raise SecondInterrupt
            self.stop, self._stopped_by = True, number
            if _REMINDER not in previous:
                previous[_REMINDER] = signal.signal(_REMINDER, self._abandon_slow_work)
                threading.Thread(target=_remind, args=[is_over.wait], daemon=True).start()

        for number in effects:
            previous[number] = signal.signal(number, handle)
        try:
            yield
        finally:
            is_over.set()
            for number, handler in list(previous.items()):
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _abandon_slow_work(self, number: int, frame: FrameType | None) -> None:
        since = self._abandonable_since
        if since is not None and time.monotonic() - since > PATIENCE_SECONDS:
            self._abandonable_since = time.monotonic()  # Cleaning up after it gets the same time.
            raise Stopped


@contextmanager
def exiting_on_termination() -> Iterator[None]:
    """SIGTERM unwinds the stack as Ctrl-C does, so that half-written files are removed."""

    def leave(number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one does not wait.
        raise SystemExit(128 + number)

    is_ours = _is_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if is_ours:
        signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_main_thread() -> bool:
    """Only that one gets signals."""
    return threading.current_thread() is threading.main_thread()


def _remind(wait_for_end: Callable[[float], bool]) -> None:
    while not wait_for_end(PATIENCE_SECONDS / 10):
        signal.pthread_kill(threading.main_thread().ident or 0, _REMINDER)
