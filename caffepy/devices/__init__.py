"""Devices: they hold memory and run ops."""

from caffepy.devices.base import Address, Allocation, Device
from caffepy.devices.selection import DeviceRequest, open_device, planning_target

__all__ = ["Address", "Allocation", "Device", "DeviceRequest", "open_device", "planning_target"]
