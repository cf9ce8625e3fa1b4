"""Runs `caffepy` commands in tests."""

import contextlib
import io
import os
import subprocess
import sys
from dataclasses import dataclass

from caffepy.cli.main import main
from tests.support import mpi
from tests.support.paths import python_path


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str


def run(*words, status=0):
    """Runs a command in this process, which is quick, and checks its status unless that is None."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            actual = main([str(word) for word in words])
        except SystemExit as stop:
            actual = stop.code
    assert status in (actual, None), f"status {actual}, expected {status}\n{stderr.getvalue()}"
    return Result(actual, stdout.getvalue(), stderr.getvalue())


def refused(*words):
    """Runs a command that must end with status 1, and gives the text of its error lines."""
    lines = run(*words, status=1).stderr.splitlines()
    message = "\n".join(line.partition("] ")[2] for line in lines if line.startswith("E"))
    assert message
    return message


def spawn(*words, ranks=None, status=0, cwd=None, env=None, timeout=120):
    """Runs a command in a new process, or under mpirun if `ranks` is given, and checks its status."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        [*mpi.launcher(ranks or 1), sys.executable, "-m", "caffepy", *map(str, words)],
        cwd=cwd,
        env=mpi.environment({"PATH": path, "PYTHONPATH": python_path(), **(env or {})}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, f"status {done.returncode}, expected {status}\n{done.stderr}"
    return Result(done.returncode, done.stdout, done.stderr)
