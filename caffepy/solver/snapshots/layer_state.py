"""What layers keep between steps beside their blobs: data positions, counters and tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from caffepy import log
from caffepy.graph import Graph
from caffepy.layer_types import DataLayer, Layer
from caffepy.runtime import Runtime
from caffepy.schema import pb


def capture(graphs: Sequence[Graph], runtime: Runtime, run: pb.RunState) -> None:
    for net, layer in _stateful_layers(graphs):
        saved = run.layer.add(net=net, name=layer.name)
        if isinstance(layer, DataLayer) and net == 0:
            saved.position, saved.length = layer.position, layer.length
        for name, tensor in layer.state.items():
            values = runtime.memory.view(tensor).tobytes()
            saved.array.add(name=name, dtype=tensor.dtype.name, shape=tensor.shape, values=values)


def restore(graphs: Sequence[Graph], runtime: Runtime, run: pb.RunState) -> None:
    """A layer that was added or changed since the snapshot starts afresh, with a warning."""
    by_name = defaultdict(list)
    for saved in run.layer:
        by_name[saved.net, saved.name].append(saved)
    for net, layer in _stateful_layers(graphs):
        if not by_name[net, layer.name]:
            log.warning(f"The snapshot holds no state for layer '{layer.name}', which starts afresh.")
            continue
        saved = by_name[net, layer.name].pop(0)
        if isinstance(layer, DataLayer) and net == 0:
            layer.position = saved.position
            if saved.length != layer.length:
                log.warning(
                    f"Data layer '{layer.name}' had {saved.length} samples and now has {layer.length}, "
                    "so its order does not carry on from the snapshot."
                )
        arrays = {array.name: array for array in saved.array}
        for name, tensor in layer.state.items():
            if name in arrays and tuple(arrays[name].shape) == tensor.shape:
                runtime.memory.write(tensor, np.frombuffer(arrays[name].values, arrays[name].dtype))
            else:
                log.warning(
                    f"The snapshot holds no fitting '{name}' for layer '{layer.name}'; it starts afresh."
                )


def _stateful_layers(graphs: Sequence[Graph]) -> Iterator[tuple[int, Layer]]:
    """The position of a test net's data follows from the iteration, so it is not state."""
    for net, graph in enumerate(graphs):
        for layer in graph.layers:
            if layer.state or (isinstance(layer, DataLayer) and net == 0):
                yield net, layer
