"""One framework training in a child process, which takes its orders as lines of JSON."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from caffepy.errors import UserError

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CAFFE_PYTHON = Path(os.environ.get("CAFFEPY_BVLC_CAFFE", ROOT / "build" / "bvlc-caffe")) / "bin" / "python"
INDUCTOR_CACHE = Path.home() / ".cache/caffepy/inductor"
TORCH_EAGER = ("torch", "torch-channels-last")
TORCH_COMPILED = ("torch-channels-last-compiled",)

# Stops glibc from returning freed memory to the system, only to fault it in again on the next step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@dataclass(frozen=True)
class Steps:
    seconds: list[float]
    losses: list[float]


def is_installed(kind: str) -> bool:
    if kind == "caffe":
        return CAFFE_PYTHON.exists()
    return importlib.util.find_spec(kind.partition("-")[0]) is not None


def peer_environment(threads: int, checkout: Path = ROOT) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    return environment


def peak_rss(process_id: int) -> int:
    """In bytes, since the process began."""
    words = Path(f"/proc/{process_id}/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) << 10


class Peer:
    """`kind` is "caffepy", "caffe", "pycaffe", "pycaffe-bvlc", or one of TORCH_EAGER and TORCH_COMPILED.
    For BF16, add "-bf16" to caffepy's or PyTorch's.

    `keep_freed_memory` is PyTorch's fastest setting; turn it off to measure memory."""

    def __init__(self, kind: str, job: Path, threads: int, *, keep_freed_memory: bool = True) -> None:
        self.kind, self._log = kind, job / f"{kind}.log"
        framework, python, environment = kind.partition("-")[0], sys.executable, peer_environment(threads)
        environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(INDUCTOR_CACHE))
        if keep_freed_memory and framework != "caffepy":
            environment |= KEEP_FREED_MEMORY
        if kind in ("caffe", "pycaffe-bvlc"):
            python, environment["PYTHONPATH"] = str(CAFFE_PYTHON), ""
        self.started = time.perf_counter()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, HERE / f"{framework}_worker.py", kind],
                cwd=job,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def step(self, count: int = 1) -> Steps:
        """Whole training steps: forward, backward and update."""
        return Steps(**self.ask("step", count))

    def peak_rss(self) -> int:
        return peak_rss(self._process.pid)

    def ask(self, *order: object) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(order), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise UserError(f"{self.kind} stopped; its log ends:\n{self._log.read_text()[-2000:]}")
        return json.loads(answer)

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
