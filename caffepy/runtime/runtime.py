"""One rank's device, memory and error words."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from caffepy.devices import Device
from caffepy.errors import UserError
from caffepy.program import Job, Program
from caffepy.program.error_sites import ErrorSite
from caffepy.program.ops import Stage
from caffepy.program.planner import plan_memory
from caffepy.runtime.executable import Collectives, Executable
from caffepy.runtime.memory import Memory


class KernelError(UserError):
    stage = Stage.FORWARD  # of the kernel that reported it


class Runtime:
    def __init__(self, device: Device, job: Job, collectives: Collectives | None = None) -> None:
        self.device = device
        self.job = job
        self.memory = Memory(device)
        self.collectives = collectives
        self._queued_errors: Callable[[], np.ndarray] | None = None
        self.set_clock(0, 0)

    def load(self, program: Program, *, reuse: bool = True) -> Executable:
        """Plans a program. Memory is taken when it first runs."""
        plan = plan_memory(program if reuse else replace(program, recycles=False))
        return Executable(program, plan, self.memory, self.collectives)

    def set_clock(self, passes: int, iteration: int) -> None:
        self.clock = np.array([self.job.seed, passes, iteration], np.int64)
        self.memory.write(self.job.clock, self.clock)

    def check_errors(self) -> None:
        """Waits for the device, and raises what a kernel reported."""
        self._raise(self.memory.read(self.job.errors))

    def poll_errors(self) -> None:
        """Raises what a kernel had reported by the previous poll. The device never runs dry for this."""
        errors = self.job.errors
        earlier = self._queued_errors
        self._queued_errors = self.device.download_later(self.memory.address(errors), errors.nbytes)
        if earlier:
            self._raise(earlier().view(errors.dtype))

    def fail(self, message: str) -> None:
        """Sets the error words from the host, which stops the updates as a kernel's failure does."""
        site = self.job.error_sites.add(ErrorSite(lambda *_: message, Stage.FORWARD))
        self.memory.write(self.job.errors, [site, 0, 0])

    def clear_errors(self) -> None:
        self._queued_errors = None
        self.memory.write(self.job.errors, np.zeros(self.job.errors.shape))

    def _raise(self, words: np.ndarray) -> None:
        site, value, index = map(int, words)
        if site:
            explain, stage = self.job.error_sites[site]
            error = KernelError(explain(value, index))
            error.stage = stage
            raise error
