"""The lines of `debug_info`: the mean absolute value of every blob and gradient on this rank."""

from collections.abc import Iterator, Mapping

import numpy as np

from caffepy.graph.gradients import values_with_a_gradient
from caffepy.layer_types import Parameter
from caffepy.net import Net
from caffepy.program import Tensor


def debug_lines(net: Net, gradients: Mapping[Parameter, Tensor]) -> Iterator[str]:
    """For a net that keeps everything, has run forward and backward, and has not been updated yet."""

    def magnitudes(tensor: Tensor) -> np.ndarray:
        return np.abs(net.runtime.memory.read(tensor).astype(np.float64))

    def mean(tensor: Tensor) -> str:
        return f"{magnitudes(tensor).sum() / max(tensor.size, 1):g}"

    slots, with_a_gradient = net.slots, values_with_a_gradient(net.built)
    for node in net.built.nodes:
        start = f"    [Forward] Layer {node.layer.name}"
        for top in node.tops:
            yield f"{start}, top blob {top.name} data: {mean(slots.tensor(top))}"
        for index, parameter in enumerate(node.layer.parameters):
            yield f"{start}, param blob {index} data: {mean(parameter.data)}"
    for node in reversed(net.built.nodes):
        start = f"    [Backward] Layer {node.layer.name}"
        for bottom in filter(with_a_gradient.__contains__, node.bottoms):
            yield f"{start}, bottom blob {bottom.name} diff: {mean(slots.tensor(slots.diff(bottom)))}"
        for index, parameter in enumerate(node.layer.parameters):
            if parameter.owner in gradients:
                yield f"{start}, param blob {index} diff: {mean(gradients[parameter.owner])}"

    sums, squares = np.zeros((2, 2))
    for column, tensors in enumerate(([each.data for each in net.graph.parameters], gradients.values())):
        for values in map(magnitudes, tensors):
            sums[column] += values.sum()
            squares[column] += np.square(values).sum()
    l1, l2 = (f"({data:g}, {diff:g})" for data, diff in (sums, np.sqrt(squares)))
    yield f"    [Backward] All net params (data, diff): L1 norm = {l1}; L2 norm = {l2}"
