"""The lines of `debug_info`: the mean absolute value of every blob and gradient on this rank."""

from collections.abc import Iterator

import numpy as np

from caffepy.graph import Value
from caffepy.graph.gradients import learned_parameters
from caffepy.graph.live import LiveNet
from caffepy.program import Tensor


def debug_lines(net: LiveNet) -> Iterator[str]:
    """For a net that has run forward and backward, and has not been updated yet."""

    def magnitudes(tensor: Tensor) -> np.ndarray:
        return np.abs(net.runtime.memory.read(tensor).astype(np.float64))

    def mean(tensor: Tensor) -> str:
        return f"{magnitudes(tensor).sum() / max(tensor.size, 1):g}"

    learned = learned_parameters(net.graph)
    with_gradient: set[Value] = set()
    for node in net.graph.nodes:
        start = f"    [Forward] Layer {node.layer.name}"
        for top in node.tops:
            yield f"{start}, top blob {top.name} data: {mean(net.data(top))}"
        for index, parameter in enumerate(node.layer.parameters):
            yield f"{start}, param blob {index} data: {mean(parameter.data)}"
        if with_gradient & {*node.bottoms} or any(each.owner in learned for each in node.layer.parameters):
            with_gradient |= {*node.tops}
    for node in reversed(net.graph.nodes):
        start = f"    [Backward] Layer {node.layer.name}"
        for bottom in filter(with_gradient.__contains__, node.bottoms):
            yield f"{start}, bottom blob {bottom.name} diff: {mean(net.diff(bottom))}"
        for index, parameter in enumerate(node.layer.parameters):
            if parameter.owner in learned:
                yield f"{start}, param blob {index} diff: {mean(net.gradients[parameter.owner])}"

    sums, squares = np.zeros((2, 2))
    for parameter in net.graph.parameters:
        for column, values in enumerate(map(magnitudes, (parameter.data, net.gradients[parameter]))):
            sums[column] += values.sum()
            squares[column] += np.square(values).sum()
    l1, l2 = (f"({data:g}, {diff:g})" for data, diff in (sums, np.sqrt(squares)))
    yield f"    [Backward] All net params (data, diff): L1 norm = {l1}; L2 norm = {l2}"
