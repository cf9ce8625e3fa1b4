"""Joins runs of BatchNorm, Scale, Eltwise and ReLU or PReLU, so that each run passes over memory once."""

from dataclasses import replace

from caffepy.graph.graph import Graph, Node, Value
from caffepy.layer_types.affine import AffineLayer
from caffepy.schema import pb

ORDER = 50


def apply(graph: Graph) -> Graph:
    readers = graph.readers()
    nodes: dict[Node, None] = {}  # ordered, and cheap to remove from
    open_runs: dict[Value, Node] = {}
    for node in graph.nodes:
        if node.layer.as_affine() and not node.layer.spec.propagate_down:
            for value in reversed(node.bottoms):
                if value in open_runs and (joined := _join(open_runs[value], node)):
                    del nodes[open_runs[value]]
                    node = joined
                    break
            top = node.tops[0]
            if len(readers[top]) == 1 and not graph.is_observed(top):
                open_runs[top] = node
        nodes[node] = None
    return replace(graph, nodes=tuple(nodes))


def _join(first: Node, second: Node) -> Node | None:
    before, after = first.layer.as_affine(), second.layer.as_affine()
    if not (before and after and (affine := before.followed_by(after))):
        return None
    spec = pb.LayerParameter(
        name=f"{first.layer.name}+{second.layer.name}",
        type=f"{first.layer.spec.type}+{second.layer.spec.type}",
        origin=first.layer.spec.origin,
        use_unify_mem=second.layer.spec.use_unify_mem,
    )
    layer = AffineLayer(spec, first.layer.context)
    layer.affine = affine
    layer.parameters = first.layer.parameters + second.layer.parameters
    others = (value for value in second.bottoms if value is not first.tops[0])
    return Node(layer, (*first.bottoms, *others), second.tops)
