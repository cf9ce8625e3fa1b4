"""pycaffe's Net."""

import os
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from caffepy.api import settings
from caffepy.api.blob import Blob, ParameterBlob, Refused, Uncopied
from caffepy.api.blobs import Blobs, Hook
from caffepy.api.containers import BuiltInLayer, ByName, ParameterList
from caffepy.api.mirror import Mirror
from caffepy.api.parameters import ParameterMirrors
from caffepy.diagnose.findings import Subject, warn_of_mistakes
from caffepy.errors import UserError, suggest
from caffepy.files import StrPath
from caffepy.graph import Graph, Value, build_graph
from caffepy.graph.gradients import Gradients, learned_parameters
from caffepy.layer_types import Layer, Parameter
from caffepy.layer_types.data.memory import MemoryData
from caffepy.layer_types.inputs import Input
from caffepy.layer_types.python import Python
from caffepy.net import Net as CompiledNet
from caffepy.net.history import History
from caffepy.net.loading import load_weights
from caffepy.net.saving import save_weights
from caffepy.net.stretch import StretchTracer
from caffepy.program import Buffer, Role, Tensor, Trace
from caffepy.program.ops import Stage
from caffepy.schema import pb, read_net

Arrays = dict[str, np.ndarray]


class Net(Uncopied):
    """`Net(file, phase, level=0, stages=None, weights=None)`, or the older `Net(file, weights, phase)`."""

    _unchecked: Subject | None  # the job that it is, or is the train net of, until its first pass

    def __init__(self, network_file: StrPath, *args: Any, **kwargs: Any) -> None:
        if args and isinstance(args[0], str | bytes | os.PathLike):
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
        graph = build_graph(read_net(os.fsdecode(network_file)), state, runtime.job)
        net = CompiledNet(graph, folds=phase == pb.TEST).start(runtime)
        self._wrap(net, ParameterMirrors(runtime.memory), {})
        if weights is not None:
            self.copy_from(weights)
        self._unchecked = Subject.of_net(net.built, runtime)
        warn_of_mistakes(replace(self._unchecked, is_ready=False))

    @classmethod
    def _around(cls, net: CompiledNet, mirrors: ParameterMirrors, steps: Mapping[Parameter, Tensor]) -> "Net":
        wrapper = cls.__new__(cls)
        wrapper._wrap(net, mirrors, steps)
        wrapper._unchecked = None
        return wrapper

    def _wrap(self, net: CompiledNet, mirrors: ParameterMirrors, steps: Mapping[Parameter, Tensor]) -> None:
        """`steps` are the gradients that a solver stores."""
        self._net, self._parameter_mirrors, self._passes = net, mirrors, 0
        graph, layers = net.built, net.built.layers
        self._gradients = {each: steps.get(each) or _new_gradient(each) for each in graph.parameters}
        self._trace_backward = partial(
            _add_gradients, {p: self._gradients[p] for p in learned_parameters(graph)}
        )
        self._observer = seen = Blobs(net, History(net, steps))
        self._blob_names, self._layer_names = seen.names, [layer.name for layer in layers]
        self._blobs = [
            Blob(partial(seen.data, name), partial(seen.diff, name), partial(seen.shape, name))
            for name in seen.names
        ]
        self._blobs_dict = ByName(zip(seen.names, self._blobs, strict=True), "blob")
        self._blobs_dict.unlisted = partial(_split_blob, dict(self._blobs_dict), graph)
        parameters = list(map(self._blobs_of, layers))
        having = (pair for pair in zip(self._layer_names, parameters, strict=True) if pair[1])
        self._params_dict = ByName(having, "layer with blobs")
        self._layers: list[Any] = [
            layer.instance if isinstance(layer, Python) else BuiltInLayer(layer.spec.type, blobs)
            for layer, blobs in zip(layers, parameters, strict=True)
        ]
        self.layer_dict = ByName(zip(self._layer_names, self._layers, strict=True), "layer")
        self.top_names = OrderedDict((layer.name, list(layer.spec.top)) for layer in layers)
        self.bottom_names = OrderedDict((layer.name, list(layer.spec.bottom)) for layer in layers)
        self._blob_loss_weights = [graph.blobs[name].loss_weight for name in seen.names]
        self.blob_loss_weights = ByName(zip(seen.names, self._blob_loss_weights, strict=True), "loss weight")
        self.inputs = [top for layer in layers if isinstance(layer, Input) for top in layer.spec.top]
        self.outputs = [value.name for value in graph.outputs]
        self._inputs, self._outputs = self._ids(self.inputs), self._ids(self.outputs)

    def _blobs_of(self, layer: Layer) -> ParameterList:
        blobs, mirrors = [], self._parameter_mirrors
        for index, parameter in enumerate(layer.parameters):
            data = parameter.data
            diff = self._gradients[parameter.owner].strided(data.shape, data.strides)
            blobs.append(ParameterBlob(mirrors, data, diff))
            if isinstance(layer, Python):
                mirrors.show_in(data, Mirror.around(layer.instance.blobs[index].data))
                mirrors.show_in(diff, Mirror.around(layer.instance.blobs[index].diff))
        return ParameterList(blobs)

    @property
    def blobs(self) -> ByName[Blob]:
        return self._blobs_dict

    @property
    def params(self) -> ByName[ParameterList]:
        return self._params_dict

    @property
    def layers(self) -> list[Any]:
        return self._layers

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
        self._observer.keep(blobs or (), Stage.FORWARD)
        self._forward(first, last)
        names = self.outputs if end is None else self.top_names[end]
        return {name: self.blobs[name].data for name in (*names, *(blobs or ()))}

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
        self._observer.keep(diffs or (), Stage.BACKWARD)
        self._backward(last, first)
        names = self.inputs if end is None else self.bottom_names[end]
        return {name: self.blobs[name].diff for name in (*names, *(diffs or ()))}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: Any) -> Arrays:
        """`forward` for any number of samples, a batch at a time."""
        results = [_copied(self.forward(blobs, None, None, **batch)) for batch in self._batch(inputs)]
        return (
            _joined(results, inputs)
            if results
            else {name: np.array([]) for name in (*self.outputs, *(blobs or ()))}
        )

    def forward_backward_all(
        self, blobs: Sequence[str] | None = None, diffs: Sequence[str] | None = None, **arrays: Any
    ) -> tuple[Arrays, Arrays]:
        """Both passes for any number of samples. Keywords give the inputs, and diffs of the outputs."""
        forward, backward = [], []
        for batch in self._batch(arrays):
            inputs = {name: values for name, values in batch.items() if name in self.inputs}
            forward.append(_copied(self.forward(blobs, None, None, **inputs)))
            seeds = {name: values for name, values in batch.items() if name not in inputs}
            backward.append(_copied(self.backward(diffs, None, None, **seeds)))
        return _joined(forward, arrays), _joined(backward, arrays)

    def reshape(self) -> None:
        """Brings every blob's shape in line with the inputs'."""
        self._observer.reshape()

    def clear_param_diffs(self) -> None:
        t = Trace(self._net.runtime.job)
        for gradient in self._gradients.values():
            t.fill(gradient)
        with self._on_device():
            self._net.runtime.load(t.program()).run()

    def copy_from(self, path: StrPath) -> None:
        with self._on_device():
            load_weights(self._net.graph, self._net.runtime, [os.fsdecode(path)])

    load_hdf5 = copy_from

    def save(self, path: StrPath) -> None:
        with self._on_device():
            save_weights(self._net.graph, self._net.runtime, os.fsdecode(path))

    def save_hdf5(self, path: StrPath) -> None:
        with self._on_device():
            save_weights(self._net.graph, self._net.runtime, os.fsdecode(path), as_hdf5=True)

    def share_with(self, other: "Net") -> None:
        """Layers named as in `other` use its parameters from now on."""
        lenders = {layer.name: layer.parameters for layer in reversed(other._net.graph.layers)}
        pairs: list[tuple[Tensor, Tensor]] = []
        for layer in self._net.graph.layers:
            if (lent := lenders.get(layer.name)) is not None:
                counts = f"{len(layer.parameters)} blob(s) here but {len(lent)} in the other net"
                layer.require(len(layer.parameters) == len(lent), f"share_with: it has {counts}; rename it")
                pairs += [(own.data, theirs.data) for own, theirs in zip(layer.parameters, lent, strict=True)]
        self._parameter_mirrors.borrow(pairs, other._parameter_mirrors)

    def set_input_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        """Gives the net's first layer, a MemoryData, its samples."""
        first = self._net.graph.layers[0]
        try:
            first.require(
                isinstance(first, MemoryData), "set_input_arrays needs the first layer to be a MemoryData"
            )
            cast(MemoryData, first).set_arrays(data, labels)
        except UserError as error:
            raise Refused(str(error)) from None

    _set_input_arrays = set_input_arrays

    def before_forward(self, hook: Hook) -> None:
        """`hook` is called with each layer's index; likewise for the next three."""
        self._add_hook("before", Stage.FORWARD, hook)

    def after_forward(self, hook: Hook) -> None:
        self._add_hook("after", Stage.FORWARD, hook)

    def before_backward(self, hook: Hook) -> None:
        self._add_hook("before", Stage.BACKWARD, hook)

    def after_backward(self, hook: Hook) -> None:
        self._add_hook("after", Stage.BACKWARD, hook)

    def _add_hook(self, when: str, stage: Stage, hook: Hook) -> None:
        self._observer.add_hook(when, stage, self._parameter_mirrors.on_host()(hook))

    def _forward(self, first: int, last: int) -> float:
        layers = range(first, last + 1)
        with self._on_device():
            self._check_once()
            self._net.runtime.set_clock(self._passes, self._passes)
            self._passes += 1
            self._net.feed(layers)
            self._net.run(layers)
        return self._net.loss(layers)

    def _check_once(self) -> None:
        """Before the first pass, when the script has brought its weights and inputs."""
        if subject := self._unchecked:
            self._unchecked = None
            warn_of_mistakes(replace(subject, read_blob=self._written))

    def _written(self, value: Value) -> np.ndarray | None:
        return self.blobs[value.name].data if value in self._net.slots.given else None

    def _backward(self, last: int, first: int) -> None:
        with self._on_device():
            self._observer.run_backward(range(first, last + 1), self._trace_backward)

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        runtime = self._net.runtime
        runtime.memory.require_idle()
        with self._parameter_mirrors.on_device():
            yield
            try:
                runtime.check_errors()
            except UserError:
                runtime.clear_errors()
                raise

    def _index(self, name: str | None, default: int) -> int:
        if name is not None and name not in self.layer_dict:
            raise ValueError(f"the net has no layer '{name}'.{suggest(name, self._layer_names)}")
        return default if name is None else self._layer_names.index(name)

    def _ids(self, names: Iterable[str]) -> list[int]:
        return list(map(self._blob_names.index, names))

    def _top_ids(self, index: int) -> list[int]:
        return self._ids(self._net.graph.layers[index].spec.top)

    def _bottom_ids(self, index: int) -> list[int]:
        return self._ids(self._net.graph.layers[index].spec.bottom)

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

    def _batch(self, arrays: Mapping[str, Any]) -> Iterator[Arrays]:
        """The last is padded with zeros."""
        if not arrays:
            raise ValueError(f"give the samples by keyword, for the inputs {self.inputs}")
        size = self.blobs[next(iter(arrays))].shape[0]
        for start in range(0, _sample_count(arrays), size):
            parts = {name: np.asarray(values[start : start + size]) for name, values in arrays.items()}
            yield {
                name: np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1))
                for name, part in parts.items()
            }


def _new_gradient(parameter: Parameter) -> Tensor:
    data = parameter.data
    buffer = Buffer(f"{parameter.name} gradient", data.nbytes, Role.GRADIENT, True, data.buffer.managed)
    return replace(data, buffer=buffer)


def _add_gradients(stored: Mapping[Parameter, Tensor], tracer: StretchTracer) -> None:
    tracer.backward(Gradients(tracer.graph, stored, adds=True))


def _split_blob(blobs: dict[str, Blob], graph: Graph, name: str) -> Blob | None:
    """Caffe gives each reader of a blob a view of its own, named as in `conv1_relu1_0_split_1`."""

    def refuse() -> NoReturn:
        raise UserError(f"'{name}' has no diff of its own; read that of the blob before the split")

    for node in graph.nodes:
        for index, top in enumerate(node.tops):
            is_split = re.fullmatch(re.escape(f"{top.name}_{node.layer.name}_{index}_split_") + r"\d+", name)
            if is_split and graph.blobs[top.name] is top:
                return Blob(blobs[top.name]._data, refuse, blobs[top.name]._shape)
    return None


def _sample_count(arrays: Mapping[str, Any]) -> int:
    return len(next(iter(arrays.values())))


def _copied(arrays: Arrays) -> Arrays:
    return {name: np.array(array, ndmin=1) for name, array in arrays.items()}


def _joined(batches: list[Arrays], given: Mapping[str, Any]) -> Arrays:
    for name in batches[0]:
        if len({batch[name].shape[1:] for batch in batches}) > 1:
            raise ValueError(f"'{name}' has another shape in each batch; call forward for one at a time")
    return {
        name: np.concatenate([batch[name] for batch in batches])[: _sample_count(given)]
        for name in batches[0]
    }
