"""The losses of the last `average_loss` iterations."""

from collections.abc import Sequence

import numpy as np

from caffepy import comm
from caffepy.program import Tensor
from caffepy.runtime import Runtime


class RecentLosses:
    """This rank's loss at iteration i is in slot i % size of `window`, on the device."""

    def __init__(self, window: Tensor, runtime: Runtime) -> None:
        self._window, self._memory = window, runtime.memory
        self._since = 0  # the first iteration whose loss is known

    def smoothed(self, iteration: int, newest: float | None = None) -> float:
        """This rank's mean up to and including this iteration."""
        window = self._memory.read(self._window).astype(np.float64)
        if newest is not None:
            window[iteration % window.size] = newest
        return float(window[self._slots(iteration + 1)].mean())

    def before(self, iteration: int) -> list[float]:
        """Called by all ranks. Their mean losses, oldest first."""
        world, window = comm.world(), self._memory.read(self._window).astype(np.float64)
        world.allreduce(window)
        return list(window[self._slots(iteration)] / world.size)

    def restore(self, iteration: int, losses: Sequence[float]) -> None:
        self._since = iteration - len(losses)
        window, slots = np.zeros(self._window.size), self._slots(iteration)
        window[slots] = losses[len(losses) - len(slots) :]
        self._memory.write(self._window, window)

    def forget(self, failed_iteration: int) -> None:
        """Its loss may have taken the slot of the oldest."""
        self._since = max(self._since, failed_iteration + 1 - self._window.size)

    def _slots(self, stop: int) -> np.ndarray:
        return np.arange(max(self._since, stop - self._window.size), stop) % self._window.size
