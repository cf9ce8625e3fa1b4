"""Joins a large InnerProduct with its SoftmaxWithLoss, and Accuracy, into the tiled classifier.

It replaces the arithmetic of exactly those classes, so a subclass is left alone."""

from dataclasses import replace
from math import inf

from caffepy import logs
from caffepy.graph.graph import Graph, Node, Value
from caffepy.layer_types.head.softmax import InnerProductSoftmaxWithLoss
from caffepy.layer_types.inner_product import InnerProduct
from caffepy.layer_types.labels import ignored_label
from caffepy.layer_types.softmax import Accuracy, SoftmaxWithLoss
from caffepy.schema import pb

ORDER = 40

FEWEST_CLASSES = 16_384  # below this, there is little memory to save


def apply(graph: Graph) -> Graph:
    readers = graph.readers()
    nodes: dict[Node, Node | None] = {node: node for node in graph.nodes}
    for product in graph.nodes:
        if _is_large_product(graph, product) and (parts := _loss_and_accuracy(readers, product.tops[0])):
            nodes |= dict.fromkeys([product, *parts])
            nodes[parts[0]] = _fuse(product, *parts)
    return replace(graph, nodes=tuple(filter(None, nodes.values())))


def _is_large_product(graph: Graph, node: Node) -> bool:
    spec = node.layer.spec
    return (
        type(node.layer) is InnerProduct
        and len(node.bottoms) == 1
        and spec.inner_product_param.num_output >= FEWEST_CLASSES
        and not (spec.inner_product_param.transpose or spec.propagate_down)
        and len(node.tops[0].shape) == 2
        and not graph.is_observed(node.tops[0])
    )


def _loss_and_accuracy(readers: dict[Value, list[Node]], logits: Value) -> list[Node]:
    """The logits' readers, if the fused layer can do all that they do."""
    parts = sorted(readers[logits], key=lambda node: type(node.layer) is Accuracy)
    if [type(node.layer) for node in parts] not in ([SoftmaxWithLoss], [SoftmaxWithLoss, Accuracy]):
        return []
    loss, labels = parts[0].layer.spec, parts[0].bottoms[1]
    fits = all(node.bottoms == (logits, labels) and len(node.tops) == 1 for node in parts)
    fits &= loss.softmax_param.axis in (1, -1) and not loss.propagate_down
    fits &= not loss.loss_param.weight_by_label_freqs
    for accuracy in parts[1:]:
        param = accuracy.layer.spec.accuracy_param
        fits &= param.top_k == 1 and param.axis in (1, -1) and not param.min_is_better
        fits &= ignored_label(param) == ignored_label(loss.loss_param) and not readers[accuracy.tops[0]]
    return parts if fits else []


def _fuse(product: Node, loss: Node, *accuracy: Node) -> Node:
    names = [node.layer.name for node in (product, loss, *accuracy)]
    tops = tuple(node.tops[0] for node in (loss, *accuracy))
    spec = pb.LayerParameter(
        name="+".join(names),
        type="InnerProductSoftmaxWithLoss",
        origin=loss.layer.spec.origin,
        top=[top.name for top in tops],
        inner_product_param=product.layer.spec.inner_product_param,
        softmax_param=loss.layer.spec.softmax_param,
        loss_param=loss.layer.spec.loss_param,
        # Computing logits twice is slower than the plain layers, so it has to be asked for.
        class_tile_param=pb.ClassTileParameter(kept_mb=inf),
    )
    spec.class_tile_param.MergeFrom(product.layer.spec.class_tile_param)
    layer = InnerProductSoftmaxWithLoss(spec, product.layer.context)
    layer.parameters = product.layer.parameters
    bottoms = (product.bottoms[0], loss.bottoms[1])
    layer.setup_loss([value.shape for value in bottoms])
    classes = spec.inner_product_param.num_output
    message = f"Fused {' + '.join(names)} into one tiled classifier of {classes:,} classes"
    if message not in (said := layer.context.job.warned):  # The pass runs again for each program.
        said.add(message)
        logs.info(message)
    return Node(layer, bottoms, tops)
