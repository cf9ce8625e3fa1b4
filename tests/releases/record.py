"""Has a release write its files into a new folder here, with its own results on reading them.

    CHECKOUT/.venv/bin/python -m tests.releases.record CHECKOUT

Run it from this repository's root, once for each release. A recorded folder is never edited."""

import os
import sys

sys.path.insert(0, os.path.abspath(sys.argv[1]))  # before anything imports caffepy

import contextlib
import http.server
import io
import re
import shutil
import tarfile
import tempfile
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

import caffepy
from tests.releases import readings
from tests.releases.jobs import JOBS, SOFT_TARGETS, SOLVER
from tests.releases.readings import CHECKOUT, LAST_STEP, SAVED_AT
from tests.releases.surface import surface
from tests.support.cli import run

HERE = Path(__file__).resolve().parent
DATA_SETS = {
    "lmdb": [],
    "lmdb_encoded": ["--encoded"],
    "leveldb": ["--backend", "leveldb"],
    "webdataset": ["--backend", "webdataset", "--shard-size", 8],
    "recordio": ["--backend", "recordio", "--shard-size", 8],
    "mxrecord": ["--backend", "mxrecord", "--shard-size", 8],
    "hdf5": ["--backend", "hdf5", "--shard-size", 8],
}


def write_data_sets(photos):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
    for index, image in enumerate(pixels):
        (photos / str(index % 6)).mkdir(exist_ok=True)
        cv2.imwrite(f"{photos}/{index % 6}/{index}.png", image)
    Path("data").mkdir()
    for name, flags in DATA_SETS.items():
        run("convert_imageset", "--shuffle", "--seed", 1, *flags, photos, f"data/{name}")
    for leftover in ("*.classes.txt", "leveldb/LOG*", "*/lock.mdb"):
        for path in Path("data").glob(leftover):
            path.unlink()


def write_snapshot(name, job):
    folder = Path("snapshots", name)
    folder.mkdir(parents=True)
    (folder / "net.prototxt").write_text(job.net(job.ranks))
    (folder / "solver.prototxt").write_text(SOLVER.replace("NAME", name) + job.solver + "\n")
    with pytest.MonkeyPatch.context() as patch:
        if job.has_companions:  # No public setting gives a small file companions.
            patch.setattr("caffepy.weights.encoding.MAX_FILE_BYTES", 1500)
        readings.train(name, ranks=job.ranks)
    (folder / "net.prototxt").write_text(job.net(ranks=1))
    for path in folder.glob(f"run_iter_{LAST_STEP}.*"):
        path.unlink()


def write_soft_targets():
    Path("soft_targets").mkdir()
    teacher = ["--model", "snapshots/sgd/net.prototxt", "--blob", "logits", "--cpu"]
    teacher += ["--weights", f"snapshots/sgd/run_iter_{SAVED_AT}.caffemodel"]
    for name, flags in SOFT_TARGETS.items():
        run("soft_targets", *teacher, *flags, "--output", f"soft_targets/{name}.h5")


def write_store():
    """Gives its sources. Only those of 1 MiB get an index, so they are packed with the store."""
    Path("large").mkdir()
    padded = np.zeros((176, 176, 3), np.uint8)
    with tempfile.TemporaryDirectory() as photos, tarfile.open("large/shard.tar.gz", "w:gz") as shard:
        for index in range(12):
            padded[85:91, 85:91] = np.arange(108).reshape(6, 6, 3) + 10 * index
            Path(photos, f"{index:02}").mkdir()
            cv2.imwrite(f"{photos}/{index:02}/0.bmp", padded)
            for field, content in (
                ("bmp", cv2.imencode(".bmp", padded)[1].tobytes()),
                ("cls", b"%d" % index),
            ):
                member = tarfile.TarInfo(f"{index}.{field}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
        run("convert_imageset", photos, "large/lmdb")
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/large/shard.tar.gz"
    sources = ["large/lmdb", "large/shard.tar.gz", "data/leveldb", url]
    with pytest.MonkeyPatch.context() as patch:
        readings.make_store_portable(patch)
        for source in sources:
            readings.samples(source)
    server.shutdown()
    with tarfile.open("store.tar.xz", "w:xz") as archive:
        for folder in ("large", "store"):
            archive.add(folder, filter=lambda member: None if member.issym() else member)
            shutil.rmtree(folder)
    Path("reader.prototxt").unlink()
    return sources


def write_extension():
    """The layer in the release's manual, beside ours."""
    shutil.copytree(HERE / "extension", "extension", ignore=shutil.ignore_patterns("__pycache__"))
    manual = (CHECKOUT / "docs" / "extending.md").read_text()
    for name, text in re.findall(r"^cat > (\S+\.(?:h|py)) <<'EOF'\n(.*?)^EOF", manual, re.M | re.S):
        Path("extension", name).write_text(text)


def write_surface():
    """A class of `extend` has many members, and promises only those that the manual names."""
    manual = (CHECKOUT / "docs" / "extending.md").read_text()
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", manual, re.S))))
    lines = []
    for line in surface("snapshots/sgd/solver.prototxt"):
        member = re.match(r"\w+ caffepy\.extend\.(\w+)\.(\w+)", line)
        if not member or (member[1] in ("Layer", "Backward", "Trace") and member[2] in documented):
            lines.append(line)
    Path("surface.txt").write_text("\n".join(dict.fromkeys(lines)) + "\n")


def write_results(store_sources):
    results = {}
    folder = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        results |= {f"snapshot|{name}": readings.resumed(name) for name in JOBS}
        results |= {f"data|data/{name}": readings.samples(f"data/{name}") for name in DATA_SETS}
        results |= {f"store|{each}": readings.samples_through_the_store(each) for each in store_sources}
        results["extension|"] = readings.extension_results()
    arrays = {f"{case}|{name}": array for case, named in results.items() for name, array in named.items()}
    np.savez_compressed("results.npz", **arrays)


def main():
    folder = HERE / caffepy.__version__
    folder.mkdir()
    os.chdir(folder)
    with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as store:
        os.environ["CAFFEPY_STORE"] = store
        write_data_sets(Path(photos))
        for name, job in JOBS.items():
            write_snapshot(name, job)
            if name == "sgd":  # the teacher of later jobs
                write_soft_targets()
        write_extension()
        write_surface()
        write_results(write_store())


main()
