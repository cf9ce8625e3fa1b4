"""A training job in processes of its own, for a test to watch and to harm."""

import os
import re
import threading
import time
from contextlib import suppress

import psutil
import pytest

from tests.support import mpi
from tests.support.training import messages

long_case = pytest.mark.skipif(not os.environ.get("CAFFEPY_FAULT_SUITE"), reason="run by tools/fault_suite")

ENDLESS = {"max_iter": 10**9, "display": 20}


class Running:
    def __init__(self, ranks, solver, *flags, env=None):
        self.process = mpi.start(
            ranks, "-m", "caffepy", "train", "--cpu", "--solver", solver, *flags, env=env
        )
        self.log = ""
        self._family = [psutil.Process(self.process.pid)]
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.process.wait()
        self._reader.join(10)
        self.process.stdout.close()
        self.process.stderr.close()

    @property
    def errors(self):
        return "\n".join(messages(self.log, "E"))

    def wait_for(self, pattern, timeout=90):
        deadline = time.monotonic() + timeout
        while self._reader.is_alive() and time.monotonic() < deadline and not re.search(pattern, self.log):
            time.sleep(0.02)
        found = re.search(pattern, self.log)
        assert found, f"'{pattern}' never came:\n{self.log[-3000:]}"
        self._note_family()
        return found

    def rank(self, rank):
        ranks = [process for process in self._family if process.cmdline()[1:3] == ["-m", "caffepy"]]
        (found,) = (
            p for p in ranks if p.environ().get("PMI_RANK", p.environ().get("PMIX_RANK", "0")) == str(rank)
        )
        return found

    def kill(self):
        self._note_family()
        for process in self._alive():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def finish(self, timeout=90):
        """The job's status, once it has ended and left no process behind."""
        deadline = time.monotonic() + timeout
        while self._alive() and time.monotonic() < deadline:
            self._note_family()
            time.sleep(0.02)
        assert not self._alive(), f"still running after {timeout} s:\n{self.log[-3000:]}"
        self._reader.join(10)
        return self.process.wait()

    def _read(self):
        for line in self.process.stderr:
            self.log += line

    def _note_family(self):
        with suppress(psutil.NoSuchProcess):
            self._family += [p for p in self._family[0].children(recursive=True) if p not in self._family]

    def _alive(self):
        alive = []
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive
