"""Keeps the host arrays of a net's blobs in step with the device."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakValueDictionary

from caffepy.api.blob import Blob, Mirror
from caffepy.graph import Value
from caffepy.graph.live import LiveNet
from caffepy.layers import Parameter
from caffepy.layers.inputs import Input
from caffepy.program import Buffer, Shape, Tensor

# Nets that share a parameter show it as one blob.
_parameter_blobs: WeakValueDictionary[tuple[Buffer, Shape], Blob] = WeakValueDictionary()


class MirroredNet:
    def __init__(self, live: LiveNet) -> None:
        self.live = live
        memory = live.runtime.memory
        # Where each name is written: (layer, top). In-place layers make several, of which one is shown.
        self._places: dict[str, list[tuple[int, int]]] = {}
        for index, node in enumerate(live.graph.nodes):
            for position, top in enumerate(node.tops):
                if top.name:
                    self._places.setdefault(top.name, []).append((index, position))
        self._data_before = self._diff_before = len(live.graph.nodes)
        self.blobs = OrderedDict(
            (name, Blob(memory, partial(self._data, name), partial(self._diff, name)))
            for name in self._places
        )
        self.parameters = [[self._blob_of(each) for each in layer.parameters] for layer in live.graph.layers]
        self.inputs = [
            top for layer in live.graph.layers if isinstance(layer, Input) for top in layer.spec.top
        ]

    def follow_inputs(self) -> None:
        """Reshapes the net to the inputs that the user reshaped."""
        context = self.live.graph.context
        for layer in self.live.graph.layers:
            if isinstance(layer, Input):
                shapes = {top: self.blobs[top].shape for top in layer.spec.top}
                differ = list(shapes.values()) != [tensor.shape for tensor in layer.tensors]
                if differ or layer in self.live.unsettled:
                    context.input_shapes = {**context.input_shapes, **shapes}
                    self.live.reshape(layer)

    @contextmanager
    def forward(self, start: int, stop: int) -> Iterator[None]:
        """Around anything that runs these layers forward."""
        self._data_before = start
        self.follow_inputs()
        self.push()
        self._data_before = stop
        yield
        self.pull()

    @contextmanager
    def backward(self, start: int, stop: int) -> Iterator[None]:
        self._diff_before = stop
        self.push()
        self._diff_before = start
        yield
        self.pull()

    @contextmanager
    def synchronised(self, *, everything: bool = False) -> Iterator[None]:
        """Around other uses of the values. With `everything`, any of them may change."""
        self.push()
        yield
        self.pull(everything=everything)

    def start_whole_passes(self) -> None:
        """Before a solver runs the net forward and backward. `pull` follows."""
        self._data_before = 0
        self.follow_inputs()
        self.push()
        self._data_before, self._diff_before = len(self.live.graph.nodes), 0

    def push(self) -> None:
        # An in-place layer may have replaced an input's values, so what is shown always goes back.
        inputs = [self.blobs[name]._data for name in self.inputs]
        changed = [mirror for mirror in self._mirrors() if mirror.is_changed()]
        for mirror in (*(each for each in inputs if each not in changed), *changed):
            mirror.push()

    def pull(self, *, everything: bool = False) -> None:
        of_blobs = {mirror for blob in self.blobs.values() for mirror in (blob._data, blob._diff)}
        for mirror in self._mirrors():
            if everything or mirror in of_blobs or mirror.tensor().buffer in self.live.written:
                mirror.pull()
        self.live.written.clear()

    def _mirrors(self) -> list[Mirror]:
        blobs = dict.fromkeys([*self.blobs.values(), *(blob for layer in self.parameters for blob in layer)])
        return [mirror for blob in blobs for mirror in (blob._data, blob._diff) if mirror.array is not None]

    def _value(self, name: str, before: int) -> Value:
        """The last value of this name that the layers before `before` make, or else its first."""
        places = self._places[name]
        index, position = max((place for place in places if place[0] < before), default=places[0])
        return self.live.graph.nodes[index].tops[position]

    def _data(self, name: str) -> Tensor:
        return self.live.data(self._value(name, self._data_before))

    def _diff(self, name: str) -> Tensor:
        return self.live.diff(self._value(name, self._diff_before))

    def _blob_of(self, parameter: Parameter) -> Blob:
        data, diff = parameter.data, self.live.gradients[parameter.owner]
        diff = diff.strided(data.shape, data.strides)
        blob = Blob(self.live.runtime.memory, lambda: data, lambda: diff)
        return _parameter_blobs.setdefault((data.buffer, data.shape), blob)
