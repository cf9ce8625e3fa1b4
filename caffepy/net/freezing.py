"""The one way from a prototxt to a net for inference, with its preprocessing.

Verification, export, soft targets and teachers all start here."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from caffepy.errors import UserError, suggest
from caffepy.files import read_text
from caffepy.graph.state import filter_net
from caffepy.layer_types import DataLayer, layer_class
from caffepy.net.preprocessing import Preprocessing
from caffepy.program import Shape
from caffepy.schema import pb, read_net, where


@dataclass(frozen=True)
class FrozenNet:
    """The layers that some blobs need, set so that a sample's results depend on that sample alone."""

    spec: pb.NetParameter  # without its sources
    sources: dict[str, pb.LayerParameter]  # the blobs that it needs, each with its Input or data layer
    preprocessing: Preprocessing  # that of the first of those blobs
    knows_preprocessing: bool  # False where the values were prepared elsewhere, as HDF5Data's are

    def with_inputs(self, shapes: Sequence[Shape]) -> pb.NetParameter:
        """A whole net, with an Input layer for the sources."""
        entry = pb.LayerParameter(name=next(iter(self.sources.values())).name, type="Input", top=self.sources)
        entry.input_param.shape.extend(pb.BlobShape(dim=shape) for shape in shapes)
        if self.knows_preprocessing:  # A Teacher among the layers has to undo it.
            entry.transform_param.CopyFrom(self.preprocessing.as_param())
        return self._behind([entry])

    def with_sources(self) -> pb.NetParameter:
        """A whole net, which reads its own data."""
        return self._behind(list({tuple(each.top): each for each in self.sources.values()}.values()))

    def with_one_source(self) -> "FrozenNet":
        """Where the net begins by joining the batches of several data layers, the first stands for all."""
        join = next(iter(self.spec.layer), pb.LayerParameter())
        joins_batches = 0 in (join.concat_param.axis, join.concat_param.concat_dim)
        reads_data = all(issubclass(layer_class(each), DataLayer) for each in self.sources.values())
        read_later = {name for layer in self.spec.layer[1:] for name in layer.bottom}.difference(join.top)
        if not (joins_batches and reads_data and set(join.bottom) == self.sources.keys() - read_later):
            return self
        first, *others = self.sources.values()
        if any(Preprocessing.of(other.transform_param) != self.preprocessing for other in others):
            raise UserError(
                f"{where(join)}: layer '{join.name}' joins data layers that differ in transform_param; "
                "add one data layer for TEST and keep the others and this one to TRAIN, or give a deploy net"
            )
        spec, source = deepcopy(self.spec), deepcopy(first)
        del spec.layer[0]
        source.top[:] = [join.top[0] if top in self.sources else top for top in first.top]
        return replace(self, spec=spec, sources={join.top[0]: source})

    def _behind(self, sources: list[pb.LayerParameter]) -> pb.NetParameter:
        net = deepcopy(self.spec)
        del net.layer[:]
        net.layer.extend([*sources, *self.spec.layer])
        return net


def freeze(
    net: pb.NetParameter,
    blobs: Collection[str],
    state: pb.NetState,
    place: str,
    data_phase: pb.Phase = pb.TEST,
) -> FrozenNet:
    """Cuts the TEST net at `blobs`. A net with no data layer in `data_phase` takes the other phase's."""
    testing, training = _in_phase(net, state, pb.TEST), _in_phase(net, state, pb.TRAIN)
    preferred, other = (testing, training) if data_phase == pb.TEST else (training, testing)
    source_of: dict[str, pb.LayerParameter] = {}
    for source in filter(is_source, (*preferred.layer, *other.layer)):
        for top in source.top:
            source_of.setdefault(top, source)
    known = {*source_of, *(top for layer in testing.layer for top in layer.top)}
    for blob in blobs:
        if blob not in known:
            raise UserError(f"{place}: the TEST net has no blob '{blob}'.{suggest(blob, known)}")

    needed = set(blobs)
    layers: list[pb.LayerParameter] = []
    for layer in reversed(testing.layer):
        if not is_source(layer) and needed.intersection(layer.top):
            needed = needed.difference(layer.top).union(layer.bottom)
            layers.insert(0, layer)
    sources = {name: source for name, source in source_of.items() if name in needed}
    if missing := needed.difference(sources):
        raise UserError(
            f"{place}: no layer of the TEST net gives '{min(missing)}' in time; check the order of the "
            "layers, add a data layer for TEST, or give a deploy net"
        )
    if not sources:
        names = "', '".join(blobs)
        raise UserError(f"{place}: blob '{names}' does not depend on any input; check the layers' bottoms")

    for layer in (*sources.values(), *layers):
        _settle(layer)
    spec = pb.NetParameter(name=net.name or None, state=testing.state, disable_pass=net.disable_pass)
    spec.layer.extend(layers)
    first = next(iter(sources.values()))
    is_known = layer_class(first).reads_images or first.HasField("transform_param")
    return FrozenNet(spec, sources, Preprocessing.of(first.transform_param), is_known)


def read_frozen(
    path: str,
    blobs: Collection[str],
    state: pb.NetState,
    data_phase: pb.Phase = pb.TEST,
    settings: Sequence[str] = (),
) -> FrozenNet:
    """As `freeze`, with the preprocessing that `export` recorded in the file, if it did."""
    frozen = freeze(read_net(path, settings), blobs, state, path, data_phase)
    if recorded := Preprocessing.from_comment(read_text(path), path):
        # Export records no change where it knew of none.
        return replace(frozen, preprocessing=recorded, knows_preprocessing=recorded.changes_values)
    return frozen


def with_stored_samples(
    net: pb.NetParameter, blobs: Collection[str], state: pb.NetState, place: str
) -> pb.NetParameter:
    """The TEST net, whose data layers neither mirror nor crop at random. One with none is frozen."""
    testing = _in_phase(net, state, pb.TEST)
    if not (sources := list(filter(is_source, testing.layer))):
        return freeze(net, blobs, state, place).with_sources()
    for source in sources:
        _settle(source)
    return testing


def is_source(layer: pb.LayerParameter) -> bool:
    return layer_class(layer).is_source(layer)


def _in_phase(net: pb.NetParameter, state: pb.NetState, phase: pb.Phase) -> pb.NetParameter:
    merged = pb.NetState()
    for overlay in (net.state, state, pb.NetState(phase=phase)):
        merged.MergeFrom(overlay)
    return filter_net(net, merged)


def _settle(layer: pb.LayerParameter) -> None:
    """Removes what would make a layer random, or let it see the rest of its batch."""
    for field in ("include", "exclude", "phase", "loss_weight"):
        layer.ClearField(field)
    if layer.batch_norm_param.HasField("use_global_stats"):
        layer.batch_norm_param.use_global_stats = True
    if layer.transform_param.mirror and is_source(layer):
        layer.transform_param.mirror = False
