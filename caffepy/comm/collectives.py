"""The collective ops of a program, bound to a way of carrying them out."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

from caffepy.comm import sharing
from caffepy.comm.ranks import World
from caffepy.devices import Address, Device
from caffepy.devices.cuda.device import CudaDevice, Gpu
from caffepy.errors import UserError
from caffepy.program.ops import Op

Backend = Literal["HIERARCHICAL", "NCCL", "MPI"]


class Collectives(ABC):
    # While this is a list, each bucket adds its (name, start, end) on the clock of `time.perf_counter`.
    transfers: list[tuple[str, float, float]] | None = None

    @abstractmethod
    def bind(self, op: Op, address: Address) -> Callable[[], None]:
        """The call that carries out a Collective or an AwaitBuckets. All ranks bind and call alike."""


def open_collectives(
    world: World, device: Device, backend: Backend = "HIERARCHICAL", timeout: float | None = None
) -> Collectives | None:
    """Called by all ranks together. A single rank traces no collectives, and gets None."""
    if world.size == 1:
        return None
    if timeout is not None:
        world.set_timeout(timeout)
    if isinstance(device, CudaDevice):
        return _on_gpus(world, device.gpu, backend)
    if backend == "NCCL":
        raise UserError("comm_backend: NCCL needs GPUs; on the CPU, use HIERARCHICAL or MPI")
    return _on_host(world, backend)


@functools.cache
def _on_host(world: World, backend: Backend) -> Collectives:
    """One for all nets of the process, as MPI has few communicators to give."""
    from caffepy.comm.host import HostCollectives
    from caffepy.comm.mpi_world import MpiWorld

    assert isinstance(world, MpiWorld)
    return HostCollectives(world, hierarchical=backend == "HIERARCHICAL" and world.nodes < world.size)


@functools.cache
def _on_gpus(world: World, gpu: Gpu, backend: Backend) -> Collectives:
    from caffepy.comm.mpi_world import MpiWorld
    from caffepy.comm.nccl import NcclCollectives
    from caffepy.comm.staged import StagedCollectives

    assert isinstance(world, MpiWorld)
    sharing.refuse_shared_gpus(world, gpu.context.card)
    gpu.context.waiting = functools.partial(world.activity.waiting, "a step on the GPU")
    if backend == "NCCL" or (backend == "HIERARCHICAL" and world.nodes == 1):
        return NcclCollectives(world.control, gpu.context)
    return StagedCollectives(world, gpu, hierarchical=backend == "HIERARCHICAL")


def describe(op: Op) -> str:
    """The op as a message about a hang names it."""
    return f"{op.name} of layer '{op.layer}'" if op.layer else op.name
