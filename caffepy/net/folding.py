"""Folds BatchNorm, Scale and their kin into the weights before them, for passes that only run forward.

`find_chains` says what folds, `compute_weights` does the arithmetic, and `Folding` joins the two."""

from collections import Counter
from copy import copy
from dataclasses import replace
from typing import Any, cast

from caffepy.graph.graph import Graph, Node, Value
from caffepy.layer_types import Layer, Parameter
from caffepy.layer_types.affine import AffineLayer
from caffepy.layer_types.affine_parts import Affine
from caffepy.program import Role, Shape, Tensor, Trace
from caffepy.schema import pb

# A layer that `folds`, if there is one, and then layers that each multiply and shift every channel.
Chain = list[Node]


class Folding:
    """The folded weights of one net, which all its graphs share."""

    def __init__(self, *, overwrites: bool = False) -> None:
        """With `overwrites` a weight is folded where it lies, so it must be loaded before each `compute`."""
        self._overwrites = overwrites
        self.folded: dict[tuple[Tensor, ...], tuple[Chain, Parameter, Parameter]] = {}  # by what they read

    def rewrite(self, graph: Graph) -> Graph:
        """Makes each chain one node. Call it before `optimize`, and run `compute` before the result."""
        layers = graph.layers if self._overwrites else ()  # of the whole net, however few the nodes
        users = Counter(parameter.owner for layer in layers for parameter in layer.parameters)
        nodes: dict[Node, Node | None] = {node: node for node in graph.nodes}
        for chain in find_chains(graph):
            first, last = chain[0], chain[-1]
            read = tuple(parameter.data for node in chain for parameter in node.layer.parameters)
            if read not in self.folded:
                is_shared = any(users[each.owner] > 1 for each in first.layer.parameters)
                self.folded[read] = chain, *_declare(first, in_place=self._overwrites and not is_shared)
            _, weight, bias = self.folded[read]
            nodes |= dict.fromkeys(chain)
            nodes[first] = Node(_with_weights(first.layer, weight, bias), first.bottoms, last.tops)
        return replace(graph, nodes=tuple(filter(None, nodes.values())))

    def compute(self, t: Trace) -> None:
        """Records how the folded weights follow from the present values of the net's own."""
        for chain, weight, bias in self.folded.values():
            compute_weights(t, chain, weight.data, bias.data)


def find_chains(graph: Graph) -> list[Chain]:
    """Nothing but the next layer of a chain needs the top of the one before it."""
    readers = graph.readers()
    chains: list[Chain] = []
    open_chains: dict[Value, Chain] = {}
    for node in graph.nodes:
        if _scales_channels(node.layer) and node.bottoms[0] in open_chains:
            chain = open_chains.pop(node.bottoms[0])
        elif _scales_channels(node.layer) or node.layer.folds:
            chains.append(chain := [])
        else:
            continue
        chain.append(node)
        if len(readers[node.tops[0]]) == 1 and not graph.is_observed(node.tops[0]):
            open_chains[node.tops[0]] = chain
    return [chain for chain in chains if len(chain) > 1 or any(each.statistics for each in _affines(chain))]


def compute_weights(t: Trace, chain: Chain, weight: Tensor, bias: Tensor) -> None:
    """Records the weight and bias with which one layer does all that the chain does."""
    first: Any = chain[0].layer
    channels, shifts = bias.size, bias.view(1, bias.size)
    factors = t.full((channels,), 1, t.real)
    if first.folds and first.bias:
        t.copy(first.bias.data, bias)
    else:
        t.fill(bias)
    for affine in _affines(chain):
        a, b = (each.data.view(channels) if each else None for each in (affine.gamma, affine.beta))
        if affine.statistics:
            stored = affine.statistics(t, shifts)
            given = {"mean": stored.mean, "variance": stored.variance, "gamma": a, "beta": b}
            a, b, unused = (t.like(factors) for _ in range(3))
            t.kernel(
                "affine_coefficients", channels, a=a, b=b, inverse_deviation=unused, eps=stored.eps, **given
            )
        t.kernel("affine_forward", shifts.shape, x=shifts, y=shifts, a=a, b=b)
        factors = t.multiply(factors, a) if a else factors
    if first.folds:
        t.scale_rows(first.weight.data.view(channels, -1), factors, out=weight.view(channels, -1))
    else:
        t.copy(factors, weight.view(channels))


def _scales_channels(layer: Layer) -> bool:
    affine = layer.as_affine()
    return bool(affine and not (affine.residual or layer.uses_batch_statistics) and affine.activation is None)


def _affines(chain: Chain) -> list[Affine]:
    return [affine for node in chain if (affine := node.layer.as_affine())]


def _declare(first: Node, in_place: bool) -> tuple[Parameter, Parameter]:
    """The folded weight and bias of the chain that starts here."""
    layer: Any = first.layer
    own, channels = layer.weight if layer.folds else layer.parameters[0], first.tops[0].shape[1:2]

    def like_own(shape: Shape) -> Parameter:
        name, row_major = f"{own.name} folded", own.data.is_row_major
        data = Tensor.allocate(name, shape, own.data.dtype, Role.PARAMETER, row_major=row_major)
        return Parameter(name, shape, data, own.filler, lr_mult=0)

    if not layer.folds:
        return like_own(channels), like_own(channels)
    return own if in_place else like_own(own.shape), like_own(channels)


def _with_weights(first: Layer, weight: Parameter, bias: Parameter) -> Layer:
    """A copy of the chain's product or, where it has none, a Scale."""
    layer: Any
    if first.folds:
        layer = copy(first)
        layer.weight, layer.bias = weight, bias
    else:
        scale = pb.ScaleParameter(bias_term=True, num_axes=None if bias.shape else 0)
        spec = pb.LayerParameter(name=first.name, type="Scale", origin=first.spec.origin, scale_param=scale)
        layer = AffineLayer(spec, first.context)
        layer.affine = Affine(gamma=weight, beta=bias)
    layer.parameters = [weight, bias]
    return cast(Layer, layer)
