"""From a command's flags and a solver's fields to a runtime on this rank's device."""

import secrets
from collections.abc import Sequence
from typing import Literal, cast

from caffepy import comm, logs
from caffepy.comm.backends import Backend, open_collectives
from caffepy.devices import Device, DeviceRequest, open_device
from caffepy.devices.cuda.device import CudaDevice
from caffepy.devices.selection import gpu_count
from caffepy.program import Job, Precision
from caffepy.runtime.runtime import Runtime
from caffepy.schema import pb

_Solver = pb.SolverParameter


def device_request(
    cpu: bool = False, gpu: Sequence[int] | str | None = None, solver: pb.SolverParameter | None = None
) -> DeviceRequest:
    """`--cpu` and `--gpu` win over `solver_mode` and `device_id`. With neither, any GPU is used."""
    solver, world = solver or _Solver(), comm.world()
    mode: Literal["cpu", "gpu", "any"] = "any"
    if cpu or gpu is not None:
        mode = "cpu" if cpu else "gpu"
    elif solver.HasField("solver_mode"):
        mode = "cpu" if solver.solver_mode == _Solver.CPU else "gpu"
    return DeviceRequest(
        mode=mode,
        gpu_ids=() if isinstance(gpu, str) else tuple(gpu or solver.device_id),
        precision=Precision(_Solver.Precision.Name(solver.precision))
        if solver.HasField("precision")
        else None,
        deterministic=solver.deterministic,
        workspace_mb=solver.richness if solver.HasField("richness") else None,
        threads=world.threads(),
        rank=world.rank,
        ranks=world.size,
        local_rank=world.local_rank,
        local_ranks=world.local_size,
        all_gpus=gpu == "all",
    )


def open_runtime(
    request: DeviceRequest, *, seed: int | None = None, solver: pb.SolverParameter | None = None
) -> Runtime:
    """Called by all ranks together. Without a seed, one is drawn. A solver gives the `comm_` fields."""
    world = comm.world()
    device = open_device(request)
    nodes = f" on {world.nodes} nodes" * (world.nodes > 1)
    logs.info(
        f"Using {device.description}" + f" for the first of {world.size} ranks{nodes}" * (world.size > 1)
    )
    _warn_of_idle_gpus(request, device, world)
    seed = world.broadcast_object(secrets.randbits(31) if seed is None else seed)
    backend = cast(Backend, _Solver.CommBackend.Name((solver or _Solver()).comm_backend))
    collectives = open_collectives(world, device, backend, solver.comm_timeout if solver else None)
    return Runtime(device, Job(device.target, world.rank, world.size, seed), collectives)


def _warn_of_idle_gpus(request: DeviceRequest, device: Device, world: comm.World) -> None:
    """A list as long as the job names a GPU for each rank; any other names GPUs on every node."""
    if not isinstance(device, CudaDevice) or len(request.gpu_ids) == world.size:
        named = 0
    else:
        named = gpu_count() if request.all_gpus else len(request.gpu_ids)
    for gpus, ranks in world.allgather_object((named, world.local_size)):
        if gpus > ranks:
            logs.warning(
                f"Using only {ranks} of the {gpus} GPUs that --gpu or device_id names on a node, as a rank "
                f"drives one GPU. To use them all, have mpirun or srun start {gpus} ranks on that node"
            )
            return
