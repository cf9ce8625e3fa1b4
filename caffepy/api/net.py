"""pycaffe's Net."""

import os
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from caffepy.api import settings
from caffepy.api.blob import Blob
from caffepy.api.mirrored import MirroredNet
from caffepy.errors import UserError, suggest
from caffepy.files import StrPath
from caffepy.graph import build_graph, trace_fill
from caffepy.graph.live import LiveNet
from caffepy.layer_types.python import Python
from caffepy.net.loading import load_weights
from caffepy.net.saving import save_weights
from caffepy.program import Trace
from caffepy.schema import pb, read_net

Arrays = dict[str, np.ndarray]
Hook = Callable[[int], None]


@dataclass(frozen=True)
class LayerView:
    type: str
    blobs: list[Blob]


class Net:
    """`Net(file, phase, level=0, stages=None, weights=None)`, or the older `Net(file, weights, phase)`."""

    def __init__(self, network_file: StrPath, *args: Any, **kwargs: Any) -> None:
        if args and isinstance(args[0], str | os.PathLike):
            args, kwargs = args[1:], kwargs | {"weights": args[0]}
        self._open(network_file, *args, **kwargs)

    def _open(
        self,
        network_file: StrPath,
        phase: int | None = None,
        level: int = 0,
        stages: Sequence[str] | None = None,
        weights: StrPath | None = None,
    ) -> None:
        if phase not in (pb.TRAIN, pb.TEST):
            raise ValueError("give the phase as caffe.TRAIN or caffe.TEST: Net(file, phase, weights=...)")
        state = pb.NetState(phase=pb.TRAIN if phase == pb.TRAIN else pb.TEST, level=level, stage=stages)
        runtime = settings.new_runtime()
        graph = build_graph(read_net(network_file), state, runtime.job)
        runtime.load(trace_fill(graph)).run()
        self._wrap(LiveNet(graph, runtime))
        if weights is not None:
            self.copy_from(weights)

    @classmethod
    def _around(cls, live: LiveNet) -> "Net":
        net = cls.__new__(cls)
        net._wrap(live)
        return net

    def _wrap(self, live: LiveNet) -> None:
        self._live, self._mirrored = live, MirroredNet(live)
        self._passes = 0
        self._hooks: dict[str, list[Hook]] = defaultdict(list)
        layers, parameters = live.graph.layers, self._mirrored.parameters
        self.blobs = self._mirrored.blobs
        self.layers: list[Any] = [
            layer.instance if isinstance(layer, Python) else LayerView(layer.spec.type, blobs)
            for layer, blobs in zip(layers, parameters, strict=True)
        ]
        self._layer_names, self._blob_names = [layer.name for layer in layers], list(self.blobs)
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict(pair for pair in zip(self._layer_names, parameters, strict=True) if pair[1])
        self.top_names = OrderedDict((layer.name, list(layer.spec.top)) for layer in layers)
        self.bottom_names = OrderedDict((layer.name, list(layer.spec.bottom)) for layer in layers)
        self.blob_loss_weights = OrderedDict(
            (name, top.loss_weight) for name, top in live.graph.blobs.items()
        )
        self.inputs = self._mirrored.inputs
        self.outputs = [value.name for value in live.graph.outputs]

    def forward(
        self,
        blobs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: Any,
    ) -> Arrays:
        """Runs the layers from `start` to `end`. Gives live arrays of the outputs and `blobs`."""
        first, last = self._index(start, 0), self._index(end, len(self.layers) - 1)
        self._assign(inputs, self.inputs, "data")
        self._forward(first, last)
        names = self.outputs if end is None else self.top_names[end]
        return {name: self._blob(name).data for name in (*names, *(blobs or ()))}

    def backward(
        self,
        diffs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **outputs: Any,
    ) -> Arrays:
        """Runs the layers from `start` back to `end`. Gives live arrays of the inputs' diffs and `diffs`."""
        last, first = self._index(start, len(self.layers) - 1), self._index(end, 0)
        self._assign(outputs, self.outputs, "diff")
        self._backward(last, first)
        names = self.inputs if end is None else self.bottom_names[end]
        return {name: self._blob(name).diff for name in (*names, *(diffs or ()))}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: Any) -> Arrays:
        """`forward` for any number of samples, a batch at a time."""
        results = [_copied(self.forward(blobs, None, None, **batch)) for batch in self._batches(inputs)]
        return _joined(results, inputs)

    def forward_backward_all(
        self, blobs: Sequence[str] | None = None, diffs: Sequence[str] | None = None, **arrays: Any
    ) -> tuple[Arrays, Arrays]:
        """Both passes for any number of samples. Keywords give the inputs, and diffs of the outputs."""
        forward, backward = [], []
        for batch in self._batches(arrays):
            inputs = {name: values for name, values in batch.items() if name in self.inputs}
            forward.append(_copied(self.forward(blobs, None, None, **inputs)))
            seeds = {name: values for name, values in batch.items() if name not in inputs}
            backward.append(_copied(self.backward(diffs, None, None, **seeds)))
        return _joined(forward, arrays), _joined(backward, arrays)

    def reshape(self) -> None:
        """Brings every blob's shape in line with the inputs'."""
        with self._mirrored.forward(0, 0):
            self._live.settle()

    def clear_param_diffs(self) -> None:
        t = Trace(self._live.runtime.job)
        for gradient in self._live.gradients.values():
            self._live.written.add(t.fill(gradient).buffer)
        with self._mirrored.synchronised():
            self._live.runtime.load(t.program()).run()

    def copy_from(self, path: StrPath) -> None:
        with self._mirrored.synchronised(everything=True):
            load_weights(self._live.graph, self._live.runtime, [path])

    load_hdf5 = copy_from

    def save(self, path: StrPath) -> None:
        with self._mirrored.synchronised():
            save_weights(self._live.graph, self._live.runtime, path)

    def save_hdf5(self, path: StrPath) -> None:
        with self._mirrored.synchronised():
            save_weights(self._live.graph, self._live.runtime, path, as_hdf5=True)

    def share_with(self, other: "Net") -> None:
        """Layers named as in `other` use its parameters from now on."""
        here, there = (net._live.runtime.device for net in (self, other))
        if {here.target.kind, there.target.kind} != {"cpu"} and here.description != there.description:
            raise UserError(
                f"share_with: the nets are on {here.description} and {there.description}; use copy_from"
            )
        self._mirrored.share_with(other._mirrored)

    def set_input_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        """Gives the net's first layer, a MemoryData, its samples."""
        first = self._live.graph.layers[0]
        if not hasattr(first, "set_arrays"):
            raise first.error("set_input_arrays needs the first layer to be a MemoryData")
        first.set_arrays(data, labels)

    def before_forward(self, hook: Hook) -> None:
        """`hook` is called with each layer's index; likewise for the next three."""
        self._hooks["before forward"].append(hook)

    def after_forward(self, hook: Hook) -> None:
        self._hooks["after forward"].append(hook)

    def before_backward(self, hook: Hook) -> None:
        self._hooks["before backward"].append(hook)

    def after_backward(self, hook: Hook) -> None:
        self._hooks["after backward"].append(hook)

    def _forward(self, first: int, last: int) -> None:
        self._live.runtime.set_clock(self._passes, self._passes)
        self._passes += 1
        for start, stop in self._stretches("forward", range(first, last + 1)):
            with self._mirrored.forward(start, stop):
                self._live.forward(start, stop, feeds=True)
        self._raise_failure()

    def _backward(self, last: int, first: int) -> None:
        for start, stop in self._stretches("backward", range(last, first - 1, -1)):
            with self._mirrored.backward(start, stop):
                self._live.backward(start, stop)
        self._raise_failure()

    def _stretches(self, direction: str, indices: range) -> Iterator[tuple[int, int]]:
        """All the layers at once or, if there are hooks, one at a time between them."""
        before, after = self._hooks[f"before {direction}"], self._hooks[f"after {direction}"]
        if indices and not before and not after:
            yield min(indices), max(indices) + 1
            return
        for index in indices:
            for hook in before:
                hook(index)
            yield index, index + 1
            for hook in after:
                hook(index)

    def _raise_failure(self) -> None:
        try:
            self._live.runtime.check_errors()
        except UserError:
            self._live.runtime.clear_errors()
            raise

    def _index(self, name: str | None, default: int) -> int:
        if name is not None and name not in self.layer_dict:
            raise ValueError(f"the net has no layer '{name}'.{suggest(name, self._layer_names)}")
        return default if name is None else self._layer_names.index(name)

    def _blob(self, name: str) -> Blob:
        return self.blobs[self._live.graph.blob(name).name]

    def _assign(self, given: Mapping[str, Any], expected: list[str], part: str) -> None:
        if given and set(given) != set(expected):
            raise ValueError(f"give arrays for exactly {expected}, not {list(given)}")
        for name, values in given.items():
            array = getattr(self.blobs[name], part)
            if array.shape[:1] != np.shape(values)[:1]:
                raise ValueError(
                    f"'{name}' has shape {array.shape}, not {np.shape(values)}; reshape the blob"
                )
            array[...] = values

    def _batches(self, arrays: Mapping[str, Any]) -> Iterator[Arrays]:
        """The last is padded with zeros."""
        if not arrays:
            raise ValueError(f"give the samples by keyword, for the inputs {self.inputs}")
        size = self._blob(next(iter(arrays))).shape[0]
        for start in range(0, _sample_count(arrays), size):
            parts = {name: np.asarray(values[start : start + size]) for name, values in arrays.items()}
            yield {
                name: np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1))
                for name, part in parts.items()
            }


def _sample_count(arrays: Mapping[str, Any]) -> int:
    return len(next(iter(arrays.values())))


def _copied(arrays: Arrays) -> Arrays:
    return {name: np.array(array, ndmin=1) for name, array in arrays.items()}


def _joined(batches: list[Arrays], given: Mapping[str, Any]) -> Arrays:
    return {
        name: np.concatenate([batch[name] for batch in batches])[: _sample_count(given)]
        for name in batches[0]
    }
