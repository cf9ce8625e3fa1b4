"""Moves a frozen net's BatchNorm and Scale layers into the weights before them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from caffepy.graph.graph import Graph, Node, Value
from caffepy.layer_types import Parameter
from caffepy.layer_types.affine import AffineLayer
from caffepy.layer_types.affine_parts import Affine
from caffepy.program import Trace


@dataclass(frozen=True)
class Fold:
    weight: Parameter
    bias: Parameter
    affine: Affine

    def apply(self, t: Trace) -> None:
        """Rewrites the weights, once they are loaded."""
        bias = self.bias.data.view(1, -1)
        gamma, beta = (each and each.data for each in (self.affine.gamma, self.affine.beta))
        a, b = gamma, beta
        if self.affine.statistics:
            stored, (a, b, unused) = self.affine.statistics(t, bias), (t.like(bias) for _ in range(3))
            given = {"mean": stored.mean, "variance": stored.variance, "gamma": gamma, "beta": beta}
            t.kernel(
                "affine_coefficients", bias.size, a=a, b=b, inverse_deviation=unused, eps=stored.eps, **given
            )
        t.kernel("affine_forward", bias.shape, x=bias, y=bias, a=a, b=b)
        if a:
            rows = self.weight.data.view(bias.size, -1)
            t.scale_rows(rows, a, out=rows)


def fold_batch_norms(graph: Graph) -> tuple[Graph, list[Fold]]:
    """The graph as it is once the folds have been applied, in their order."""
    readers = graph.readers()
    users = Counter(parameter.owner for layer in graph.layers for parameter in layer.parameters)
    nodes: list[Node] = []
    folds = []
    products: dict[Value, tuple[int, Any]] = {}  # the layers that fold, with their place in `nodes`
    for node in graph.nodes:
        affine = node.layer.as_affine()
        if affine and (affine.statistics or affine.gamma or affine.beta) and node.bottoms[0] in products:
            place, product = products[node.bottoms[0]]
            product.bias = product.bias or product.add_parameter(product.weight.shape[:1])
            folds.append(Fold(product.weight, product.bias, affine))
            if affine.residual or affine.activation is not None:
                rest = AffineLayer(node.layer.spec, node.layer.context)
                rest.affine = Affine(residual=affine.residual, activation=affine.activation)
                nodes.append(replace(node, layer=rest))
                continue
            node = nodes[place] = replace(nodes[place], tops=node.tops)
        else:
            place = len(nodes)
            nodes.append(node)
        is_private = (
            len(readers[node.tops[0]]) == 1 and not graph.is_observed(node.tops[0]) if node.tops else False
        )
        if node.layer.folds and is_private and all(users[each.owner] <= 1 for each in node.layer.parameters):
            products[node.tops[0]] = (place, node.layer)
    return replace(graph, nodes=tuple(nodes)), folds
