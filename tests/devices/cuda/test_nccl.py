"""NCCL's failures, and the end of a communicator."""

import os

import pytest

from caffepy.comm.activity import Activity
from caffepy.comm.nccl import Nccl
from caffepy.errors import UserError
from caffepy.program import Role, Tensor, dtypes
from caffepy.program.ops import AllReduce
from tests.support.cuda import environment, nccl
from tests.support.cuda.fixtures import gpu
from tests.support.mpi import run_ranks


class Alone:
    rank, size, activity = 0, 1, Activity()

    def broadcast_object(self, value, root, operation):
        return value


def start_and_drop():
    Nccl(Alone(), gpu().context)
    return os.environ["NCCL_RUNTIME_CONNECT"]


def test_a_communicator_connects_at_once_and_is_never_collected():
    assert run_ranks(1, start_and_drop, env=environment()) == ["0"]


@pytest.mark.parametrize("failing", ["__init__", "allReduce"])
def test_a_failure_is_explained_and_a_wait_is_watched(failing, machine, monkeypatch):
    def fail(*arguments):
        assert Alone.activity.oldest_wait()
        raise nccl.Nccl.NcclError("unhandled system error")

    monkeypatch.setattr(nccl.NcclCommunicator, failing, fail)
    gradients = Tensor.allocate("gradients", (4,), dtypes.FLOAT32, Role.GRADIENT)
    with pytest.raises(UserError, match=r"NCCL failed \(unhandled system error\); NCCL_DEBUG=WARN"):
        Nccl(Alone(), gpu().context).queue(AllReduce(gradients, gradients), 0, 0)
