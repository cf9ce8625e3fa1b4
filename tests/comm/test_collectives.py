import numpy as np
import pytest

from caffepy import comm
from caffepy.comm.collectives import open_collectives
from caffepy.devices.selection import DeviceRequest, open_device
from caffepy.errors import UserError
from caffepy.program import Job, dtypes
from caffepy.program.ops import AwaitBuckets, ReduceBucket
from caffepy.program.trace import Trace
from caffepy.runtime import Runtime
from tests.support.mpi import run_ranks

RANKS = 3


def values(rank):
    return np.random.default_rng(rank).integers(-50, 50, (RANKS * 2, 5)).astype(np.float32)


def run_program(backend):
    world = comm.world()
    device = open_device(DeviceRequest("cpu"))
    job = Job(device.target, world.rank, world.size)
    trace = Trace(job)
    x, bucket = trace.constant(values(world.rank)), trace.constant(values(world.rank))
    trace.emit(ReduceBucket(bucket, bucket))
    results = {
        "sum": trace.all_reduce(x),
        "max": trace.all_reduce(x, "max"),
        "gathered": trace.all_gather(trace.cast(x, dtypes.BFLOAT16)),
        "scattered": trace.reduce_scatter(x),
        "bucket": bucket,
    }
    trace.emit(AwaitBuckets([bucket]))
    for result in results.values():
        trace.keep(result)
    executable = Runtime(device, job, open_collectives(world, device, backend)).load(trace.program())
    executable.run()
    return {name: executable.read(result) for name, result in results.items()}


def run_on_every_backend():
    with pytest.raises(UserError, match="NCCL needs GPUs"):
        run_program("NCCL")
    return [run_program("HIERARCHICAL"), run_program("MPI")]


def test_the_collective_ops_of_a_program():
    everyone = np.stack([values(rank) for rank in range(RANKS)])
    for rank, backends in enumerate(run_ranks((2, 1), run_on_every_backend)):
        for results in backends:
            np.testing.assert_array_equal(results["sum"], everyone.sum(0))
            np.testing.assert_array_equal(results["bucket"], everyone.sum(0))
            np.testing.assert_array_equal(results["max"], everyone.max(0))
            np.testing.assert_array_equal(results["gathered"], everyone.reshape(-1, 5))
            np.testing.assert_array_equal(results["scattered"], everyone.sum(0)[2 * rank : 2 * rank + 2])
