"""A net's cache of programs. Another shape, kept blob or range of layers is a miss, not another mode."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from caffepy.errors import UserError
from caffepy.graph import Graph, Node, Value, optimize
from caffepy.layer_types import Layer, Parameter, ParameterTable
from caffepy.net.folding import Folding
from caffepy.net.prepared import Preparation, PreparedWeights
from caffepy.net.slots import Slots, value_of
from caffepy.net.stretch import HostCalls, Stretch, StretchTracer, Surroundings
from caffepy.program import Buffer, Program, Role, Shape
from caffepy.program.collector import collector_paused
from caffepy.program.ops import Stage
from caffepy.program.recompute import recompute_to_fit
from caffepy.runtime import Executable
from caffepy.schema import pb

# The cache holds programs of this many layers together, or this many for the whole net if that is more.
_MOST_LAYERS, _FEWEST_PROGRAMS = 4096, 8


class Misfit(UserError):
    """The layer at `position` cannot take the shapes of its bottoms."""

    def __init__(self, error: UserError, position: int) -> None:
        super().__init__(str(error))
        self.position = position


@dataclass(eq=False)
class Compiled:
    program: Program
    shapes: dict[Value, Shape]  # of the values that it computes
    nodes: tuple[Node, ...]  # after passes; an op's `node` is a position here
    weights: set[Buffer]  # its layers' own, even where it reads folded ones
    error_sites: range
    preparations: list[Preparation]
    executable: Executable | None = None

    @cached_property
    def inputs(self) -> set[Buffer]:
        """The weights, data and slots that its values follow from."""
        read = {x.buffer.root()[0] for op in self.program.ops for x in op.reads}
        slots = {buffer for buffer in read if buffer.persistent and buffer.role is Role.ACTIVATION}
        own = {x.buffer.root()[0] for op in self.program.ops for x in op.writes}
        return self.weights | (slots - own) | {buffer for buffer in read if buffer.role is Role.DATA}

    @cached_property
    def updates_weights(self) -> bool:
        return any(op.stage is Stage.UPDATE for op in self.program.ops)


class Programs:
    def __init__(self, graph: Graph, slots: Slots, folding: Folding | None) -> None:
        self.host = HostCalls()
        self.prepared = PreparedWeights()
        self.arena_limit: int | None = None  # what a memory budget leaves for a program
        self._graph, self._slots, self._folding = graph, slots, folding
        self._error_sites = graph.context.job.error_sites
        self._cache: OrderedDict[Stretch, Compiled] = OrderedDict()
        self._room = max(_MOST_LAYERS, _FEWEST_PROGRAMS * len(graph.nodes))  # for more layers
        self._set_up_for = {node: [value.shape for value in node.bottoms] for node in graph.nodes}
        self._top_shapes = {node: [value.shape for value in node.tops] for node in graph.nodes}

    def get(self, stretch: Stretch) -> Compiled:
        if compiled := self._cache.get(stretch):
            self._cache.move_to_end(stretch)
            return compiled
        compiled = self._cache[stretch] = self._compile(stretch)
        self._room -= len(stretch.layers)
        while self._room < 0:
            self._drop(next(iter(self._cache)))
        return compiled

    def forget_shapes_of(self, position: int) -> None:
        """For a layer whose tops have changed shape though its bottoms have not."""
        self._set_up_for.pop(self._graph.nodes[position], None)
        for stretch in [each for each in self._cache if position in each.layers]:
            self._drop(stretch)

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Surroundings.of(self._graph)

    def _drop(self, stretch: Stretch) -> None:
        self._error_sites.retire(self._cache.pop(stretch).error_sites)
        self._room += len(stretch.layers)

    @collector_paused()
    def _compile(self, stretch: Stretch) -> Compiled:
        nodes, twins = self._shape(stretch)
        observed = [*self._slots.leaving(stretch.layers), *map(value_of, stretch.kept | stretch.seeds)]
        graph = replace(self._graph, nodes=nodes, kept=frozenset(twins[each] for each in observed))
        # A replay may be given earlier weights, which the folded and prepared ones do not follow.
        folding = None if stretch.backward or stretch.is_replay else self._folding
        graph = optimize(folding.rewrite(graph) if folding else graph)
        around = self._surroundings if len(nodes) < len(self._graph.nodes) else None
        first_site = self._error_sites.next
        program = StretchTracer(stretch, graph, twins, self._slots, around).trace_program(self.host)
        preparations: list[Preparation] = []
        if folding:
            program, preparations = self.prepared.rewrite(program, graph.context.job.target)
        if self.arena_limit is not None:
            program = recompute_to_fit(program, self.arena_limit).program
        weights = {parameter.data.buffer for node in nodes for parameter in node.layer.parameters}
        shapes = {value: twin.shape for value, twin in twins.items()}
        sites = range(first_site, self._error_sites.next)
        return Compiled(program, shapes, graph.nodes, weights, sites, preparations)

    def _shape(self, stretch: Stretch) -> tuple[tuple[Node, ...], dict[Value, Value]]:
        """The stretch's nodes with its shapes, and for each value of the net the twin that has its shape."""
        twins = {value: _with_shape(value, shape) for value, shape in stretch.entering}
        nodes = []
        for node in self._graph.nodes[stretch.layers.start : stretch.layers.stop]:
            bottoms = tuple(twins[value] for value in node.bottoms)
            for value, shape in zip(node.tops, self._set_up(node, bottoms), strict=True):
                twins.setdefault(value, _with_shape(value, shape))  # An input has the shape it entered with.
            nodes.append(Node(node.layer, bottoms, tuple(twins[value] for value in node.tops)))
        return tuple(nodes), twins

    def _set_up(self, node: Node, bottoms: tuple[Value, ...]) -> list[Shape]:
        shapes = [value.shape for value in bottoms]
        if shapes != self._set_up_for.get(node):
            self._set_up_for.pop(node, None)  # If it fails, it is set up for nothing.
            try:
                self._top_shapes[node] = _set_up_again(node.layer, shapes)
            except UserError as error:
                raise Misfit(error, self._graph.nodes.index(node)) from None
            self._set_up_for[node] = shapes
        return self._top_shapes[node]


class _SameParameters(ParameterTable):
    """Gives a layer that is set up again the parameters that it had."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self._parameters = parameters

    def declare(self, spec: pb.LayerParameter, index: int, shape: Shape, *_: Any, **__: Any) -> Parameter:
        parameter = self._parameters[index]
        if parameter.shape != shape:
            raise UserError(f"its new bottoms need a blob of shape {shape}, but it has {parameter.shape}")
        return parameter


def _set_up_again(layer: Layer, bottoms: list[Shape]) -> list[Shape]:
    table, parameters = layer.context.parameters, layer.parameters
    layer.context.parameters, layer.parameters = _SameParameters(parameters), []
    try:
        return layer.setup(bottoms)
    finally:
        layer.context.parameters, layer.parameters = table, parameters


def _with_shape(value: Value, shape: Shape) -> Value:
    return value if shape == value.shape else replace(value, shape=shape)
