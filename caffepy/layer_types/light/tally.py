"""What each class's loss would have been elsewhere in the table, accumulated on the device."""

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.distillation.sparse import likeliest
from caffepy.layer_types.light.reallocation import AxisGains
from caffepy.program import Role, Tensor, Trace, dtypes
from caffepy.runtime import Runtime


class Tally:
    """For the rows, or for the columns. It is part of the layer's state, so a resumed run carries on."""

    def __init__(self, layer: Layer, axis: str, places: int) -> None:
        param, real = layer.spec.light_softmax_param, layer.context.job.target.precision.real
        self._places, self._k = places, min(param.candidates, places)
        self._candidates, self._gains = (
            layer.state.setdefault(
                f"{axis} {name}",
                Tensor.allocate(layer.name, (param.num_output, width), dtype, Role.SOLVER_STATE),
            )
            for name, width, dtype in (("candidates", self._k, dtypes.INT32), ("gains", self._k + 1, real))
        )

    def add(self, t: Trace, logits: Tensor, labels: Tensor, own: Tensor) -> None:
        """Takes the whole batch, so that every rank has the same tally."""
        t.kernel(
            "tally_gains",
            labels.size,
            logits=logits,
            mean_logits=t.sum_rows(logits, scale=1 / self._places),
            listed=likeliest(t, logits, self._k),
            labels=labels,
            own=own,
            candidates=self._candidates,
            gains=self._gains,
            places=self._places,
            k=self._k,
        )

    def take(self, runtime: Runtime, home: np.ndarray) -> AxisGains:
        """Gives what has accumulated, and starts afresh."""
        candidates, gains = map(runtime.memory.read, (self._candidates, self._gains))
        for tensor in (self._candidates, self._gains):
            runtime.memory.write(tensor, np.zeros(tensor.shape, tensor.dtype))
        candidates -= 1
        return AxisGains(self._places, home, candidates, gains)
