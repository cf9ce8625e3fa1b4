"""A few steps, with the sizes of the gradients and updates in them."""

from collections.abc import Collection, Iterable
from math import prod, sqrt

import numpy as np

from caffepy.diagnose.findings.subject import Sizes
from caffepy.graph import Value
from caffepy.layer_types import Layer, Parameter
from caffepy.net.net import Observer
from caffepy.solver.scores import Mean, Scores
from caffepy.solver.solver import Solver


class _Keeper(Observer):
    def __init__(self, writers: dict[Value, int]) -> None:
        self._writers = writers

    def wanted(self, layers: range, has_backward: bool) -> Iterable[Value]:
        return (value for value, position in self._writers.items() if position in layers)


class Trial:
    """All ranks make one, and get the same sizes whatever their number."""

    def __init__(self, solver: Solver, kept: Collection[Value]) -> None:
        self.sizes: dict[Layer, list[Sizes]] = {}
        self._solver, self._net = solver, solver.training.net
        self._gradients = solver.training.step.layout.gradients
        self._losses: list[float] = []
        slots = self._net.slots
        self._kept = {value for value in kept if value in slots.writer}
        self._net.observer = _Keeper(
            {value: slots.writer[value] for value in self._kept - slots.given.keys()}
        )
        solver.stepper.on_gradients_ready = [self._copy_gradients]

    def read(self, value: Value) -> np.ndarray | None:
        """A kept blob of the latest pass."""
        slots = self._net.slots
        return (
            self._net.runtime.memory.read(slots.tensor(value))
            if value in self._kept and value in slots
            else None
        )

    def step(self) -> None:
        solver, read = self._solver, self._solver.runtime.memory.view
        weights = {each: self._sum_of_squares(each, read(each.data)) for each in self._gradients}
        solver.stepper.advance()
        solver.stepper.check()
        gradients = {each: self._of_mean_gradient(each) for each in self._gradients}
        updates = {each: self._sum_of_squares(each, read(step)) for each, step in self._gradients.items()}
        for layer in self._net.built.layers:
            if learned := [each.owner for each in layer.parameters if each.owner in self._gradients]:
                count = max(1, sum(prod(each.shape) for each in learned))
                sizes = (
                    sqrt(sum(map(sums.__getitem__, learned)) / count)
                    for sums in (weights, gradients, updates)
                )
                self.sizes.setdefault(layer, []).append(Sizes(*sizes))
        self._losses.append(Mean(Scores(self._net.loss(), {})).over_ranks().loss)

    def text(self) -> str:
        width = max(len(name) for name in ("layer", *(layer.name for layer in self.sizes)))
        lines = [
            f"Loss in {len(self._losses)} step(s): {', '.join(f'{loss:.4g}' for loss in self._losses)}",
            f"Root mean squares in the last step, at a rate of {self._solver.stepper.rate:g}:",
            f"{'layer':{width}}  {'weights':>9}  {'gradient':>9}  {'update':>9}  update/weights",
        ]
        for layer, (*_, last) in self.sizes.items():
            ratio = f"{last.update / last.weights:.2e}" if last.weights else "-"
            lines.append(f"{layer.name:{width}}  {'  '.join(f'{size:9.2e}' for size in last)}  {ratio:>14}")
        return "\n".join(lines)

    def _copy_gradients(self) -> None:
        """The update is about to replace them. No rank may wait for another here, as one may have failed."""
        self._copies = {each: self._solver.runtime.memory.read(x) for each, x in self._gradients.items()}

    def _of_mean_gradient(self, parameter: Parameter) -> float:
        solver, gradient = self._solver, self._copies.pop(parameter)
        if parameter.rows is None:  # A shard's has all ranks' samples in it already.
            solver.world.allreduce(gradient.reshape(-1))
        return self._sum_of_squares(parameter, gradient) / (solver.world.size * solver.param.iter_size) ** 2

    def _sum_of_squares(self, parameter: Parameter, own_rows: np.ndarray) -> float:
        flat = own_rows.ravel(order="K")
        total = np.array([np.einsum("i,i", flat, flat, dtype=np.float64)])
        if parameter.rows is not None:
            self._solver.world.allreduce(total)
        return float(total[0])
