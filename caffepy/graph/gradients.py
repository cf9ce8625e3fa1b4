"""Where the gradients of parameters go while a backward pass is traced."""

from collections.abc import Callable, Mapping

from caffepy.graph.graph import Graph, Node
from caffepy.layers import Parameter
from caffepy.program import Tensor, Trace


def learned_parameters(graph: Graph) -> dict[Parameter, Node]:
    """The parameters that take a gradient, each with the node that completes it, in backward order."""
    first_users: dict[Parameter, Node] = {}
    for node in graph.nodes:
        for parameter in (each.owner for each in node.layer.parameters):
            if not parameter.is_statistic and (parameter.lr_mult != 0 or graph.spec.force_backward):
                first_users.setdefault(parameter, node)
    return dict(reversed(first_users.items()))


class Gradients:
    def __init__(
        self,
        graph: Graph,
        stored: Mapping[Parameter, Tensor],
        *,
        adds: bool = False,
        on_complete: Callable[[Trace, Parameter, Tensor], None] = lambda t, parameter, gradient: None,
    ) -> None:
        """Gradients in `stored` are written there or, with `adds`, added there. Others are temporary."""
        self._learned = learned_parameters(graph)
        self._stored = stored
        self._on_complete = on_complete
        self._totals: dict[Parameter, Tensor] = dict(stored) if adds else {}

    def begin(self, t: Trace) -> None:
        """A node's backward starts."""
        self._trace, self._start = t, len(t.ops)
        self._pending: list[tuple[Parameter, Tensor]] = []

    def learns(self, parameter: Parameter) -> bool:
        return parameter.owner in self._learned

    def accumulate(self, parameter: Parameter, gradient: Tensor) -> None:
        # Put off until the node is done, when it is known what else reads the tensor.
        self._pending.append((parameter.owner, gradient))

    def finish(self, node: Node) -> None:
        t = self._trace
        written = set()
        for parameter, gradient in self._pending:
            self._add(parameter, gradient, is_first_in_node=parameter not in written)
            written.add(parameter)
        for parameter in dict.fromkeys(each.owner for each in reversed(node.layer.parameters)):
            if self._learned.get(parameter) is node:
                total = self._totals.get(parameter) or t.fill(
                    self._stored.get(parameter) or t.like(parameter.data)
                )
                self._on_complete(t, parameter, total)

    def _add(self, parameter: Parameter, gradient: Tensor, is_first_in_node: bool) -> None:
        t, data = self._trace, parameter.data
        if gradient.shape != data.shape:
            gradient = t.row_major(gradient).view(*data.shape)
        if gradient.dtype != data.dtype or not gradient.has_strides(data.strides):
            gradient = t.copy(gradient, t.like(data))
        earlier, home = self._totals.get(parameter), self._stored.get(parameter)
        if earlier and not (is_first_in_node and t.fold_addend(gradient, earlier, self._start)):
            gradient = t.add(gradient, earlier)
        elif home and not earlier and not (is_first_in_node and self._is_fresh(gradient)):
            gradient = t.copy(gradient, t.like(data))
        if home:
            gradient.buffer.home = (home.buffer, home.byte_offset)
        self._totals[parameter] = home or gradient

    def _is_fresh(self, gradient: Tensor) -> bool:
        """Whether this node made the tensor, which can then be placed anywhere."""
        written = any(x.buffer is gradient.buffer for op in self._trace.ops[self._start :] for x in op.writes)
        return written and gradient.is_whole and not gradient.buffer.home
