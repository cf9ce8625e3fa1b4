"""Runs a backbone on arrays from the host."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from caffepy.errors import UserError
from caffepy.graph import Graph, optimize, trace_forward
from caffepy.graph.loading import listed, load_weights, match_layers, unmatched_layers
from caffepy.layers.inputs import Input
from caffepy.runtime import Executable, Runtime
from caffepy.weights import read_weights


class Predictor:
    """Traced when it is made, which needs no device, and loaded when it first runs."""

    def __init__(self, graph: Graph, blob: str) -> None:
        self.graph = optimize(graph)
        self.forward = trace_forward(self.graph)
        entry = graph.layers[0]
        assert isinstance(entry, Input)
        self._inputs = dict(zip(entry.spec.top, entry.tensors, strict=True))
        self._blob = blob
        self._executable: Executable | None = None

    def load_weights(self, runtime: Runtime, paths: Sequence[str]) -> None:
        """Unlike fine-tuning, inference has no use for a layer that the files leave out."""
        layers = [layer for layer in self.graph.layers if layer.parameters]
        matches = [match for path in paths for match in match_layers(layers, read_weights(path), path)]
        if missing := [layer.name for layer in unmatched_layers(layers, matches)]:
            if not paths:
                raise UserError(f"layer '{missing[0]}' has weights; name a trained caffemodel with --weights")
            raise UserError(
                f"{', '.join(paths)}: no weights for {listed(missing, 5)}; check that it is for this net"
            )
        if layers:
            load_weights(self.graph, runtime, paths)

    def run(self, runtime: Runtime, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        self._executable = self._executable or runtime.load(self.forward.program)
        for name, tensor in self._inputs.items():
            runtime.memory.write(tensor, inputs[name])
        self._executable.run()
        return self._executable.read(self.forward.blobs[self._blob])
