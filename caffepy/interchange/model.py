"""The form in which a net is rewritten for export."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy.errors import UserError
from caffepy.schema import pb, where

Array = NDArray[Any]
Shape = tuple[int, ...]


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
    def of(
        cls,
        net: pb.NetParameter,
        output: str,
        weights: Mapping[str, Sequence[Array]],
        shapes: Mapping[str, Shape],
    ) -> "Model":
        """Of the blobs that in-place layers give one name, an input keeps it, or else the last."""
        model = cls(net.name, [], output, [], {})
        names = Names(shapes)
        last_writer = {top: index for index, layer in enumerate(net.layer) for top in layer.top}
        current: dict[str, str] = {}
        for index, original in enumerate(net.layer):
            layer = pb.LayerParameter()
            layer.CopyFrom(original)
            layer.bottom[:] = [current[name] for name in original.bottom]
            for position, name in enumerate(original.top):
                keeps = layer.type == "Input" or (last_writer[name] == index and name not in model.inputs)
                layer.top[position] = current[name] = name if keeps else names.fresh(f"{name}_{layer.type}")
                model.shapes[current[name]] = shapes[name]
            if layer.type == "Input":
                model.inputs += layer.top
            else:
                model.steps.append(Step(layer, [np.asarray(blob) for blob in weights.get(layer.name, [])]))
        model.output = current[output]
        return model

    def readers(self, blob: str) -> int:
        return sum(list(step.layer.bottom).count(blob) for step in self.steps) + (blob == self.output)

    def writer(self, blob: str) -> Step | None:
        return next((step for step in self.steps if blob in step.layer.top), None)

    def rename(self, old: str, new: str) -> None:
        for step in self.steps:
            for blobs in (step.layer.bottom, step.layer.top):
                blobs[:] = [new if blob == old else blob for blob in blobs]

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
