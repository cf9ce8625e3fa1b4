"""Signals as requests, which the solver serves between two steps."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Literal

Effect = Literal["stop", "snapshot", "none"]


@dataclass
class Requests:
    stop: bool = False
    snapshot: bool = False

    @contextmanager
    def from_signals(self, sigint: Effect = "stop", sighup: Effect = "snapshot") -> Iterator[None]:
        """SIGTERM and SIGUSR1, a scheduler's warnings, always stop. A second Ctrl-C does not wait."""
        effects: dict[int, Effect] = {
            signal.SIGINT: sigint,
            signal.SIGHUP: sighup,
            signal.SIGTERM: "stop",
            signal.SIGUSR1: "stop",
        }
        interrupted = False

        def handle(number: int, frame: FrameType | None) -> None:
            nonlocal interrupted
            if number == signal.SIGINT and sigint == "stop":
                if interrupted:
                    raise KeyboardInterrupt
                interrupted = True
            self.stop |= effects[number] == "stop"
            self.snapshot |= effects[number] == "snapshot"

        previous = {number: signal.signal(number, handle) for number in effects}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
