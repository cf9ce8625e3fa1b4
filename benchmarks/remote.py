"""Trains for an epoch on two nodes, from tar shards behind a throttled server on this machine.

The nodes are simulated, which takes MPICH's launcher. Each has a rank, an empty store and a link of its own.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from peers.photos import POOLED_HEAD, data_layer, write_photos
from peers.process import peer_environment
from peers.turns import print_heads, print_row

NODES = ("127.0.0.1", "127.0.0.2")
BATCH = 64
SHARD_SIZE = 128
WINDOW = 16  # a small part of a shard, as 1,000 is of the usual 10,000
PIECE = 64 << 10
MIB = 2**20


class Server(ThreadingHTTPServer):
    """A path is /<node>/<file>."""

    request_queue_size = 128

    def __init__(self, folder: Path, bytes_a_second: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.sent = folder, Counter[str]()
        self._bytes_a_second = bytes_a_second
        self._link_free_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def take_link(self, node: str, nbytes: int) -> None:
        with self._lock:
            now = time.monotonic()
            done = self._link_free_at[node] = (
                max(now, self._link_free_at.get(node, 0)) + nbytes / self._bytes_a_second
            )
            self.sent[node] += nbytes
        time.sleep(done - now)


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        node, name = self.path[1:].split("/")
        content = (self.server.folder / name).read_bytes()
        if start := re.fullmatch(r"bytes=0-(\d+)", self.headers["Range"] or ""):
            content = content[: int(start[1]) + 1]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(ConnectionError):
            for offset in range(0, len(content), PIECE):
                piece = content[offset : offset + PIECE]
                self.server.take_link(node, len(piece))
                self.wfile.write(piece)

    def log_message(self, *_: object) -> None:
        pass


class Outcome(NamedTuple):
    first_step: float  # seconds from the launch
    last_step: float
    fetched: list[int]  # bytes, for each node
    peak_disk: list[int]
    losses: list[float]


def stored_bytes(store: Path) -> int:
    """A file that goes while they are counted spoils the count, which is then 0."""
    files = [Path(folder, name) for folder, _, names in os.walk(store) for name in names]
    with suppress(FileNotFoundError):
        return sum(file.stat().st_size for file in files)
    return 0


def train(server: Server, source: str, fields: str, steps: int) -> Outcome:
    mpirun = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    command = [mpirun or "mpirun", "-launcher", "fork", "-iface", "lo", "-hosts", ",".join(NODES)]
    server.sent.clear()
    with tempfile.TemporaryDirectory() as name, open(Path(name, "log"), "w") as log:
        folder = Path(name)
        for node in NODES:
            url = f"http://127.0.0.1:{server.server_port}/{node}/{source}"
            net = data_layer(url, BATCH, f"shuffle_window: {WINDOW} {fields}") + POOLED_HEAD
            (folder / f"{node}.solver").write_text(f"""net_param {{ {net} }} max_iter: {steps} display: 1
                base_lr: 0.01 lr_policy: "fixed" solver_mode: CPU random_seed: 1
                metrics_file: "metrics" snapshot_after_train: false""")
            command += ["-np", "1", "env", f"CAFFEPY_STORE={folder / node}", "no_proxy=127.0.0.1"]
            command += [sys.executable, "-m", "caffepy", "train", "--solver", f"{node}.solver", ":"]
        began, peaks = time.time(), dict.fromkeys(NODES, 0)
        with subprocess.Popen(command[:-1], cwd=folder, env=peer_environment(1), stderr=log) as job:
            while job.poll() is None:
                peaks = {node: max(peak, stored_bytes(folder / node)) for node, peak in peaks.items()}
                time.sleep(0.2)
        if job.returncode:
            sys.exit(f"caffepy train failed; its log ends:\n{Path(log.name).read_text()[-2000:]}")
        lines = [json.loads(line) for line in (folder / "metrics").read_text().splitlines()]
    return Outcome(
        lines[0]["time"] - began,
        lines[-1]["time"] - began,
        [server.sent[node] for node in NODES],
        list(peaks.values()),
        [line["values"]["loss"] for line in lines],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--mib-per-second", type=float, default=8, help="of each node's link")
    args = parser.parse_args()
    shards = 4 if args.quick else 128
    steps = shards * SHARD_SIZE // (BATCH * len(NODES)) - 1  # The last loss takes the epoch's last batch.
    runs = {
        "the shards' names, 8 strands": (f"photos-{{000000..{shards - 1:06d}}}.tar", "shuffle_strands: 8"),
        "their index, 8 strands, `disk_mb: 10`": ("index.json", "shuffle_strands: 8 disk_mb: 10"),
        "their index, 64 strands": ("index.json", ""),
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "photos")
        write_photos(folder, shards * SHARD_SIZE, shards)
        print(f"{shards} shards, {stored_bytes(folder) / MIB:,.0f} MiB; {args.mib_per_second:g} MiB/s a node")
        with Server(folder, args.mib_per_second * MIB) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            outcomes = {name: train(server, *run, steps) for name, run in runs.items()}
            server.shutdown()
    named, capped, _ = outcomes.values()
    print_heads(
        "source", "first step, s", "sooner by", "last step, s", "MiB fetched by each node", "peak disk, MiB"
    )
    for name, each in outcomes.items():
        sizes = (
            ", ".join(f"{nbytes / MIB:.0f}" for nbytes in part) for part in (each.fetched, each.peak_disk)
        )
        sooner = f"{named.first_step / each.first_step:.1f}x"
        print_row(name, f"{each.first_step:.1f}", sooner, f"{each.last_step:.1f}", *sizes)
    same = sum(ours == theirs for ours, theirs in zip(capped.losses, named.losses, strict=True))
    print(f"\nThe first two rows have the same loss at {same} of {len(named.losses)} steps.")


if __name__ == "__main__":
    main()
