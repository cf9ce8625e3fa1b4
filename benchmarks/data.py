"""Measures the data path: its speed beside webdataset and PyTorch's DataLoader, its start-up, and its memory.

Every reader delivers shuffled, mirrored, normalised float32 batches of the same synthetic 112x112 JPEGs,
from the same tar shards. Each runs in a process of its own, and they take turns.
"""

import argparse
import importlib.util
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from caffepy.data import images
from caffepy.data.cache import databases
from caffepy.data.convert import Destination, open_destination
from caffepy.data.samples import Sample
from caffepy.graph import build_graph
from caffepy.net import Net
from caffepy.runtime.opening import device_request, open_runtime
from caffepy.schema import parse_net, pb

BATCH = 128
SIZE = 112
SHARDS = 8
CORES = len(os.sched_getaffinity(0))
CACHE = f"benchmark-{os.getpid()}"

Step = Callable[[], object]


def write_photos(path: Path, count: int) -> float:
    """Smooth shapes under fine grain, which compress as small photographs do. Gives their mean size."""
    rng, files = np.random.default_rng(0), []
    for _ in range(min(count, 1024)):
        layers = (
            images.resize(rng.normal(0, 120 / cells**0.7, (cells, cells, 3)), (SIZE, SIZE))
            for cells in (4, 12, 40)
        )
        files.append(images.encode(np.clip(128 + sum(layers), 0, 255).astype(np.uint8), "jpg"))
    with open_destination(Destination(str(path), "webdataset", count // SHARDS)) as add:
        for number in range(count):
            add(f"{number:08d}", Sample(files[number % len(files)], number % 1000))
    return statistics.mean(map(len, files))


def caffepy_reader(source: Path, cache: str = "", rank: int = 0, ranks: int = 1) -> Step:
    net = parse_net(f"""layer {{ name: "data" type: "Data" top: "data" top: "label"
        transform_param {{ mirror: true mean_value: 127.5 std_value: 127.5 }}
        data_param {{ source: "{source}" batch_size: {BATCH} shuffle: true
                      {f'cache {{ name: "{cache}" }}' if cache else ""} }} }}""")
    runtime = open_runtime(device_request(cpu=True), seed=0)
    runtime.job.rank, runtime.job.ranks = rank, ranks
    reader = Net(build_graph(net, pb.NetState(phase=pb.TRAIN), runtime.job)).start(runtime)

    def step() -> None:
        reader.feed()
        reader.run()

    return step


def peer_reader(source: Path, tuned: bool) -> Step:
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
        webdataset.WebDataset(sorted(map(str, source.iterdir())), shardshuffle=SHARDS).repeat().shuffle(1000)
    )
    samples = samples if tuned else samples.decode("pil")
    batched = samples.to_tuple("jpg", "cls").map_tuple(quick if tuned else usual, int).batched(BATCH)
    batches = iter(torch.utils.data.DataLoader(batched, batch_size=None, num_workers=min(CORES, SHARDS)))
    if tuned:
        return lambda: next(batches)[0].permute(0, 3, 1, 2).float().sub_(127.5).div_(127.5)
    return lambda: next(batches)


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


def speed(source: Path, count: int, turns: int, steps: int) -> None:
    makers: dict[str, Callable[[], Step]] = {}
    if all(map(importlib.util.find_spec, ("torch", "webdataset", "PIL"))):
        makers["webdataset + DataLoader, usual"] = partial(peer_reader, source, False)
        makers["webdataset + DataLoader, tuned"] = partial(peer_reader, source, True)
    peers = list(makers)
    makers["caffepy"] = partial(caffepy_reader, source)
    makers["caffepy, warm cache"] = partial(caffepy_reader, source, CACHE)
    rates: dict[str, list[float]] = {name: [] for name in makers}
    with ExitStack() as stack:
        readers = {name: stack.enter_context(reader(make)) for name, make in makers.items()}
        for name, ask in readers.items():
            ask(3 * count // BATCH if "warm" in name else 10)
        for _ in range(turns):
            for name, ask in readers.items():
                time.sleep(0.2)  # The reader before is still filling its queue.
                ask(8)  # What was prepared while this one rested does not count.
                taken = steps * (4 if "warm" in name else 1)
                rates[name].append(taken * BATCH / ask(taken))
    print("| reader | images/s (median) | range |" + "".join(f" x {peer.split()[-1]} |" for peer in peers))
    print("| --- | ---: | ---: |" + " ---: |" * len(peers))
    for name, values in rates.items():
        rate = statistics.median(values)
        ratios = "".join(f" {rate / statistics.median(rates[peer]):.1f} |" for peer in peers)
        print(f"| {name} | {rate:,.0f} | {min(values):,.0f}-{max(values):,.0f} |{ratios}")


def sharing(source: Path, count: int) -> None:
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(reader(partial(caffepy_reader, source, CACHE, rank, 4))) for rank in range(4)
        ]
        for ask in ranks:
            ask(2 * count // BATCH)
        held = sum(ask("Pss_Shmem") for ask in ranks)
    pixels = count * SIZE * SIZE * 3
    (cache,) = (cache for cache in databases.summaries() if cache.name == CACHE)
    print("| decoded pixels | cache file | shared memory of 4 ranks together |\n| ---: | ---: | ---: |")
    print("|" + "".join(f" {size / 2**20:,.0f} MiB |" for size in (pixels, cache.memory_bytes, held)))


def start_up(folder: Path, records: int, backends: list[str]) -> None:
    print("| format | records | first start | second start | resident bytes a record |")
    print("| --- | ---: | ---: | ---: | ---: |")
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
        print(f"| {backend} | {records:,} | {seconds[1]:.2f} s | {seconds[2]:.2f} s | {extra:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--only", choices=("speed", "start"), help="one part")
    parser.add_argument("--backends", default="lmdb,mxrecord", help="the formats whose start-up is timed")
    args = parser.parse_args()
    count, turns, steps, records = (1024, 1, 10, 20_000) if args.quick else (16384, 5, 60, 2_000_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CAFFEPY_STORE"] = str(folder / "store")
        if args.only != "start":
            file_bytes = write_photos(folder / "photos", count)
            print(f"{count:,} JPEGs of {file_bytes:,.0f} bytes, batch {BATCH}, {CORES} cores\n")
            try:
                speed(folder / "photos", count, turns, steps)
                print()
                sharing(folder / "photos", count)
                print()
            finally:
                if CACHE in databases.names():
                    databases.drop(CACHE)
        if args.only != "speed":
            start_up(folder, records, args.backends.split(","))


if __name__ == "__main__":
    main()
