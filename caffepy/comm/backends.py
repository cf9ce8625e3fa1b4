"""Chooses the collectives for a device and a `comm_backend`."""

import functools
import os
from typing import Literal

from caffepy import logs
from caffepy.comm.collectives import Collectives
from caffepy.comm.ranks import World
from caffepy.devices import Device
from caffepy.devices.cuda.context import Context
from caffepy.devices.cuda.device import CudaDevice
from caffepy.devices.cuda.discovery import Card
from caffepy.errors import UserError

Backend = Literal["HIERARCHICAL", "NCCL", "MPI"]


def open_collectives(
    world: World, device: Device, backend: Backend = "HIERARCHICAL", timeout: float | None = None
) -> Collectives | None:
    """Called by all ranks together. A single rank traces no collectives, and gets None."""
    if world.size == 1:
        return None
    if timeout is not None:
        world.set_timeout(timeout)
    return _open(world, device.start_communicating() if isinstance(device, CudaDevice) else None, backend)


@functools.cache
def _open(world: World, gpu: Context | None, backend: Backend) -> Collectives:
    """One for all nets of the process, as MPI has few communicators to give."""
    # These load MPI.
    from caffepy.comm.gpu_node import GpuNode
    from caffepy.comm.hierarchy import TwoLevelCollectives
    from caffepy.comm.host_node import HostNode
    from caffepy.comm.mpi_world import MpiWorld
    from caffepy.comm.nccl import Nccl, NcclCollectives

    assert isinstance(world, MpiWorld)
    if gpu:
        refuse_shared_gpus(world, gpu.card)
        gpu.waiting = functools.partial(world.activity.waiting, "a step on the GPU")
        if backend == "HIERARCHICAL" and _gpus_are_fenced_off(world, gpu.card):
            logs.warning(
                "Using comm_backend: MPI, which is slower, as NCCL cannot reach the GPUs of a node's other "
                "ranks. Ask Slurm for --gpus-per-node, not --gpus-per-task, or give srun "
                "--gres-flags=allow-task-sharing"
            )
            backend = "MPI"
        if backend == "NCCL" or (backend == "HIERARCHICAL" and world.nodes == 1):
            return NcclCollectives(world.control, gpu)
    elif backend == "NCCL":
        raise UserError("comm_backend: NCCL needs GPUs; on the CPU, use HIERARCHICAL or MPI")

    # MPI alone is the hierarchy in which each rank is a node.
    rank_nodes = world.rank_nodes if backend == "HIERARCHICAL" else range(world.size)
    node = world.control.split(rank_nodes[world.rank])
    if gpu:
        nccl = Nccl(node, gpu) if node.size > 1 else None
        return TwoLevelCollectives(world.control, rank_nodes, lambda: GpuNode(gpu, nccl))
    return TwoLevelCollectives(world.control, rank_nodes, lambda: HostNode(node.split(0)))


def refuse_shared_gpus(world: World, card: Card) -> None:
    """Called by all ranks. Ids would not tell, as each rank may see the GPUs numbered its own way."""
    places = world.allgather_object((world.node, card.bus_id))
    for rank, place in enumerate(places):
        if (first := places.index(place)) != rank:
            raise UserError(
                f"ranks {first} and {rank} both use the GPU at {place[1]}; start one rank for each GPU, "
                "and name each GPU once in --gpu or device_id"
            )


def _gpus_are_fenced_off(world: World, card: Card) -> bool:
    """Called by all ranks. A control group renumbers the GPUs, so that two cards get the same name.
    CUDA_VISIBLE_DEVICES alone does not, and NCCL reaches the cards that it hides."""
    name = (world.node, os.environ.get("CUDA_VISIBLE_DEVICES"), card.id)
    cards = set(world.allgather_object((name, card.bus_id)))
    return len({name for name, _ in cards}) < len(cards)
