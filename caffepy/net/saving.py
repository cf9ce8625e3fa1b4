"""Streams a net's parameters from the device into a caffemodel."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffepy import comm
from caffepy.comm.together import on_every_rank, on_first_rank
from caffepy.files import StrPath, draft_folder, explain_write_errors, sync
from caffepy.graph.graph import Graph
from caffepy.layer_types import Parameter
from caffepy.program import Tensor
from caffepy.runtime import Runtime
from caffepy.weights import Payload, encoding, hdf5, write_caffemodel
from caffepy.weights.payload import fill_gaps
from caffepy.weights.stored import Array, all_rows
from caffepy.weights.writing import publish_with_companions


def save_weights(graph: Graph, runtime: Runtime, path: StrPath, *, as_hdf5: bool = False) -> None:
    """Any one rank can save a net, unless it has sharded layers: then all must call this."""
    if not is_sharded(graph):
        write_caffemodel(path, graph.spec, weight_payloads(graph, runtime, writer=True), as_hdf5)
        return
    world, target, layout = comm.world(), Path(path), hdf5 if as_hdf5 else encoding
    weights = weight_payloads(graph, runtime, writer=world.rank == 0)

    def fill() -> None:
        with explain_write_errors(target):
            extents = fill_gaps(folder, gaps, [payload for layer in weights.values() for payload in layer])
            for name in {extent.file for extent in extents}:
                sync(folder / name)

    with ExitStack() as cleanup:
        folder = on_first_rank(world, lambda: cleanup.enter_context(draft_folder(target)))
        gaps = on_first_rank(
            world, lambda: layout.lay_out_caffemodel(folder / target.name, graph.spec, weights)
        )
        on_every_rank(world, fill)
        on_first_rank(world, lambda: publish_with_companions(folder, target))


def is_sharded(graph: Graph) -> bool:
    return any(parameter.rows is not None for parameter in graph.parameters)


def weight_payloads(
    graph: Graph, runtime: Runtime, *, writer: bool, diffs: Mapping[Parameter, Tensor] | None = None
) -> dict[str, list[Payload]]:
    """The blobs of each layer. Only the `writer` contributes those that every rank holds."""

    def with_diff(parameter: Parameter) -> Payload:
        data = payload(runtime, parameter, parameter.data, writer)
        if diffs is None:
            return data
        return replace(data, diff=payload(runtime, parameter, stand_in(parameter, diffs), writer))

    return {name: list(map(with_diff, own)) for name, own in parameters_by_layer(graph).items()}


def stand_in(parameter: Parameter, tensors: Mapping[Parameter, Tensor]) -> Tensor | None:
    """The tensor of a parameter's owner, in the parameter's own shape."""
    tensor = tensors.get(parameter.owner)
    return tensor.view(*parameter.shape) if tensor and parameter.reshaped_from else tensor


def parameters_by_layer(graph: Graph) -> dict[str, list[Parameter]]:
    by_name: dict[str, list[Parameter]] = {}
    for layer in graph.layers:
        if layer.parameters and by_name.setdefault(layer.name, layer.parameters) != layer.parameters:
            raise layer.error("an earlier layer with weights has this name, and a file holds one; rename it")
    return by_name


def payload(runtime: Runtime, parameter: Parameter, tensor: Tensor | None, writer: bool) -> Payload:
    """This rank's rows of a tensor shaped like `parameter`. Without a tensor, zeros."""
    shape, dtype = parameter.shape, parameter.data.dtype
    own = parameter.rows if parameter.rows is not None else all_rows(shape) if writer else range(0)

    def fetch(rows: range) -> Array:
        if tensor is None:
            return np.zeros((len(rows), *shape[1:]), dtype)
        return runtime.memory.view(tensor.narrow(0, rows.start - own.start, len(rows)) if shape else tensor)

    return Payload(shape, dtype, own, fetch)
