"""Signals as requests, which the solver serves between two steps."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Literal

Effect = Literal["stop", "snapshot", "none"]


class Requests:
    """What has been asked of this rank since it last told the others."""

    def __init__(self) -> None:
        self._pending: set[Effect] = set()
        self._interrupted = False

    def add(self, effect: Effect) -> None:
        self._pending.add(effect)

    def take(self) -> tuple[bool, bool]:
        """Whether to stop, and whether to snapshot."""
        pending, self._pending = self._pending, set()
        return "stop" in pending, "snapshot" in pending

    def wants_stop(self) -> bool:
        return "stop" in self._pending

    @contextmanager
    def from_signals(self, sigint: Effect = "stop", sighup: Effect = "snapshot") -> Iterator[None]:
        """SIGTERM and SIGUSR1, a scheduler's warnings, always stop. A second Ctrl-C does not wait."""
        effects: dict[int, Effect] = {
            signal.SIGINT: sigint,
            signal.SIGHUP: sighup,
            signal.SIGTERM: "stop",
            signal.SIGUSR1: "stop",
        }

        def handle(number: int, frame: FrameType | None) -> None:
            if number == signal.SIGINT and sigint == "stop":
                if self._interrupted:
                    raise KeyboardInterrupt
                self._interrupted = True
            self.add(effects[number])

        previous = {number: signal.signal(number, handle) for number in effects}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
