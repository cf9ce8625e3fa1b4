"""Chooses the device that a command or solver asks for."""

from dataclasses import dataclass
from typing import Literal

from caffepy import logs
from caffepy.devices.base import Device
from caffepy.devices.cpu.device import CpuDevice, CpuTarget
from caffepy.devices.cuda import discovery
from caffepy.devices.cuda.device import CudaDevice
from caffepy.devices.cuda.support import require_precision
from caffepy.devices.cuda.target import CudaTarget
from caffepy.errors import UserError
from caffepy.program import Precision, Target


@dataclass(frozen=True)
class DeviceRequest:
    mode: Literal["cpu", "gpu", "any"] = "any"
    gpu_ids: tuple[int, ...] = ()  # empty: the k-th rank of a node takes GPU k
    precision: Precision | None = None  # unset: FP32 on a CPU, TF32 on a GPU
    deterministic: bool = False
    workspace_mb: int | None = None  # a cap for cuDNN; 0 is none; unset: chosen for each convolution
    threads: int = 1
    rank: int = 0
    ranks: int = 1
    local_rank: int = 0
    local_ranks: int = 1
    all_gpus: bool = False  # each GPU of the node was named


def open_device(request: DeviceRequest) -> Device:
    if not _uses_gpu(request):
        return CpuDevice(_cpu_target(request))
    place = (request.rank, request.ranks, request.local_rank, request.local_ranks)
    device = CudaDevice(_cuda_target(request), discovery.choose_gpu(request.gpu_ids, require_gpus(), *place))
    require_precision(device.card, request.precision)
    return device


def planning_target(request: DeviceRequest) -> Target:
    """What `open_device(request).target` would be, even where that device is absent."""
    return _cuda_target(request) if _uses_gpu(request) else _cpu_target(request)


def gpu_count() -> int:
    """How many GPUs this process can use. None of them is opened."""
    try:
        return discovery.count_gpus()
    except UserError:
        return 0


def require_gpus() -> int:
    """As `gpu_count`, but having none is an error that says why."""
    try:
        return discovery.count_gpus()
    except UserError as error:
        raise UserError(f"a GPU was asked for, but {error}; or pass --cpu to run on the CPU") from None


def _uses_gpu(request: DeviceRequest) -> bool:
    if request.mode != "any":
        return request.mode == "gpu"
    try:
        return request.precision is not Precision.FP64 and discovery.count_gpus() > 0
    except discovery.NoGpu:
        return False
    except UserError as error:
        logs.warning(f"Not using this machine's GPU: {error}")
        return False


def _cpu_target(request: DeviceRequest) -> CpuTarget:
    return CpuTarget(request.precision or Precision.FP32, request.threads)


def _cuda_target(request: DeviceRequest) -> CudaTarget:
    return CudaTarget(request.precision or Precision.TF32, request.deterministic, request.workspace_mb)
