"""Runs planned programs on a device."""

from caffepy.runtime.executable import Executable
from caffepy.runtime.runtime import Runtime

__all__ = ["Executable", "Runtime"]
