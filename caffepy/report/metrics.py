"""Displayed values, kept for programs to read."""

import json
import math
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    iteration: int
    time: float
    scope: str
    values: Mapping[str, float]


class MetricsFile:
    """JSON Lines. Runs append, so where an iteration comes twice, the later line is from a resumed run."""

    def __init__(self, path: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self._file = open(path, "ab")  # noqa: SIM115
        if _ends_in_mid_line(path):
            self._file.write(b"\n")

    def write(self, entry: Entry) -> None:
        # JSON has no NaN or infinity.
        finite = {name: float(x) if math.isfinite(x) else None for name, x in entry.values.items()}
        line = entry._replace(time=round(entry.time, 3))._asdict() | {"values": finite}
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _ends_in_mid_line(path: str) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) == 0:
        return False
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"


class TensorBoard:
    """Scalars named <scope>/<name>. The library's SummaryWriter would wait for ever once a write fails."""

    def __init__(self, folder: str, start_iteration: int) -> None:
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.record_writer import RecordWriter

        os.makedirs(folder, exist_ok=True)
        now = time.time()
        name = f"events.out.tfevents.{now:.6f}.{socket.gethostname()}.{os.getpid()}"
        self._writer = RecordWriter(os.path.abspath(os.path.join(folder, name)))
        self._writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        if start_iteration:  # This hides what an interrupted run wrote after the snapshot that is resumed.
            restart = Event(wall_time=now, step=start_iteration, session_log={"status": SessionLog.START})
            self._writer.write(restart.SerializeToString())

    def write(self, entry: Entry) -> None:
        from tensorboardX.proto.event_pb2 import Event

        scalars = [{"tag": f"{entry.scope}/{name}", "simple_value": x} for name, x in entry.values.items()]
        event = Event(wall_time=entry.time, step=entry.iteration, summary={"value": scalars})
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
