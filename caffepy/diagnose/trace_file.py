"""A timeline for Perfetto and chrome://tracing: a process for each rank, a row for its transfers."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, NamedTuple

from caffepy import comm
from caffepy.files import StrPath, atomic_file


class Span(NamedTuple):
    layer: str
    activity: str  # a stage, or "data", "exchange" (inside a layer), "wait" (for buckets) or "transfer"
    start: float
    end: float


class TraceFile:
    """Each rank spools a line for each lap. Sending them at once would change what is being timed."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool

    @staticmethod
    @contextmanager
    def writing(path: StrPath) -> Iterator["TraceFile"]:
        """Entered by all ranks together, which must add as many laps each."""
        world = comm.world()
        with (
            atomic_file(path) if world.rank == 0 else nullcontext() as file,
            tempfile.TemporaryFile() as spool,
        ):
            yield TraceFile(spool)
            spool.seek(0)
            before = b'{"traceEvents": [\n'
            for lap in spool:
                everyone = world.allgather_object(lap.rstrip())
                if file:
                    file.write(before + b",\n".join(everyone))
                before = b",\n"
            if file:
                file.write(b"\n]}\n")

    def add_lap(self, spans: Iterable[Span], origin: float) -> None:
        rank = comm.world().rank
        events = [
            {
                "name": f"{span.layer} {span.activity}".strip(),
                "cat": span.activity,
                "ph": "X",
                "pid": rank,
                "tid": int(span.activity == "transfer"),
                "ts": round(1e6 * (span.start - origin), 1),
                "dur": round(1e6 * (span.end - span.start), 1),
            }
            for span in spans
        ]
        self._spool.write(json.dumps(events)[1:-1].encode() + b"\n")
