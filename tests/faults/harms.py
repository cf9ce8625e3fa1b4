"""Things that go wrong at a chosen moment of a training run in this process."""

import errno
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import caffepy
from caffepy import comm
from caffepy.signals import WARNINGS


class Trap:
    """Goes off once, the first time that a phase is reached at or after an iteration."""

    phase, iteration, harm = None, 0, None

    @classmethod
    def reach(cls, phase):
        if phase == cls.phase and (phase == "start" or comm.world().activity.iteration >= cls.iteration):
            cls.phase = None
            cls.harm()


class Tripwire(caffepy.Layer):
    """Passes its bottom on, and tells the trap where the run is."""

    def setup(self, bottom, top):
        Trap.reach("start")

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        phases = {"testing": "test", "verifying": "verification"}
        Trap.reach(phases.get(comm.world().activity.task, "forward"))
        top[0].data[...] = bottom[0].data

    def backward(self, top, propagate_down, bottom):
        Trap.reach("backward")
        bottom[0].diff[...] = top[0].diff


def full_pipe(repairs):
    """The end to write to, of a pipe whose reader takes nothing."""
    reading, writing = os.pipe()
    repairs.callback(os.close, reading)
    os.set_blocking(writing, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    os.set_blocking(writing, True)
    return writing


def closed_pipe(repairs):
    reading, writing = os.pipe()
    os.close(reading)
    return writing


def full_disk(repairs):
    return os.open("/dev/full", os.O_WRONLY)


def send(number, repairs):
    signal.raise_signal(number)


def throw(repairs):
    raise OSError(errno.EIO, "made to fail")


def spoil_log(make_descriptor, repairs):
    sys.stderr = os.fdopen(make_descriptor(repairs), "w")


def spoil_file(name, make_descriptor, repairs):
    """Puts something else behind the open file whose path has this name in it."""
    import psutil  # A bare GPU machine lacks it, and collects this module.

    for file in psutil.Process().open_files():
        if f"{os.getcwd()}/{name}" in file.path:
            os.dup2(spoilt := make_descriptor(repairs), file.fd)
            os.close(spoilt)


def remove(name, repairs):
    os.rename(name, f"{name}.gone")
    repairs.callback(os.rename, f"{name}.gone", name)


def block_folder(name, repairs):
    remove(name, repairs)
    Path(name).touch()
    repairs.callback(os.remove, name)


STOPS = {number.name: partial(send, number) for number in (signal.SIGINT, *WARNINGS)}
SIDE_OUTPUTS = {
    "log closed": partial(spoil_log, closed_pipe),
    "log full": partial(spoil_log, full_disk),
    "log stuck": partial(spoil_log, full_pipe),
    "metrics_file full": partial(spoil_file, "metrics.jsonl", full_disk),
    "metrics_file stuck": partial(spoil_file, "metrics.jsonl", full_pipe),
    "tensorboard_dir full": partial(spoil_file, "board/", full_disk),
    "tensorboard_dir stuck": partial(spoil_file, "board/", full_pipe),
}
DATA = {"train data gone": partial(remove, "train_lmdb"), "test data gone": partial(remove, "test_lmdb")}
WAYS = {
    **STOPS,
    **SIDE_OUTPUTS,
    **DATA,
    "SIGHUP": partial(send, signal.SIGHUP),
    "exception": throw,
    "snapshot folder gone": partial(block_folder, "saved"),
    "photos gone": partial(remove, "photos"),
    "prototxt gone": partial(remove, "net.prototxt"),
}
