"""The losses of the last `average_loss` iterations."""

from collections.abc import Sequence

import numpy as np

from caffepy import comm
from caffepy.program import Tensor
from caffepy.runtime import Runtime


class RecentLosses:
    """This rank's loss at iteration i is in slot i % size of `window`, on the device.

    All ranks ask together, and get the means over the ranks."""

    def __init__(self, window: Tensor, runtime: Runtime) -> None:
        self._window, self._memory = window, runtime.memory
        self.restore(0, [])

    def smoothed(self, iteration: int, newest: float | None = None) -> float:
        """The mean up to and including this iteration, of which `newest` may give this rank's loss."""
        return float(np.mean(self.before(iteration + 1, newest)))

    def before(self, stop: int, newest: float | None = None) -> list[float]:
        """Oldest first."""
        world, window = comm.world(), self._memory.read(self._window).astype(np.float64)
        if newest is not None:
            window[(stop - 1) % window.size] = newest
        world.allreduce(window)
        start = max(self._since, stop - window.size)
        restored = self._restored[len(self._restored) - max(0, self._restored_at - start) :]
        slots = np.arange(max(start, self._restored_at), stop) % window.size
        return [*restored, *(window[slots] / world.size).tolist()]

    def restore(self, iteration: int, losses: Sequence[float]) -> None:
        """They stay on the host, since the window's type would round them."""
        self._restored, self._restored_at = list(losses), iteration
        self._since = iteration - len(losses)  # the first iteration whose loss is known

    def forget(self, failed_iteration: int) -> None:
        """Its loss may have taken the slot of the oldest."""
        self._since = max(self._since, failed_iteration + 1 - self._window.size)
