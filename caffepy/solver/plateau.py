"""The plateau policy: the rate drops when the loss has stopped reaching new lows."""

import numpy as np

from caffepy import logs
from caffepy.schema import pb


class Plateau:
    """An event is a new lowest loss, or a drop. Drop k comes plateau_winsize[k] iterations after the last."""

    drops: int
    _lowest_loss: float
    _last_event: int  # its iteration

    def __init__(self, param: pb.SolverParameter) -> None:
        self._param = param
        self.restore(pb.SolverState())

    @property
    def is_waiting(self) -> bool:
        """Whether a drop may still come."""
        return self._param.lr_policy == "plateau" and self.drops < len(self._param.plateau_winsize)

    def is_due(self, iteration: int) -> bool:
        """Whether the rate drops at this iteration, unless its loss is a new lowest."""
        return self.is_waiting and iteration >= self._last_event + self._param.plateau_winsize[self.drops]

    def is_new_lowest(self, loss: float) -> bool:
        return _stored(loss) < self._lowest_loss

    def hear(self, iteration: int, loss: float) -> None:
        """Takes the smoothed loss of the whole batch, so that all ranks decide alike."""
        if self.is_new_lowest(loss):
            self._lowest_loss, self._last_event = _stored(loss), iteration
        elif self.is_due(iteration):
            self.drops, self._last_event = self.drops + 1, iteration
            logs.info(f"Plateau Status: Iteration {iteration}, step = {self.drops}")

    def save(self, state: pb.SolverState) -> None:
        if self._param.lr_policy == "plateau":
            state.minimum_loss, state.iter_last_event = self._lowest_loss, self._last_event

    def restore(self, state: pb.SolverState) -> None:
        self.drops = max(state.current_step, 0)
        self._lowest_loss, self._last_event = state.minimum_loss, state.iter_last_event


def _stored(loss: float) -> float:
    """As a snapshot will hold it."""
    return float(np.float32(loss))
