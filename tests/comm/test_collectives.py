"""Every collective op, on both devices, with each backend and on any layout of nodes."""

from unittest import mock

import numpy as np
import pytest

from caffepy import comm
from caffepy.comm.backends import open_collectives
from caffepy.devices.cuda import libraries
from caffepy.devices.selection import DeviceRequest, open_device
from caffepy.errors import UserError
from caffepy.program import Job, Precision, dtypes
from caffepy.program.ops import AwaitBuckets, ReduceBucket
from caffepy.program.trace import Trace
from caffepy.runtime import Runtime
from tests.support.cuda import environment
from tests.support.mpi import run_ranks

PIECE_BYTES = 4096
# Of a rank's part: fewer bytes than slices can share, an odd number, and several pieces.
LENGTHS = [1, 37, 1501]


def values(rank, length):
    return np.random.default_rng(rank).integers(-50, 50, (comm.world().size, length)).astype(np.float32)


def load(device, collectives, length):
    """A program of every op, and its results by name."""
    world = comm.world()
    job = Job(device.target, world.rank, world.size)
    trace = Trace(job)
    x, bucket = (trace.constant(values(world.rank, length)) for _ in range(2))
    halves = trace.constant(values(world.rank, length)[0].astype(dtypes.BFLOAT16))
    trace.emit(ReduceBucket(bucket, bucket))
    results = {
        "sum": trace.all_reduce(x),
        "max": trace.all_reduce(x, "max"),
        "gathered": trace.all_gather(halves),
        "scattered": trace.reduce_scatter(x),
        "bucket": bucket,
    }
    trace.emit(AwaitBuckets([bucket]))
    for result in results.values():
        trace.keep(result)
    return Runtime(device, job, collectives).load(trace.program()), results


def open_own(mode):
    world = comm.world()
    ids = tuple(range(world.size)) if mode == "gpu" else ()
    return open_device(DeviceRequest(mode, ids, Precision.FP32, rank=world.rank, ranks=world.size))


def check_ops(device, backend):
    from caffepy.comm import gpu_node, host_node

    world = comm.world()
    with (
        mock.patch.object(gpu_node.GpuNode, "capacity_bytes", PIECE_BYTES),
        mock.patch.object(host_node, "PIECE_BYTES", PIECE_BYTES),
        mock.patch.object(host_node, "_WINDOW_BYTES", (world.local_size + 1) * PIECE_BYTES),
    ):
        collectives = open_collectives(world, device, backend)
    for length in LENGTHS:
        everyone = np.stack([values(rank, length) for rank in range(world.size)])
        executable, results = load(device, collectives, length)
        executable.run()
        executable.run()  # over what the first run left
        expected = {
            "sum": everyone.sum(0),
            "max": everyone.max(0),
            "gathered": everyone[:, 0].ravel(),
            "scattered": everyone.sum(0)[None, world.rank],
            "bucket": world.size * everyone.sum(0),
        }
        for name, result in results.items():
            np.testing.assert_array_equal(
                executable.read(result), expected[name], f"{name} {backend} {length}"
            )


def check_both_devices():
    cpu, gpu = open_own("cpu"), open_own("gpu")
    with pytest.raises(UserError, match="NCCL needs GPUs"):
        open_collectives(comm.world(), cpu, "NCCL")
    for backend in ("HIERARCHICAL", "MPI"):
        check_ops(cpu, backend)
        check_ops(gpu, backend)
    check_ops(gpu, "NCCL")
    return comm.world().node


@pytest.mark.parametrize(
    ("nodes", "reverse"),
    [
        ((2, 3), False),
        pytest.param((3,), False, marks=pytest.mark.slow),
        pytest.param((1, 2, 1), True, marks=pytest.mark.slow),
        pytest.param((2, 2), True, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_op_on_any_layout_of_nodes(nodes, reverse):
    places = run_ranks(nodes, check_both_devices, env=environment(reverse=reverse))
    assert places == [node for node, count in enumerate(nodes) for _ in range(count)]


@pytest.mark.slow
def test_every_op_with_ranks_dealt_out_in_turn():
    assert run_ranks(4, check_both_devices, env=environment(), rank_nodes=[0, 1, 0, 1]) == [0, 1, 0, 1]


def traffic_of_a_steady_run():
    """The stand-ins count a wait for each synchronised stream, and for each copy with pageable memory."""
    from caffepy.comm.channel import Channel

    gpu = open_own("gpu")
    executable, _ = load(gpu, open_collectives(comm.world(), gpu), 1000)
    executable.run()
    counts = libraries.cupy().runtime.counts
    counts.clear()
    with mock.patch.object(Channel, "_meet", autospec=True) as meet:
        executable.run()
    waits = counts["waits"]
    gpu.synchronize()
    messages = [(call.args[0].size, call.args[1].nbytes) for call in meet.call_args_list]
    return waits, sorted(messages)


def test_across_nodes_a_gpu_is_not_synchronised_and_a_rank_carries_only_its_slice():
    # The gather is 4 x 1000 x 2 bytes, the other four ops 4 x 1000 x 4. Half goes between two owners.
    expected = (0, [(2, 4000)] + 4 * [(2, 8000)])
    assert run_ranks((2, 2), traffic_of_a_steady_run, env=environment()) == 4 * [expected]


def backend_of_one_gpu_each(fenced):
    """Slurm's --gpus-per-task=1. In a control group, each rank's own card is number 0."""
    world, runtime = comm.world(), libraries.cupy().runtime
    with (
        mock.patch.dict("os.environ", CUDA_VISIBLE_DEVICES="0" if fenced else str(world.rank)),
        mock.patch.object(runtime, "deviceGetPCIBusId", lambda _: f"0000:0{world.rank}:00.0"),
        mock.patch("caffepy.logs.warning") as warning,
    ):
        gpu = open_device(
            DeviceRequest("gpu", rank=world.rank, ranks=2, local_rank=world.rank, local_ranks=2)
        )
        check_ops(gpu, "HIERARCHICAL")
    return runtime.counts["allReduce"] > 0, "allow-task-sharing" in str(warning.call_args_list)


@pytest.mark.parametrize("fenced", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_nccl_gives_way_to_mpi_with_a_warning_if_it_cannot_reach_the_other_gpus(fenced):
    assert run_ranks(2, backend_of_one_gpu_each, fenced, env=environment()) == 2 * [(not fenced, fenced)]
