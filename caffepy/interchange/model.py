"""The form in which a net is rewritten for export, and collected on import."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy.errors import UserError
from caffepy.graph import Graph
from caffepy.program import Tensor
from caffepy.schema import pb, where

Array = NDArray[Any]
Shape = tuple[int, ...]

LARGEST_FILE = 2**31 - 2**20  # protobuf's limit, less room for the layers.


@dataclass
class Step:
    layer: pb.LayerParameter
    blobs: list[Array] = field(default_factory=list)

    def refuse(self, reason: str) -> UserError:
        place = f"{where(self.layer)}: " if where(self.layer) else ""
        return UserError(
            f"{place}layer '{self.layer.name}' ({self.layer.type}) cannot be exported: {reason}; "
            "choose a --blob before it"
        )


class Names:
    """Hands out names that are not taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def fresh(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name


@dataclass
class Model:
    """A net for inference in which every blob is written once. The inputs have no step."""

    name: str
    inputs: list[str]
    output: str
    steps: list[Step]
    shapes: dict[str, Shape]

    @classmethod
    def of(cls, graph: Graph, output: str, read: Callable[[Tensor], Array]) -> "Model":
        """Of the values that in-place layers give one name, an input keeps it, or else the last."""
        entry, *nodes = graph.nodes
        names, unused = {top: top.name for top in entry.tops}, Names(graph.blobs)
        inputs, steps = list(names.values()), []
        for node in nodes:
            layer = deepcopy(node.layer.spec)
            for top in node.tops:
                keeps_name = graph.blobs.get(top.name) is top and top.name not in inputs
                names[top] = top.name if keeps_name else unused.fresh(f"{top.name}_{layer.type}")
            layer.bottom[:], layer.top[:] = [names[x] for x in node.bottoms], [names[y] for y in node.tops]
            blobs = [read(parameter.data) for parameter in node.layer.parameters]
            for product in (layer.convolution_param, layer.inner_product_param):
                if not product.bias_term and len(blobs) > 1:  # Folding has given it one.
                    product.ClearField("bias_term")
            steps.append(Step(layer, blobs))
        shapes = {name: value.shape for value, name in names.items()}
        return cls(graph.spec.name, inputs, names[graph.blob(output)], steps, shapes)

    def net(self) -> pb.NetParameter:
        net = pb.NetParameter(name=self.name or None)
        name = Names(step.layer.name for step in self.steps).fresh("input")
        inputs = net.layer.add(name=name, type="Input", top=self.inputs)
        for blob in self.inputs:
            inputs.input_param.shape.add(dim=self.shapes[blob])
        net.layer.extend(step.layer for step in self.steps)
        return net

    def weights(self) -> dict[str, list[Array]]:
        return {
            step.layer.name: [np.asarray(b, np.float32) for b in step.blobs]
            for step in self.steps
            if step.blobs
        }


class Wiring:
    """Finds the steps at a blob without a search. It follows only the renamings that it makes itself."""

    def __init__(self, model: Model) -> None:
        self._output = model.output
        self._steps_at: dict[str, dict[int, Step]] = defaultdict(dict)  # by their positions
        for position, step in enumerate(model.steps):
            for blob in (*step.layer.bottom, *step.layer.top):
                self._steps_at[blob][position] = step

    def readers(self, blob: str) -> int:
        reads = sum(list(step.layer.bottom).count(blob) for step in self._steps_at[blob].values())
        return reads + (blob == self._output)

    def writer(self, blob: str) -> Step | None:
        return next(
            (step for _, step in sorted(self._steps_at[blob].items()) if blob in step.layer.top), None
        )

    def rename(self, old: str, new: str) -> None:
        steps = self._steps_at.pop(old, {})
        self._steps_at[new] |= steps
        for step in steps.values():
            for blobs in (step.layer.bottom, step.layer.top):
                blobs[:] = [new if blob == old else blob for blob in blobs]
