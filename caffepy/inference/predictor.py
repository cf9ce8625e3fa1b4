"""Runs a backbone on arrays from the host."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from caffepy.graph import Graph, optimize, trace_fill, trace_forward
from caffepy.layer_types.inputs import Input
from caffepy.net.loading import load_weights, require_weights
from caffepy.runtime import Executable, Runtime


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
        self._load(runtime)
        if require_weights(self.graph, paths):
            load_weights(self.graph, runtime, paths)

    def run(self, runtime: Runtime, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        executable = self._load(runtime)
        for name, tensor in self._inputs.items():
            runtime.memory.write(tensor, inputs[name])
        executable.run()
        return executable.read(self.forward.blobs[self._blob])

    def _load(self, runtime: Runtime) -> Executable:
        if self._executable is None:
            runtime.load(trace_fill(self.graph)).run()  # A Teacher reads its weights then.
            self._executable = runtime.load(self.forward.program)
        return self._executable
