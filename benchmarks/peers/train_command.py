"""`caffepy train` as a peer. It is paused between its turns."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Self

from caffepy.errors import UserError
from peers.job import NETS
from peers.process import ROOT, Steps, peak_rss, peer_environment

# The metrics give times in whole milliseconds, which is too coarse for one step of these nets.
STEPS_TIMED_TOGETHER = {"lenet": 20}
# At this rate no net diverges or learns its one label, however long it runs.
SOLVER = """net: "net.prototxt" base_lr: 1e-9 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005
solver_mode: CPU random_seed: 1
"""


def write_noise_job(name: str, folder: Path) -> None:
    """Writes net.prototxt, which draws its own data, and solver.prototxt."""
    (folder / "net.prototxt").write_text((NETS / f"{name}.prototxt").read_text())
    (folder / "solver.prototxt").write_text(SOLVER)


class TrainCommand:
    """Trains one of the benchmark nets with the caffepy of `checkout`, in its .venv if it has one.

    `net` is the text of another net, which is timed `display` steps at a time."""

    def __init__(
        self, name: str, threads: int, checkout: Path = ROOT, net: str = "", display: int = 0
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        self._log = folder / "log"
        (folder / "net.prototxt").write_text(net or (NETS / f"{name}.prototxt").read_text())
        display = display or STEPS_TIMED_TOGETHER.get(name, 1)
        endless = f'max_iter: {2**30} display: {display} metrics_file: "/dev/stdout"'
        (folder / "solver.prototxt").write_text(f"{SOLVER}{endless} snapshot_after_train: false")
        own_python = checkout / ".venv" / "bin" / "python"
        python = own_python if checkout != ROOT and own_python.exists() else sys.executable
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", "caffepy", "train", "--solver", "solver.prototxt"],
                cwd=folder,
                env=peer_environment(threads, checkout),
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def step(self, count: int = 1) -> Steps:
        """Lets it run for `count` whole steps. The one that a pause broke into is not counted."""
        resumed, displays = time.time(), []
        self._process.send_signal(signal.SIGCONT)
        while len(displays) <= count:
            assert self._process.stdout
            if not (line := self._process.stdout.readline()):
                raise UserError(f"caffepy train stopped; its log ends:\n{self._log.read_text()[-2000:]}")
            if (display := json.loads(line))["time"] > resumed:
                displays.append(display)
        self._process.send_signal(signal.SIGSTOP)
        seconds = [
            (later["time"] - earlier["time"]) / (later["iteration"] - earlier["iteration"])
            for earlier, later in pairwise(displays)
        ]
        return Steps(seconds, [display["values"]["loss"] for display in displays[1:]])

    def peak_rss(self) -> int:
        return peak_rss(self._process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder, self._process:
            self._process.kill()
