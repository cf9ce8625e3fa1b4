"""Devices: they hold memory and run ops."""

from caffepy.devices.base import Address, Allocation, Device
from caffepy.devices.selection import DeviceRequest, gpu_count, open_device, planning_target, require_gpus

__all__ = [
    "Address",
    "Allocation",
    "Device",
    "DeviceRequest",
    "gpu_count",
    "open_device",
    "planning_target",
    "require_gpus",
]
