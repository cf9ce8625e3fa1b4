"""What the caffemodel does not hold: data positions, the state of layers, and test nets' own blobs."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caffepy import comm, logs
from caffepy.layer_types import DataLayer, Layer
from caffepy.program import Tensor
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.solver.training import Training

_LARGEST_BLOB = 256 << 20  # bytes; the solver state is one protobuf message


class _Stateful(NamedTuple):
    net: int
    layer: Layer
    tensors: dict[str, Tensor]
    in_caffemodel: set[str]  # of those, the ones of which it holds rank 0's values


def capture(training: Training, runtime: Runtime, run: pb.RunState) -> None:
    """Called by all ranks. Rank 0's values are stored, and another's only where they differ."""
    world, layers = comm.world(), list(_stateful_layers(training))
    places = [(index, name) for index, each in enumerate(layers) for name in each.tensors]
    arrays = [_stored(name, layers[index].tensors[name], runtime, world.rank) for index, name in places]
    first_sums = world.broadcast_object([zlib.crc32(array.values) for array in arrays])
    unlike = [
        (index, array.SerializeToString())
        for (index, _), array, first in zip(places, arrays, first_sums, strict=True)
        if world.rank > 0 and zlib.crc32(array.values) != first
    ]
    run.ranks = world.size
    for net, layer, _, _ in layers:
        saved = run.layer.add(net=net, name=layer.name)
        if isinstance(layer, DataLayer):
            saved.position = layer.position
            saved.length = layer.length if net == 0 else 0
    for (index, name), array in zip(places, arrays, strict=True):
        if name not in layers[index].in_caffemodel and array.values:
            run.layer[index].array.append(array)
    for of_one_rank in world.allgather_object(unlike):
        for index, content in of_one_rank:
            run.layer[index].array.add().ParseFromString(content)


def restore(training: Training, runtime: Runtime, run: pb.RunState) -> None:
    """A layer that was added or changed since the snapshot starts afresh, with a warning."""
    world, by_name = comm.world(), defaultdict(list)
    for saved in run.layer:
        by_name[saved.net, saved.name].append(saved)
    own_rank = world.rank if run.ranks == world.size else 0
    for net, layer, tensors, in_caffemodel in _stateful_layers(training):
        if not by_name[net, layer.name]:
            if tensors.keys() - in_caffemodel or (isinstance(layer, DataLayer) and net == 0):
                logs.warning(f"The snapshot holds no state for layer '{layer.name}', which starts afresh.")
            continue
        saved = by_name[net, layer.name].pop(0)
        if isinstance(layer, DataLayer):
            layer.position = saved.position
            if net == 0 and saved.length != layer.length:
                logs.warning(
                    f"Data layer '{layer.name}' had {saved.length} samples and now has {layer.length}, "
                    "so its order does not carry on from the snapshot."
                )
        arrays = {array.name: array for array in saved.array if array.rank in (0, own_rank)}
        shards = [each.data for each in layer.parameters if each.rows is not None]
        for name, tensor in tensors.items():
            is_divided_alike = run.ranks == world.size or tensor not in shards
            if name in arrays and tuple(arrays[name].shape) == tensor.shape and is_divided_alike:
                runtime.memory.write(tensor, np.frombuffer(arrays[name].values, arrays[name].dtype))
            elif name not in in_caffemodel:
                logs.warning(
                    f"The snapshot holds no fitting '{name}' for layer '{layer.name}'; it starts afresh."
                )
    for layer in training.graph.layers:
        if layer.runs_user_code and layer.is_source(layer.spec):
            logs.warning(f"A snapshot cannot hold how far the Python layer '{layer.name}' had read.")


def _stored(name: str, tensor: Tensor, runtime: Runtime, rank: int) -> pb.NamedArray:
    is_left_out = name.startswith("blob ") and tensor.nbytes > _LARGEST_BLOB
    values = b"" if is_left_out else runtime.memory.view(tensor).tobytes()
    return pb.NamedArray(name=name, dtype=tensor.dtype.name, shape=tensor.shape, values=values, rank=rank)


def _stateful_layers(training: Training) -> Iterator[_Stateful]:
    # Each rank moves its own copy of these. Training only writes running statistics, and tests take rank 0's.
    layers, moved = training.graph.layers, training.moved_by_steps
    read = {each.data for layer in layers if not layer.uses_batch_statistics for each in layer.parameters}
    apart = read.intersection(moved)
    for net, graph in enumerate([training.graph, *(test.graph for test in training.tests)]):
        for layer in graph.layers:
            blobs = {f"blob {index}": each for index, each in enumerate(layer.parameters)}
            if net > 0:
                kept = {name: each.data for name, each in blobs.items() if not each.owner.borrowed}
            else:
                kept = {name: each.data for name, each in blobs.items() if each.data in apart}
            if kept or layer.state or isinstance(layer, DataLayer):
                yield _Stateful(net, layer, layer.state | kept, set() if net else set(kept))
