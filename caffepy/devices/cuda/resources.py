"""Lends each device the streams, library handles and staging buffers that only it then uses."""

import threading
import weakref
from functools import cache, cached_property
from typing import Any

from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.context import Context
from caffepy.devices.cuda.cublas import Cublas
from caffepy.devices.cuda.discovery import describe
from caffepy.devices.cuda.engines import Engines, open_cudnn
from caffepy.devices.cuda.fusion import Fusions
from caffepy.devices.cuda.gpu import Gpu
from caffepy.devices.cuda.launches import Launcher
from caffepy.devices.cuda.support import require_libraries_for
from caffepy.devices.cuda.transfers import Transfers

_opening = threading.Lock()


class Resources:
    """For one thread at a time. That goes for cuDNN's plans too, which is why `engines` is here."""

    def __init__(self, gpu: Gpu, launcher: Launcher) -> None:
        self._launcher = launcher
        self.context = Context(gpu)
        self.cublas = Cublas(self.context)
        self.transfers = Transfers(self.context)

    @cached_property
    def engines(self) -> Engines | None:
        cudnn = open_cudnn(self.context)
        return Engines(self.context, cudnn) if cudnn else None

    @cached_property
    def fusions(self) -> Fusions | None:
        return Fusions(self.context, self.engines, self._launcher, self.transfers) if self.engines else None


class ResourcePool:
    """Handles take long to make, so those of a device that is gone serve the next."""

    def __init__(self, cuda: Any, gpu_id: int) -> None:
        self.gpu = Gpu(cuda, describe(gpu_id))
        require_libraries_for(self.gpu.card, cuda.nvrtc)
        self.launcher = Launcher(self.gpu)
        self._idle: list[Resources] = []
        self._communicating: Resources | None = None

    def lend(self, borrower: object) -> Resources:
        with _opening:
            resources = self._idle.pop() if self._idle else Resources(self.gpu, self.launcher)
        weakref.finalize(borrower, self._idle.append, resources).atexit = False
        return resources

    def for_communicating(self) -> Resources:
        """The same for every net that has collectives, as all ranks must queue those in one order."""
        self._communicating = self._communicating or self.lend(self)
        return self._communicating


def resource_pool(gpu_id: int) -> ResourcePool:
    with _opening:
        return _one_pool(libraries.cupy(), gpu_id)


_one_pool = cache(ResourcePool)
