"""Chooses the device that a command or solver asks for."""

from dataclasses import dataclass
from typing import Literal

from caffepy.devices.base import Device
from caffepy.devices.cpu.device import CpuDevice, CpuTarget
from caffepy.errors import UserError
from caffepy.program import Precision, Target


@dataclass(frozen=True)
class DeviceRequest:
    mode: Literal["cpu", "gpu", "any"] = "any"
    gpu_ids: tuple[int, ...] = ()  # empty: the k-th rank of a node takes GPU k
    precision: Precision | None = None  # unset: FP32 on a CPU, TF32 on a GPU
    deterministic: bool = False
    workspace_mb: int = 300  # for cuDNN; 0 is no cap
    threads: int = 1
    rank: int = 0
    ranks: int = 1
    local_rank: int = 0
    local_ranks: int = 1


def open_device(request: DeviceRequest) -> Device:
    if request.mode == "gpu":
        raise UserError("a GPU was asked for, but none is usable; pass --cpu to run on the CPU")
    return CpuDevice(CpuTarget(request.precision or Precision.FP32, request.threads))


def planning_target(request: DeviceRequest) -> Target:
    """What `open_device(request).target` would be, even where that device is absent."""
    return open_device(request).target
