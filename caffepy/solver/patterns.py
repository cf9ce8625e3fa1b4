"""The solver's fields that choose layers by patterns of their names."""

from copy import deepcopy
from fnmatch import fnmatchcase

from caffepy.errors import UserError, suggest
from caffepy.graph import Graph
from caffepy.layer_types import Layer
from caffepy.layer_types.registry import layer_class
from caffepy.schema import pb, where


def chosen_layers(param: pb.SolverParameter, field: str, graph: Graph) -> list[Layer]:
    """Each of the field's patterns must match a layer with weights."""
    layers, chosen = [layer for layer in graph.layers if layer.parameters], []
    for pattern in getattr(param, field):
        matches = [layer for layer in layers if _matches(layer.name, pattern)]
        if not matches:
            remedy = suggest(pattern, [layer.name for layer in layers]) or " Correct or remove it."
            place = where(param, field) or "solver"
            raise UserError(f"{place}: {field} '{pattern}' matches no layer with weights.{remedy}")
        chosen += matches
    return list(dict.fromkeys(chosen))


def with_frozen_statistics(param: pb.SolverParameter, net: pb.NetParameter) -> pb.NetParameter:
    """The first half of `freeze`: a layer decides as it is set up whether it gathers statistics."""
    net = deepcopy(net) if param.freeze else net
    for layer in net.layer:
        if any(_matches(layer.name, pattern) for pattern in param.freeze):
            layer_class(layer).freeze_statistics(layer)
    return net


def freeze_weights(param: pb.SolverParameter, graph: Graph) -> None:
    for layer in chosen_layers(param, "freeze", graph):
        for parameter in layer.parameters:
            parameter.owner.lr_mult = 0


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
