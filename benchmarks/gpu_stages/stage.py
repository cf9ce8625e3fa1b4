"""A stage as the report sees it, and as it sees itself."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
SECONDS_TO_CONCLUDE = 3  # a stage stops its work this long before it is killed


@dataclass(frozen=True)
class Settings:
    scratch: Path  # shared by the stages
    rehearse: bool
    omniglot: Path | None  # the folder with the zips


def quoted(output: str, last_lines: int = 60) -> str:
    """The end of a program's output, as a Markdown block that nothing in it can close."""
    text = "\n".join(output.strip().splitlines()[-last_lines:])
    fence = "```" + max(re.findall("`+", text), key=len, default="")
    return f"{fence}\n{text}\n{fence}"


class Command:
    """A running program. It writes to files, since a child that outlived it would hold a pipe open."""

    def __init__(self, *words: object, own_group: bool = False) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._stdout, self._stderr = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                list(map(str, words)),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=own_group,
            )

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    def wait(self, seconds: float) -> int | None:
        """Its status, or None if it still runs."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, seconds))
        return self.process.returncode


class StageProcess(Command):
    """On leaving the `with`, it is killed with all that it started."""

    def __init__(self, name: str, settings: Settings, seconds: float) -> None:
        self._seconds, deadline = seconds, time.monotonic() + seconds - SECONDS_TO_CONCLUDE
        words = [name, deadline, settings.scratch, settings.rehearse, settings.omniglot or ""]
        python = [sys.executable, "-u", "-X", "faulthandler"]
        super().__init__(*python, Path(__file__).parent, *words, own_group=True)

    def finish(self) -> tuple[bool, str]:
        """Whether it passed, and its part of the report."""
        status = self.wait(self._seconds)
        parts = [self.stdout.strip()]
        if status is None:
            parts.append(f"Stopped after {self._seconds:.0f} s. Give it longer with --stages or --minutes.")
        if status and status < 0:
            parts.append(f"Killed by {signal.Signals(-status).name}.")
        if status != 0 and self.stderr.strip():
            parts.append(quoted(self.stderr))
        return status == 0, "\n\n".join(filter(None, parts))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._folder.cleanup()


@dataclass
class Stage:
    name: str
    deadline: float  # by time.monotonic, which all processes of a machine share
    settings: Settings
    has_failed: bool = False

    @staticmethod
    def from_words(name: str, deadline: str, scratch: str, rehearse: str, omniglot: str) -> "Stage":
        settings = Settings(Path(scratch), rehearse == "True", Path(omniglot) if omniglot else None)
        return Stage(name, float(deadline), settings)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def fail(self, what: str, output: str = "") -> None:
        """The stage goes on."""
        self.has_failed = True
        print(f"\n**FAILED: {what}**\n")
        if output.strip():
            print(quoted(output), end="\n\n")

    def output_of(self, command: Command) -> str:
        """Waits for a command that the stage cannot go on without."""
        status = command.wait(self.seconds_left)
        if status != 0:
            how = "ran out of time" if status is None else f"ended with status {status}"
            self.fail(f"a command {how}", f"{command.stdout}{command.stderr}\n$ {command.process.args}")
            sys.exit(1)
        return command.stdout


def caffepy(*words: object) -> Command:
    return Command(sys.executable, "-m", "caffepy", *words)
