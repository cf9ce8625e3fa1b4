"""What the imported caffepy makes of a release's files, which lie in the working directory.

record.py stores the release's own answers, and the tests compare today's with them."""

import os
import re
import socket
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import caffepy
from tests.support.cli import run, spawn

SAVED_AT, LAST_STEP = 3, 6
CHECKOUT = Path(caffepy.__file__).parents[1]


def train(job, *flags, ranks=1):
    words = ("train", "--cpu", "--solver", f"snapshots/{job}/solver.prototxt", *flags)
    done = run(*words) if ranks == 1 else spawn(*words, ranks=ranks, env={"PYTHONPATH": str(CHECKOUT)})
    return done.stderr


def resumed(job, ranks=1):
    """The stored weights, and the losses and weights that follow from the stored state."""
    folder = Path("snapshots", job)
    (state,) = (path for path in folder.glob("*.solverstate*") if path.suffix != ".npy")
    suffix = ".h5" if state.suffix == ".h5" else ""
    log = train(job, "--snapshot", state, ranks=ranks)
    results = {"losses": np.array(re.findall(r"Iteration \d.*, loss = (\S+)", log), float)}
    for step in (SAVED_AT, LAST_STEP):
        weights = folder / f"run_iter_{step}.caffemodel{suffix}"
        net = caffepy.Net(str(folder / "net.prototxt"), caffepy.TRAIN, weights=str(weights))
        results[f"weights at {step}"] = np.concatenate(
            [blob.data.ravel() for blobs in net.params.values() for blob in blobs]
        )
    return results


def samples(source):
    """The middle of a source's first twelve images, and their labels."""
    Path("reader.prototxt").write_text(
        f"""layer {{ name: "data" type: "Data" top: "data" top: "label" transform_param {{ crop_size: 6 }}
                     data_param {{ source: "{source}" batch_size: 12 }} }}"""
    )
    outputs = caffepy.Net("reader.prototxt", caffepy.TEST).forward()
    return {name: values.copy() for name, values in outputs.items()}


def samples_through_the_store(source):
    """Without the server that a download came from."""
    with tarfile.open("store.tar.xz") as archive:
        archive.extractall(filter="data")
    with pytest.MonkeyPatch.context() as patch:
        make_store_portable(patch)
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the stored download was not used"))
        return samples(source)


def make_store_portable(patch):
    """The store knows a source by its full path and its times, which no copy keeps. This hides both."""
    true_stat = Path.stat

    def timeless_stat(path, **options):
        status = true_stat(path, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_mtime_ns": 0, "st_ctime_ns": 0})

    patch.setenv("CAFFEPY_STORE", "store")
    patch.setattr(Path, "stat", timeless_stat)
    patch.setattr(os.path, "realpath", lambda path, **_: os.path.relpath(path))


def extension_results():
    """In a process of its own, since layer types stay registered."""
    paths = os.pathsep.join([str(CHECKOUT), "."])
    command, environment = [sys.executable, "use_layers.py"], os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, cwd="extension", env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return dict(np.load("extension/results.npz"))
