"""Keeps the host arrays of a net's blobs in step with the device.

In Caffe a name is one piece of memory, which in-place layers overwrite. Here each of those layers makes
a value of its own. So a blob shows the value written last, and hands it on to the one that a pass reads."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakValueDictionary

from caffepy.api.blob import Blob, Mirror, ParameterBlob
from caffepy.errors import UserError
from caffepy.graph import Value
from caffepy.graph.live import LiveNet
from caffepy.layer_types import Parameter
from caffepy.layer_types.inputs import DummyData, Input
from caffepy.layer_types.python import Python
from caffepy.program import Buffer, Shape, Tensor

_Place = tuple[int, int]  # a layer, and one of its tops

# A solver's nets have parameters in common, and show each as one array.
_parameter_mirrors: WeakValueDictionary[tuple[Buffer, Shape], Mirror] = WeakValueDictionary()


class MirroredNet:
    def __init__(self, live: LiveNet) -> None:
        self.live = live
        self._memory = memory = live.runtime.memory
        self._places: dict[str, list[_Place]] = defaultdict(list)
        self._readers: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(live.graph.nodes):
            for bottom in node.bottoms:
                self._readers[bottom.name].append(index)
            for position, top in enumerate(node.tops):
                if top.name:
                    self._places[top.name].append((index, position))
        self._data_shown = {name: places[-1] for name, places in self._places.items()}
        self._diff_shown = dict(self._data_shown)
        self.blobs = OrderedDict(
            (name, Blob(Mirror(memory, partial(self._data, name)), Mirror(memory, partial(self._diff, name))))
            for name in self._places
        )
        layers = live.graph.layers
        self.parameters = [[self._blob_of(each) for each in layer.parameters] for layer in layers]
        for layer, blobs in zip(layers, self.parameters, strict=True):
            if isinstance(layer, Python):
                for blob, own in zip(blobs, layer.instance.blobs, strict=True):
                    blob._data.show_in(own.data)
        self.inputs = [top for layer in layers if isinstance(layer, Input) for top in layer.spec.top]

    @contextmanager
    def forward(self, start: int, stop: int) -> Iterator[None]:
        """Around anything that runs these layers forward."""
        self._follow_inputs()
        self.live.settle(start)
        self.push()
        self._enter_forward(range(start, stop))
        yield
        self.pull()

    @contextmanager
    def backward(self, start: int, stop: int) -> Iterator[None]:
        self.push()
        self._enter_backward(range(start, stop))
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
        self._follow_inputs()
        self.push()
        self._enter_forward(everything := range(len(self.live.graph.nodes)))
        self._enter_backward(everything)

    def push(self) -> None:
        for mirror in filter(Mirror.is_changed, self._mirrors()):
            mirror.push()
            self.live.written.add(mirror.tensor().buffer)  # it may be shown in another shape as well

    def pull(self, *, everything: bool = False) -> None:
        for name, place in self._data_shown.items():
            if self._value(place).shape != self._value(self._diff_shown[name]).shape:
                self._diff_shown[name] = place  # the other has yet to follow a reshape
        of_blobs = {mirror for blob in self.blobs.values() for mirror in (blob._data, blob._diff)}
        for mirror in self._mirrors():
            if everything or mirror in of_blobs or mirror.tensor().buffer in self.live.written:
                mirror.pull()
        self.live.written.clear()

    def share_with(self, lender: "MirroredNet") -> None:
        """From now on, layers named as in `lender` use the memory of its parameters."""
        lent = {layer.name: layer.parameters for layer in reversed(lender.live.graph.layers)}
        pairs: list[tuple[Tensor, Tensor]] = []
        for layer in self.live.graph.layers:
            if layer.name in lent:
                own, theirs = ([each.data for each in side] for side in (layer.parameters, lent[layer.name]))
                layer.require(
                    [(x.shape, x.strides, x.dtype) for x in own]
                    == [(x.shape, x.strides, x.dtype) for x in theirs],
                    f"share_with: its blobs are {_described(own)} here but {_described(theirs)} in the "
                    "other net; make shapes, precision and share_mode agree, or rename the layer",
                )
                pairs += zip(own, theirs, strict=True)
        for mine, other in pairs:
            self._memory.borrow(mine.buffer, lender._memory, other.buffer)
            self._mirror_of(mine).host = lender._mirror_of(other).host

    def _follow_inputs(self) -> None:
        """Gives Input layers the shapes that the user gave their blobs."""
        graph, reshaped = self.live.graph, set[str]()
        for index, layer in enumerate(graph.layers):
            if isinstance(layer, Input):
                shapes = {top: self.blobs[top].shape for top in layer.spec.top}
                if list(shapes.values()) != [top.shape for top in graph.nodes[index].tops]:
                    self.live.unsettle(index)
                    reshaped.update(shapes)
                graph.context.input_shapes = {**graph.context.input_shapes, **shapes}
        for name in self.inputs:
            mirror, first = self.blobs[name]._data, self._places[name][0]
            if name in reshaped or mirror.shape != mirror.tensor().shape:
                mirror.get()  # one that kept its shape may get new memory too
                self.live.settle(first[0] + 1)
                self._data_shown[name] = first
                mirror.push()

    def _enter_forward(self, layers: range) -> None:
        for name, places in self._used_by(layers):
            earlier = [place for place in places if place[0] < layers.start]
            if earlier and self.blobs[name]._data.is_reshaped:
                raise UserError(
                    f"blob '{name}' was reshaped, but only an input can be; "
                    "to start from it, give the later layers a net of their own with an Input layer"
                )
            is_given = isinstance(self.live.graph.layers[places[0][0]], Input | DummyData)
            if entry := earlier[-1] if earlier else is_given and places[0]:
                self._hand_on(self._data(name), self.live.data(self._value(entry)))
            self._data_shown[name] = _last_before(places, layers.stop)

    def _enter_backward(self, layers: range) -> None:
        for name, places in self._used_by(layers):
            entry = _last_before(places, layers.stop)
            is_computed = any(entry[0] < index < layers.stop for index in self._readers[name])
            if entry != self._diff_shown[name] and not (is_computed or self._value(entry).loss_weight):
                self._hand_on(self._diff(name), self.live.diff(self._value(entry)))
            self._diff_shown[name] = _last_before(places, layers.start)

    def _used_by(self, layers: range) -> Iterator[tuple[str, list[_Place]]]:
        for name, places in self._places.items():
            if places[0][0] in layers or any(index in layers for index in self._readers[name]):
                yield name, places

    def _hand_on(self, shown: Tensor, read: Tensor) -> None:
        if shown != read and shown.shape == read.shape:
            self._memory.write(read, self._memory.view(shown))

    def _mirrors(self) -> list[Mirror]:
        blobs = [*self.blobs.values(), *(blob for layer in self.parameters for blob in layer)]
        mirrors = dict.fromkeys(mirror for blob in blobs for mirror in (blob._data, blob._diff))
        return [mirror for mirror in mirrors if mirror.is_used]

    def _value(self, place: _Place) -> Value:
        return self.live.graph.nodes[place[0]].tops[place[1]]

    def _data(self, name: str) -> Tensor:
        return self.live.data(self._value(self._data_shown[name]))

    def _diff(self, name: str) -> Tensor:
        return self.live.diff(self._value(self._diff_shown[name]))

    def _blob_of(self, parameter: Parameter) -> Blob:
        data, diff = parameter.data, self.live.gradients[parameter.owner]
        return ParameterBlob(self._mirror_of(data), self._mirror_of(diff.strided(data.shape, data.strides)))

    def _mirror_of(self, tensor: Tensor) -> Mirror:
        mirror = Mirror(self._memory, lambda: tensor)
        return _parameter_mirrors.setdefault((tensor.buffer, tensor.shape), mirror)


def _last_before(places: list[_Place], layer: int) -> _Place:
    """Or else the first."""
    return max((place for place in places if place[0] < layer), default=places[0])


def _described(tensors: list[Tensor]) -> str:
    return ", ".join(f"{x.dtype} {x.shape}" for x in tensors) or "absent"
