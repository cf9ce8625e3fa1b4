"""Measures the data path: its speed beside webdataset and PyTorch's DataLoader, its start-up, and its memory.

Every reader trains the same net, of one global pooling and a small head, on shuffled, mirrored, normalised
batches of the same synthetic 112x112 JPEGs, from the same tar shards. Each runs in a process of its own, and
they take turns. caffepy's is `caffepy train`.
"""

import argparse
import importlib.util
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from peers.photos import CLASSES, POOLED_HEAD, SIZE, data_layer, write_photos
from peers.train_command import TrainCommand
from peers.turns import print_heads, print_row

from caffepy.data import images
from caffepy.data.cache import databases
from caffepy.data.convert import Destination, open_destination
from caffepy.data.samples import Sample
from caffepy.graph import build_graph
from caffepy.net import Net
from caffepy.runtime.opening import device_request, open_runtime
from caffepy.schema import parse_net, pb

BATCH = 128
SHARDS = 8
CORES = len(os.sched_getaffinity(0))
CACHE = f"benchmark-{os.getpid()}"
CACHED = f'cache {{ name: "{CACHE}" }}'
DISPLAY = 20  # Steps that are timed together. It is more than are prefetched during a pause.
GPUS, GPU_RATE = 8, 4000

Step = Callable[[], object]


def caffepy_reader(source: Path, fields: str = "", rank: int = 0, ranks: int = 1) -> Step:
    """The host's part alone, as beside a GPU: it reads, decodes, and copies each batch to the device."""
    net = parse_net(data_layer(source, BATCH, fields))
    runtime = open_runtime(device_request(cpu=True), seed=0)
    runtime.job.rank, runtime.job.ranks = rank, ranks
    return Net(build_graph(net, pb.NetState(phase=pb.TRAIN), runtime.job)).start(runtime).feed


def reader_on_one_core(source: Path, fields: str) -> Step:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"
    return caffepy_reader(source, fields)


def peer_training(source: Path, tuned: bool) -> Step:
    """The usual pipeline decodes with Pillow and normalises each image. The tuned one decodes with OpenCV,
    passes bytes between the processes and normalises whole batches."""
    import cv2
    import torch
    import webdataset

    def usual(image: Any) -> Any:
        tensor = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float()
        return (tensor.flip(2) if torch.rand(1) < 0.5 else tensor).sub_(127.5).div_(127.5)

    def quick(file: bytes) -> Any:
        pixels = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
        return cv2.flip(pixels, 1) if np.random.random() < 0.5 else pixels

    multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(1)
    samples = (
        webdataset.WebDataset(sorted(map(str, source.glob("*.tar"))), shardshuffle=SHARDS)
        .repeat()
        .shuffle(1000)
    )
    samples = samples if tuned else samples.decode("pil")
    batched = samples.to_tuple("jpg", "cls").map_tuple(quick if tuned else usual, int).batched(BATCH)
    batches = iter(torch.utils.data.DataLoader(batched, batch_size=None, num_workers=min(CORES, SHARDS)))
    nn = torch.nn
    net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, CLASSES))
    optimizer = torch.optim.SGD(net.parameters(), 1e-9, momentum=0.9, weight_decay=0.0005, fused=True)

    def step() -> None:
        pixels, labels = next(batches)
        if tuned:
            pixels = pixels.permute(0, 3, 1, 2).float().sub_(127.5).div_(127.5)
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(pixels), torch.as_tensor(labels)).backward()
        optimizer.step()

    return step


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"(?m)^{field}: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[0])


def serve(make: Callable[[], Step], pipe: Connection) -> None:
    """Takes the steps asked for, and answers with the seconds. The first answer includes opening."""
    from caffepy import logs

    logs.mute()
    step = None
    while (request := pipe.recv()) is not None:
        if isinstance(request, str):
            pipe.send(memory(request))
            continue
        began = time.perf_counter()
        step = step or make()
        for _ in range(request):
            step()
        pipe.send(time.perf_counter() - began)


@contextmanager
def reader(make: Callable[[], Step]) -> Iterator[Callable[[int | str], float]]:
    """Gives a function that takes a number of steps to time, or the name of a memory figure."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(make, theirs))
    process.start()
    theirs.close()

    def ask(request: int | str) -> float:
        ours.send(request)
        return float(ours.recv())

    try:
        yield ask
    finally:
        ours.send(None)
        process.join()


def peer_turn(ask: Callable[[int], float], steps: int) -> float:
    ask(8)  # What was prepared while it rested does not count.
    return steps * BATCH / ask(steps)


def train_turn(command: TrainCommand, steps: int) -> float:
    return BATCH / statistics.fmean(command.step(max(1, steps // DISPLAY)).seconds)


def warm_cache(source: Path, folder: Path) -> None:
    (folder / "net.prototxt").write_text(data_layer(source, BATCH, CACHED))
    command = [sys.executable, "-m", "caffepy", "cache", "warm", "--model", folder / "net.prototxt"]
    subprocess.run(command, check=True, capture_output=True)


def speed(source: Path, turns: int, steps: int) -> None:
    take_turn: dict[str, Callable[[], float]] = {}
    with ExitStack() as stack:
        if all(map(importlib.util.find_spec, ("torch", "webdataset", "PIL"))):
            for kind in ("usual", "tuned"):
                ask = stack.enter_context(reader(partial(peer_training, source, kind == "tuned")))
                ask(1)
                take_turn[f"webdataset + DataLoader, {kind}"] = partial(peer_turn, ask, steps)
        peers = list(take_turn)
        for name, fields, times in (("caffepy train", "", 3), ("caffepy train, warm cache", CACHED, 10)):
            net = data_layer(source, BATCH, fields) + POOLED_HEAD
            command = stack.enter_context(TrainCommand(name, CORES, net=net, display=DISPLAY))
            command.step(steps // DISPLAY)
            take_turn[name] = partial(train_turn, command, times * steps)
        rates: dict[str, list[float]] = {name: [] for name in take_turn}
        for _ in range(turns):
            for name, turn in take_turn.items():
                rates[name].append(turn())
                time.sleep(0.25 * (name in peers))  # It is still filling its queue.
    print_heads(
        "reader", "images/s (median)", "range", *(f"over the {peer.split()[-1]} peer" for peer in peers)
    )
    for name, values in rates.items():
        rate = statistics.median(values)
        ratios = (f"{rate / statistics.median(rates[peer]):.1f}x" for peer in peers)
        print_row(name, f"{rate:,.0f}", f"{min(values):,.0f}-{max(values):,.0f}", *ratios)


def cores(source: Path, turns: int, steps: int) -> None:
    print_heads(
        "the host's part", "images/s on one core", f"cores for {GPUS} GPUs at {GPU_RATE:,} images/s each"
    )
    for name, fields, times in (("JPEG shards", "", 1), ("warm cache", CACHED, 10)):
        with reader(partial(reader_on_one_core, source, fields)) as ask:
            ask(times * steps)
            rate = statistics.median(peer_turn(ask, times * steps) for _ in range(turns))
        print_row(name, f"{rate:,.0f}", f"{GPUS * GPU_RATE / rate:.1f}")


def sharing(source: Path, count: int) -> None:
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(reader(partial(caffepy_reader, source, CACHED, rank, 4))) for rank in range(4)
        ]
        for ask in ranks:
            ask(2 * count // BATCH)
        held = sum(ask("Pss_Shmem") for ask in ranks)
    pixels = count * SIZE * SIZE * 3
    (cache,) = (cache for cache in databases.summaries() if cache.name == CACHE)
    print_heads("decoded pixels", "cache file", "shared memory of 4 ranks together")
    print_row(*(f"{size / 2**20:,.0f} MiB" for size in (pixels, cache.memory_bytes, held)))


def start_up(folder: Path, records: int, backends: list[str]) -> None:
    print_heads("format", "records", "first start", "second start", "resident bytes a record")
    file = images.encode(np.zeros((2, 2, 1), np.uint8), "png")
    for backend in backends:
        seconds, resident = [], []
        for count in (BATCH, records):
            path = folder / f"{backend}-{count}"
            with open_destination(Destination(str(path), backend)) as add:
                for number in range(count):
                    add(f"{number:08d}_class{number % 1000:04d}/{number}.png", Sample(file, number % 1000))
            for _ in range(1 + (count == records)):
                with reader(partial(caffepy_reader, path)) as ask:
                    seconds.append(ask(1))
                    ask(100)  # Enough to touch the whole index.
                    resident.append(ask("Rss"))
        extra = (resident[-1] - resident[0]) / records
        print_row(backend, f"{records:,}", f"{seconds[1]:.2f} s", f"{seconds[2]:.2f} s", f"{extra:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parts = ("speed", "cores", "sharing", "start")
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=parts[:3], help="start is left out unless named"
    )
    parser.add_argument("--backends", default="lmdb,mxrecord", help="the formats whose start-up is timed")
    args = parser.parse_args()
    count, turns, steps, records = (1024, 1, 10, 20_000) if args.quick else (16384, 7, 40, 2_000_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CAFFEPY_STORE"] = str(folder / "store")
        if "start" in args.parts:
            start_up(folder, records, args.backends.split(","))
        if args.parts == ["start"]:
            return
        source = folder / "photos"
        file_bytes = write_photos(source, count, SHARDS)
        print(f"\n{count:,} JPEGs of {file_bytes:,.0f} bytes, batch {BATCH}, {CORES} cores")
        try:
            warm_cache(source, folder)
            if "speed" in args.parts:
                speed(source, turns, steps)
            if "cores" in args.parts:
                cores(source, turns, steps)
            if "sharing" in args.parts:
                sharing(source, count)
        finally:
            if CACHE in databases.names():
                databases.drop(CACHE)


if __name__ == "__main__":
    main()
