"""Displayed values, kept for programs to read."""

import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

from caffepy import log
from caffepy.errors import UserError


class MetricsFile:
    """JSON Lines. Runs append, so where an iteration comes twice, the later line is from a resumed run."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise UserError(f"metrics_file: cannot write {path}: {error.strerror}") from None
        self._warned = False
        if _ends_in_mid_line(path):
            self._file.write(b"\n")

    def write(self, iteration: int, scope: str, values: Mapping[str, float]) -> None:
        # JSON has no NaN or infinity.
        finite = {name: float(value) if math.isfinite(value) else None for name, value in values.items()}
        line = {"iteration": iteration, "time": round(time.time(), 3), "scope": scope, "values": finite}
        try:
            self._file.write(json.dumps(line).encode() + b"\n")
        except OSError as error:  # Not worth the run.
            if not self._warned:
                log.warning(f"metrics_file: cannot write {self._path}: {error.strerror}; training goes on")
            self._warned = True

    def close(self) -> None:
        self._file.close()


def _ends_in_mid_line(path: str) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) == 0:
        return False
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"


class TensorBoard:
    """Scalars named <scope>/<name>."""

    def __init__(self, folder: str, start_iteration: int) -> None:
        from tensorboardX import SummaryWriter

        try:
            # Purging hides what an interrupted run wrote after the snapshot that this one resumes.
            self._writer = SummaryWriter(
                os.path.abspath(folder),
                purge_step=start_iteration or None,
                flush_secs=5,
                filename_suffix=f".{os.getpid()}",
            )
        except OSError as error:
            raise UserError(f"tensorboard_dir: cannot write in {folder}: {error.strerror}") from None

    def write(self, iteration: int, scope: str, values: Mapping[str, float]) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        # add_scalar would replace the unusual characters of a blob's name.
        scalars = [Summary.Value(tag=f"{scope}/{name}", simple_value=value) for name, value in values.items()]
        self._writer.file_writer.add_summary(Summary(value=scalars), iteration)

    def close(self) -> None:
        self._writer.close()
