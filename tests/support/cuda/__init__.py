"""Stand-ins for NVIDIA's libraries, under which the real CUDA device runs on a CPU.

They show that the device's logic is right. They say nothing of a real GPU, and nothing of speed.

    with stand_ins(): ...                                  in a test
    spawn("train", ..., env=environment())                 in another process
    tests/support/cuda/emulate python -m caffepy ...       from a shell
"""

import functools
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from caffepy.devices.cuda import libraries
from tests.support.cuda.machine import Machine

_HERE = Path(__file__).resolve().parent


@functools.cache
def _shared_machine(reverse, cudnn):
    return Machine(reverse=reverse, cudnn=cudnn)


@contextmanager
def stand_ins(machine=None, *, reverse=False, cudnn=True):
    """With `reverse`, threads and blocks run in descending order, and other streams before the main one."""
    machine = machine or _shared_machine(reverse, cudnn)
    with (
        mock.patch.multiple(
            libraries,
            has_driver=lambda: True,
            cupy=lambda: machine,
            nccl=lambda: machine.nccl,
            shared_library=machine.libraries.get,
        ),
        mock.patch.dict(os.environ),
    ):
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # meant for the real GPUs
            del os.environ["CUDA_VISIBLE_DEVICES"]
        yield machine


def environment(*, reverse=False, real=False):
    """Variables under which any Python process gets the stand-ins. With `real` it keeps its
    hardware instead, and its ranks may share one GPU."""
    folders = [str(_HERE / "site"), str(_HERE.parents[2]), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "CAFFEPY_TEST_GPU": "shared" if real else "reverse" if reverse else "forward",
    }
