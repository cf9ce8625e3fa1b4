"""The part of a net that some of its blobs depend on."""

from collections.abc import Collection
from typing import NamedTuple

from caffepy.errors import UserError, suggest
from caffepy.graph.state import filter_net
from caffepy.layer_types import layer_class
from caffepy.schema import pb


class Cut(NamedTuple):
    layers: list[pb.LayerParameter]  # as they are in the TEST phase, and none of them a source
    inputs: dict[str, pb.LayerParameter]  # the blobs that they need, each with its source


def cut_net(
    net: pb.NetParameter,
    blobs: Collection[str],
    state: pb.NetState,
    place: str,
    data_phase: pb.Phase = pb.TEST,
) -> Cut:
    """A net that has no data layer in `data_phase` takes that of the other phase."""
    testing, training = in_phase(net, state, pb.TEST), in_phase(net, state, pb.TRAIN)
    preferred, other = (testing, training) if data_phase == pb.TEST else (training, testing)
    sources = list(filter(_is_source, (*preferred.layer, *other.layer)))
    source_of: dict[str, pb.LayerParameter] = {}
    for source in sources:
        for top in source.top:
            source_of.setdefault(top, source)
    known = {*source_of, *(top for layer in testing.layer for top in layer.top)}
    for blob in blobs:
        if blob not in known:
            raise UserError(f"{place}: the TEST net has no blob '{blob}'.{suggest(blob, known)}")

    needed = set(blobs)
    layers: list[pb.LayerParameter] = []
    for layer in reversed(testing.layer):
        if not _is_source(layer) and needed.intersection(layer.top):
            needed = needed.difference(layer.top).union(layer.bottom)
            layers.insert(0, layer)
    inputs = {name: source for name, source in source_of.items() if name in needed}
    if not inputs:
        names = "', '".join(blobs)
        raise UserError(f"{place}: blob '{names}' does not depend on any input; check the layers' bottoms")
    return Cut(layers, inputs)


def in_phase(net: pb.NetParameter, state: pb.NetState, phase: pb.Phase) -> pb.NetParameter:
    merged = pb.NetState()
    for overlay in (net.state, state, pb.NetState(phase=phase)):
        merged.MergeFrom(overlay)
    return filter_net(net, merged)


def _is_source(layer: pb.LayerParameter) -> bool:
    return layer_class(layer).is_source(layer)
