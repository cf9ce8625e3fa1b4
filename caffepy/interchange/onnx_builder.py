"""What the rule for a layer type writes its ONNX nodes with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from caffepy.interchange.model import Array, Model, Names, Shape, Step


class Builder:
    """Collects the nodes. `layer`, `blobs`, `x` and the shapes are those of the step being translated."""

    def __init__(self, model: Model) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.shapes = model.shapes
        self.open_shapes: dict[str, list[int | None]] = {}  # of blobs whose sizes follow the data
        self._names = Names(model.shapes)

    def translate(self, step: Step) -> None:
        if step.layer.type == "Silence":
            return
        if step.layer.type not in RULES:
            raise step.refuse("there is no ONNX translation of it")
        self.step, self.layer, self.blobs = step, step.layer, step.blobs
        # A layer such as Convolution repeats itself for each pair of bottom and top.
        for bottom, top in zip(step.layer.bottom, step.layer.top, strict=False):
            self.x, self.in_shape, self.out_shape = bottom, self.shapes[bottom], self.shapes[top]
            RULES[step.layer.type](self)
            self.nodes[-1].output[0] = top

    def node(self, op: str, *inputs: str | float | Array, **attributes: Any) -> str:
        """An input is a name, or a float32 constant."""
        named = [x if isinstance(x, str) else self._constant(np.asarray(x, np.float32)) for x in inputs]
        output = self._names.fresh(f"{self.layer.name}/{op}")
        self.nodes.append(helper.make_node(op, named, [output], name=output, **attributes))
        return output

    def outputs(self, count: int) -> list[str]:
        """Gives the latest node this many outputs."""
        node = self.nodes[-1]
        node.output.extend(self._names.fresh(node.name) for _ in range(count - 1))
        return list(node.output)

    def integers(self, values: int | Sequence[int]) -> str:
        return self._constant(np.array(values, np.int64))

    def reshape(self, x: str, shape: Shape) -> str:
        """The first axis is left open: it is the one that grows with the batch."""
        return self.node("Reshape", x, self.integers([-1, *shape[1:]] if shape else []))

    def affine(self, x: str, scale: float, shift: float) -> str:
        x = x if scale == 1 else self.node("Mul", x, scale)
        return x if shift == 0 else self.node("Add", x, shift)

    def axis(self, axis: int) -> int:
        return axis % len(self.in_shape)

    def _constant(self, array: Array) -> str:
        name = self._names.fresh(f"{self.layer.name}/constant")
        self.constants.append(numpy_helper.from_array(array, name))
        return name


Rule = Callable[[Builder], object]  # Its last node gives the layer's top.

RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], None]:
    return lambda translation: RULES.update(dict.fromkeys(kinds, translation))
