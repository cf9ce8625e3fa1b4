"""Turns a net's prototxt into a graph, checking it on the way."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from caffepy.errors import suggest
from caffepy.graph.graph import Graph, Node, Value
from caffepy.graph.state import filter_net, named_stages
from caffepy.layer_types import Layer, NetContext, ParameterTable, layer_class
from caffepy.layer_types.base import MANY
from caffepy.layer_types.registry import owner_of, require_known_types
from caffepy.program import Job, Shape
from caffepy.schema import pb


def build_graph(
    net: pb.NetParameter,
    state: pb.NetState,
    job: Job,
    *,
    weights_from: Graph | None = None,
    previous: Graph | None = None,
    keep: Iterable[str] = (),
    batch_size: int | None = None,
    input_shapes: Mapping[str, Shape] | None = None,
    sample_shape: Shape | None = None,
) -> Graph:
    """Layers named as in `weights_from` share its parameters. `previous` is the same net at other shapes."""
    spec = filter_net(net, state)
    require_known_types(spec.layer, net.layer)
    lender = weights_from or previous
    lent = (
        {layer.name: layer.parameters for layer in reversed(lender.layers) if layer.parameters}
        if lender
        else {}
    )
    context = NetContext(
        job,
        state.phase,
        replicas=job.ranks if state.phase == pb.TRAIN else 1,
        parameters=ParameterTable(job, spec.layer, lent),
        batch_size=batch_size,
        input_shapes=input_shapes or {},
        sample_shape=sample_shape,
        previous={layer.name: layer for layer in previous.layers} if previous else {},
        lenders={layer.name: layer for layer in lender.layers} if lender else {},
    )
    blobs: dict[str, Value] = {}
    nodes = tuple(_connect(layer_class(layer)(layer, context), blobs) for layer in spec.layer)
    read = {value for node in nodes for value in node.bottoms}
    outputs = tuple(value for _, value in sorted(blobs.items()) if value not in read)
    graph = Graph(spec, context, tuple(node.layer for node in nodes), nodes, blobs, outputs, frozenset())
    # The list of excluded blobs serves all phases, so a name may well be absent from this one.
    excluded = [name for name in spec.mem_param.exclude_blob if name in blobs]
    kept = frozenset([*outputs, *map(graph.blob, [*keep, *excluded])])
    return replace(graph, kept=kept, known_stages=named_stages(net))


def _connect(layer: Layer, blobs: dict[str, Value]) -> Node:
    spec = layer.spec
    names = list(spec.top) or [""] * layer.is_loss
    _check_count(layer, "bottom", layer.bottom_count, len(spec.bottom))
    _check_count(layer, "top", layer.top_count, len(names))
    layer.require(
        len(spec.propagate_down) in (0, len(spec.bottom)), "give propagate_down for all bottoms or none"
    )
    layer.require(len(spec.loss_weight) in (0, len(names)), "give loss_weight for all tops or none")
    for name in spec.bottom:
        if name not in blobs:
            remedy = suggest(name, blobs) or " Check the order of the layers and their `include` rules."
            raise layer.error(f"no earlier layer has a top '{name}'.{remedy}")
    bottoms = tuple(blobs[name] for name in spec.bottom)
    shapes = layer.setup([value.shape for value in bottoms])
    _refuse_unread_fields(layer)
    _take_written_blobs(layer)
    _check_count(layer, "top", len(shapes), len(names))
    blob_count = len(layer.parameters)
    layer.require(
        len(spec.param) <= blob_count, f"{len(spec.param)} `param` entries, but only {blob_count} blobs"
    )
    weights = spec.loss_weight or [float(layer.is_loss and index == 0) for index in range(len(names))]
    tops = tuple(map(Value, names, shapes, weights))
    for index, top in enumerate(tops):
        in_place = spec.bottom[index : index + 1] == [top.name]
        layer.require(
            in_place or top.name not in blobs, f"an earlier top is named '{top.name}' too; rename one"
        )
        if top.name:
            blobs[top.name] = top
    layer.context.earlier.append(layer)
    return Node(layer, bottoms, tops)


def _refuse_unread_fields(layer: Layer) -> None:
    spec = layer.spec
    for field, _ in spec.ListFields():
        if field.name not in layer.own_fields and (owner := owner_of(field.name)):
            raise layer.error(f"{spec.type} does not use {field.name}; remove it, or make this a {owner}")
    layer.require(
        layer.weighs_classes or not (layer.is_loss and spec.loss_param.weight_by_label_freqs),
        f"{spec.type} cannot weigh its classes; remove weight_by_label_freqs, or use a SoftmaxWithLoss",
    )
    layer.require(
        layer.parameters or not spec.need_model_parallel,
        "it has no weights to shard; need_model_parallel is for InnerProductSoftmaxWithLoss",
    )


def _take_written_blobs(layer: Layer) -> None:
    """Blobs written out in the prototxt take the place of fillers."""
    blobs, parameters = layer.spec.blobs, layer.parameters
    if not blobs:
        return
    values = [np.array(blob.double_data or blob.data) for blob in blobs]
    given, needed = [each.size for each in values], [prod(each.shape) for each in parameters]
    layer.require(given == needed, f"its `blobs` hold {given} values, but it needs {needed}")
    for index, (parameter, each) in enumerate(zip(parameters, values, strict=True)):
        is_first_user = parameter.name == f"{layer.name}/{index}" and not parameter.borrowed
        if is_first_user:
            whole, rows = each.reshape(parameter.shape), parameter.rows
            parameter.data.start_as(whole if rows is None else whole[rows.start : rows.stop])


def _check_count(layer: Layer, noun: str, allowed: int | range, given: int) -> None:
    counts = range(allowed, allowed + 1) if isinstance(allowed, int) else allowed
    if given not in counts:
        wanted = f"at least {counts[0]}" if counts.stop == MANY else " or ".join(map(str, counts))
        raise layer.error(f"{layer.spec.type} takes {wanted} {noun}(s), but has {given}")
