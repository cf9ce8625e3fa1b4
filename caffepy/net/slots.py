"""The lasting memory of a net's blobs: its inputs, its outputs, and whatever else is kept."""

from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from caffepy.graph import Graph, Value
from caffepy.program import Role, Shape, Tensor, dtypes
from caffepy.program.tensor import standard_strides


class Diff(NamedTuple):
    """The gradient that a value gets from the layers at `reader` and after. None: from outside the net."""

    value: Value
    reader: int | None


Slot = Value | Diff


def value_of(slot: Slot) -> Value:
    return slot.value if isinstance(slot, Diff) else slot


class Slots:
    """Layers are named by their position, and values by what they were when the net was built.

    As in Caffe, a slot has one piece of memory for all the shapes that it takes, which only grows."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self.writer = {top: index for index, node in enumerate(graph.nodes) for top in node.tops}
        self.readers: dict[Value, list[int]] = defaultdict(list)
        for index, node in enumerate(graph.nodes):
            for value in node.bottoms:
                self.readers[value].append(index)
        self.shapes = {value: value.shape for value in self.writer}  # as the latest pass left them
        # The values that no layer computes.
        self.given = {node.tops[top]: x for node in graph.nodes for top, x in node.layer.given.items()}
        self._latest: dict[Slot, Tensor] = dict(self.given.items())
        self._real = graph.context.job.target.precision.real

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._latest

    def tensor(self, slot: Slot, shape: Shape | None = None, dtype: np.dtype | None = None) -> Tensor:
        """A slot holds `real` values, unless it is first asked for in an integer type."""
        value = value_of(slot)
        shape = self.shapes[value] if shape is None else shape
        if slot not in self._latest:
            dtype = self._real if dtype is None or dtype in dtypes.FLOATS else dtype
            name = value.name if slot is value else f"{value.name} diff"
            self._latest[slot] = Tensor.allocate(name, shape, dtype, Role.ACTIVATION)
        if (x := self._latest[slot]).shape != shape:
            x.buffer.nbytes = max(x.buffer.nbytes, prod(shape) * x.dtype.itemsize)
            x = self._latest[slot] = x.strided(shape, standard_strides(shape))
        return x

    def diff(self, value: Value, start: int = 0) -> Diff:
        """What the layers from `start` on add up to. From 0, that is the value's whole gradient."""
        return Diff(value, next((reader for reader in self.readers[value] if reader >= start), None))

    def written_in(self, layers: range) -> Iterator[Value]:
        return (top for index in layers for top in self._nodes[index].tops)

    def entering(self, layers: range) -> list[Value]:
        """The values that these layers have to be handed."""
        read = (value for index in layers for value in self._nodes[index].bottoms)
        earlier = (value for value in read if self.writer[value] < layers.start)
        given = (value for value in self.written_in(layers) if value in self.given)
        return list(dict.fromkeys([*earlier, *given]))

    def leaving(self, layers: range) -> list[Value]:
        """The values that they write and later layers read."""
        return [
            value for value in self.written_in(layers) if self.diff(value, layers.stop).reader is not None
        ]
