"""Where the gradients of parameters go while a backward pass is traced."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import chain, compress

from caffepy.graph.graph import Graph, Node, Value
from caffepy.layer_types.parameters import Parameter, Rows
from caffepy.program import Tensor, Trace


def learned_parameters(graph: Graph) -> dict[Parameter, Node]:
    """The parameters that take a gradient, each with the node that completes it, in backward order."""
    first_users: dict[Parameter, Node] = {}
    for node in graph.nodes:
        for parameter in (each.owner for each in node.layer.parameters):
            if not parameter.is_statistic and (parameter.lr_mult != 0 or graph.spec.force_backward):
                first_users.setdefault(parameter, node)
    return dict(reversed(first_users.items()))


def learning_values(graph: Graph) -> set[Value]:
    """Those that follow from a parameter that takes a gradient."""
    learned, values = learned_parameters(graph), set[Value]()
    for node in graph.nodes:
        if not values.isdisjoint(node.bottoms) or any(
            each.owner in learned for each in node.layer.parameters
        ):
            values.update(node.tops)
    return values


def wanted_gradients(graph: Graph, node: Node, learning: set[Value]) -> list[bool]:
    """The bottoms that need a gradient, by Caffe's rules."""
    flags = node.layer.spec.propagate_down or [value in learning for value in node.bottoms]
    is_forced, labels = graph.spec.force_backward, node.layer.label_bottoms
    return [(flag or is_forced) and index not in labels for index, flag in enumerate(flags)]


def values_with_a_gradient(graph: Graph) -> set[Value]:
    learning = learning_values(graph)
    wanted = (compress(node.bottoms, wanted_gradients(graph, node, learning)) for node in graph.nodes)
    values = set(chain.from_iterable(wanted))
    return values if graph.spec.force_backward else values & values_under_a_loss(graph)


def values_under_a_loss(graph: Graph) -> set[Value]:
    """The losses, and all that they follow from."""
    values = {top for node in graph.nodes for top in node.tops if top.loss_weight}
    for node in reversed(graph.nodes):
        if not values.isdisjoint(node.tops):
            values.update(node.bottoms)
    return values


class Gradients:
    def __init__(
        self,
        graph: Graph,
        stored: Mapping[Parameter, Tensor],
        *,
        adds: bool = False,
        learns: bool = True,
        on_complete: Callable[[Trace, Parameter, Tensor], None] = lambda t, parameter, gradient: None,
        on_rows: Callable[[Trace, Parameter, Rows, Tensor], None] | None = None,
    ) -> None:
        """Gradients in `stored` are written there or, with `adds`, added there. Others are temporary.

        If a temporary one comes in rows from the parameter's only user, `on_rows` gets those in place
        of `on_complete`, and the whole gradient never exists."""
        self._learned = learned_parameters(graph) if learns else {}
        self._stored = stored
        self._on_complete, self._on_rows = on_complete, on_rows
        self._users = Counter(each.owner for node in graph.nodes for each in node.layer.parameters)
        self._handed_on: set[Parameter] = set()
        self._writable: set[Parameter] = set(stored)  # whose totals no other tensor shares
        self._totals: dict[Parameter, Tensor] = dict(stored) if adds else {}

    def begin(self, t: Trace) -> None:
        """A node's backward starts."""
        self._trace, self._start = t, len(t.ops)
        self._started_here: set[Parameter] = set()  # whose ranges need adding to nothing
        self._pending: list[tuple[Parameter, Tensor]] = []

    def learns(self, parameter: Parameter) -> bool:
        return parameter.owner in self._learned

    def accumulate(self, parameter: Parameter, gradient: Tensor) -> None:
        # Put off until the node is done, when it is known what else reads the tensor.
        self._pending.append((parameter.owner, gradient))

    def accumulate_rows(self, parameter: Parameter, rows: Rows, gradient: Tensor) -> None:
        t, parameter = self._trace, parameter.owner
        needs_whole = parameter in self._stored or self._users[parameter] > 1
        if self._on_rows and not needs_whole and (isinstance(rows, range) or parameter.touched):
            self._handed_on.add(parameter)
            self._on_rows(t, parameter, rows, gradient)
        elif isinstance(rows, range):
            self._add_range(parameter, rows, gradient)
        else:
            extent, total = gradient.view(rows.size, -1).shape, self._writable_total(parameter)
            t.kernel("add_to_rows", extent, x=gradient, indices=rows, y=total, touched=parameter.touched)

    def finish(self, node: Node) -> None:
        t = self._trace
        written = set()
        for parameter, gradient in self._pending:
            self._add(parameter, gradient, is_first_in_node=parameter not in written)
            written.add(parameter)
        for parameter in dict.fromkeys(each.owner for each in reversed(node.layer.parameters)):
            if self._learned.get(parameter) is node and parameter not in self._handed_on:
                self._on_complete(
                    t, parameter, self._totals.get(parameter) or self._writable_total(parameter)
                )

    def _add_range(self, parameter: Parameter, rows: range, gradient: Tensor) -> None:
        t = self._trace
        if parameter not in self._totals:
            self._totals[parameter] = self._stored.get(parameter) or t.like(parameter.data)
            self._writable.add(parameter)
            self._started_here.add(parameter)
        part = self._writable_total(parameter).narrow(0, rows.start, len(rows))
        earlier = None if parameter in self._started_here else part
        t.kernel("combine", part.size, x=gradient, z=earlier, y=part, a=1, b=1)
        if parameter.touched:
            t.fill(parameter.touched.narrow(0, rows.start, len(rows)), 1)

    def _writable_total(self, parameter: Parameter) -> Tensor:
        """The gradient so far, in memory that may be added to."""
        t, total = self._trace, self._totals.get(parameter)
        if total is None:
            total = t.fill(self._stored.get(parameter) or t.like(parameter.data))
        elif parameter not in self._writable:
            total = t.copy(total, t.like(total, reuse=True))
        self._writable.add(parameter)
        self._totals[parameter] = total
        return total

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
        else:
            self._writable.discard(parameter)
        self._totals[parameter] = home or gradient
        if parameter.touched:
            t.fill(parameter.touched, 1)

    def _is_fresh(self, gradient: Tensor) -> bool:
        """Whether this node made the tensor, which can then be placed anywhere."""
        written = any(x.buffer is gradient.buffer for op in self._trace.ops[self._start :] for x in op.writes)
        return written and gradient.is_whole and not gradient.buffer.home
