"""How a layer describes itself as a part of y = activation(gamma * normalised(x) + beta + residual)."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from caffepy.layer_types.parameters import Parameter
from caffepy.program import Tensor, Trace


@dataclass(frozen=True)
class Statistics:
    mean: Tensor
    variance: Tensor
    eps: float
    samples: int = 0  # that they were taken from; 0 for stored statistics, which take no gradient
    synchronised: bool = False


@dataclass(frozen=True)
class Affine:
    """The parts that are present, in the order they apply."""

    statistics: Callable[[Trace, Tensor], Statistics] | None = None  # given x with a column per channel
    gamma: Parameter | None = None
    beta: Parameter | None = None
    residual: bool | None = None  # a second bottom is added
    activation: Parameter | float | None = None  # the slope below zero

    def followed_by(self, other: "Affine") -> "Affine | None":
        """Both as one, if the other's parts all come after this one's."""
        order = [field.name for field in fields(self)]
        if max(map(order.index, self._parts())) < min(map(order.index, other._parts())):
            return replace(self, **other._parts())
        return None

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}
