"""The solver types: their history, and the ops that apply them."""

from collections.abc import Mapping
from functools import reduce
from math import sqrt
from typing import Any

import numpy as np

from caffepy.errors import UserError, suggest
from caffepy.graph import Graph
from caffepy.graph.gradients import learned_parameters
from caffepy.layer_types.parameters import Parameter, Rows
from caffepy.program import Buffer, Role, Tensor, Trace
from caffepy.schema import pb
from caffepy.solver.patterns import chosen_layers

# In the order of the kernel's enum, with the number of history blobs that each keeps per parameter.
HISTORY_BLOBS = {
    "SGD": 1,
    "Nesterov": 1,
    "AdaGrad": 1,
    "RMSProp": 1,
    "AdaDelta": 2,
    "Adam": 2,
    "AdamW": 2,
    "TorchSGD": 1,
}


class Updater:
    def __init__(self, param: pb.SolverParameter, graph: Graph) -> None:
        _check(param)
        self._param = param
        self._job = graph.context.job
        excluded = chosen_layers(param, "clip_exclude", graph)
        self._unclipped = {parameter.owner for layer in excluded for parameter in layer.parameters}
        self.history_blobs = HISTORY_BLOBS[param.type]
        self.rates = Tensor.allocate("rates", (2,), self._job.target.precision.real, Role.SOLVER_STATE)
        # Frozen parameters have no entry; snapshots hold zeros for them.
        self.history = {
            parameter: [state_like(parameter, "history") for _ in range(self.history_blobs)]
            for parameter in learned_parameters(graph)
        }

    def is_clipped(self, parameter: Parameter) -> bool:
        return self._param.clip_gradients >= 0 and parameter not in self._unclipped

    def rates_at(self, iteration: int, rate: float) -> np.ndarray:
        """What `self.rates` must hold for this iteration: the rate, and Adam's bias correction."""
        param, steps = self._param, iteration + 1
        is_adam = param.type.startswith("Adam")
        return np.array(
            [rate, sqrt(1 - param.momentum2**steps) / (1 - param.momentum**steps) if is_adam else 1]
        )

    def update(
        self,
        t: Trace,
        parameter: Parameter,
        gradient: Tensor,
        clip: Tensor | None = None,
        *,
        keep_step: bool = False,
    ) -> None:
        """Applies a gradient summed over ranks and passes. With `keep_step`, the step replaces it."""
        step = gradient if keep_step else None
        clip = clip if self.is_clipped(parameter) else None
        operands = {"gradient": gradient, "step": step, "clip": clip, **self._rule(t, parameter)}
        if touched := parameter.touched:
            t.kernel("update_rows", gradient.view(touched.size, -1).shape, touched=touched, **operands)
            t.fill(touched)
        else:
            t.kernel("update", gradient.size, **operands)

    def update_rows(self, t: Trace, parameter: Parameter, rows: Rows, gradient: Tensor) -> None:
        """The same for the gradient of some rows."""
        if isinstance(rows, range):
            t.kernel("update", gradient.size, gradient=gradient, **self._rule(t, parameter, rows))
        else:
            extent = gradient.view(rows.size, -1).shape
            t.kernel("update_rows", extent, gradient=gradient, indices=rows, **self._rule(t, parameter))

    def _rule(self, t: Trace, parameter: Parameter, rows: range | None = None) -> dict[str, Any]:
        """The arguments of the kernels' `Rule`."""
        param, blobs = self._param, [parameter.data, *self.history[parameter]]
        w, history, *second = (x if rows is None else x.narrow(0, rows.start, len(rows)) for x in blobs)
        return {
            "w": w,
            "history": history,
            "second_history": second[0] if second else None,
            "rates": self.rates,
            "type": list(HISTORY_BLOBS).index(param.type),
            "l1": param.regularization_type == "L1",
            "gradient_scale": 1 / (self._job.ranks * param.iter_size),
            "rate_multiplier": parameter.lr_mult,
            "decay": param.weight_decay * parameter.decay_mult,
            **rule_constants(param),
            **t.error_site(lambda *_: f"the gradient of {parameter.name} is not finite; try a lower base_lr"),
        }

    def clip_factor(self, t: Trace, gradients: Mapping[Parameter, Tensor]) -> Tensor | None:
        """What brings the norm of the clipped gradients down to `clip_gradients`."""
        gradients = {parameter: g for parameter, g in gradients.items() if self.is_clipped(parameter)}
        if not gradients:
            return None
        whole = [t.sum(g, g) for parameter, g in gradients.items() if parameter.rows is None]
        sharded = [t.sum(g, g) for parameter, g in gradients.items() if parameter.rows is not None]
        total = reduce(t.add, [*whole, t.all_reduce(reduce(t.add, sharded))] if sharded else whole)
        factor = t.empty((), t.real)
        param, ranks = self._param, self._job.ranks  # The gradients are still sums over the ranks.
        eps = 1e-6 if param.type == "TorchSGD" else 0  # PyTorch adds it to the norm.
        limits = {"limit": param.clip_gradients * ranks, "eps": eps * ranks}
        t.kernel("clip_factor", 1, sum_of_squares=total, factor=factor, **limits)
        return factor


def rule_constants(param: pb.SolverParameter) -> dict[str, float]:
    """Reads only the fields that the solver's type uses, so that the others can be reported."""
    second = param.rms_decay if param.type == "RMSProp" else param.momentum2 if "Adam" in param.type else 0
    delta = param.delta if "Ada" in param.type or param.type == "RMSProp" else 0
    return {"momentum": param.momentum, "momentum2": second, "delta": delta}


def state_like(parameter: Parameter, purpose: str) -> Tensor:
    """A lasting tensor of the solver's, laid out as the parameter is."""
    data = parameter.data
    name = f"{parameter.name} {purpose}"
    buffer = Buffer(name, data.nbytes, Role.SOLVER_STATE, persistent=True, managed=data.buffer.managed)
    return Tensor(buffer, data.dtype, data.shape, data.strides)


def _check(param: pb.SolverParameter) -> None:
    if param.type not in HISTORY_BLOBS:
        remedy = suggest(param.type, HISTORY_BLOBS) or f" Choose from {', '.join(HISTORY_BLOBS)}."
        raise UserError(f"solver: unknown type '{param.type}'.{remedy}")
    if param.regularization_type not in ("L1", "L2"):
        raise UserError(f'solver: regularization_type is "L1" or "L2", not \'{param.regularization_type}\'')
    if param.type in ("AdaGrad", "RMSProp") and param.momentum:
        raise UserError(f"solver: {param.type} takes no momentum; remove it")
    if param.type == "RMSProp" and not 0 <= param.rms_decay < 1:
        raise UserError(f"solver: rms_decay must be at least 0 and below 1, not {param.rms_decay:g}")
    if param.type.startswith("Adam") and not (param.momentum < 1 and param.momentum2 < 1):
        raise UserError(f"solver: {param.type} needs momentum and momentum2 below 1")
    if param.iter_size < 1 or param.average_loss < 1:
        raise UserError("solver: iter_size and average_loss must be at least 1")
