"""The part of a net that computes one blob, with an Input layer where its data layer was."""

from dataclasses import dataclass, replace

from caffepy.errors import UserError, suggest
from caffepy.evaluation.preprocessing import Preprocessing
from caffepy.files import read_text
from caffepy.graph import Graph, build_graph
from caffepy.graph.state import filter_net
from caffepy.program import Job, Shape
from caffepy.schema import pb, read_net

_WITHOUT_BOTTOMS_OR_DATA = {"Parameter"}


class _UnknownShapeError(UserError):
    pass


@dataclass(frozen=True)
class Backbone:
    net: pb.NetParameter
    blob: str
    inputs: dict[str, Shape]
    preprocessing: Preprocessing

    def build(self, job: Job, batch_size: int | None = None, weights_from: Graph | None = None) -> Graph:
        return build_graph(
            self.net, self.net.state, job, keep=[self.blob], batch_size=batch_size, weights_from=weights_from
        )


def read_backbone(path: str, blob: str, job: Job, state: pb.NetState, input_shape: Shape | None) -> Backbone:
    try:
        backbone = cut_backbone(read_net(path), blob, job, state, input_shape=input_shape, place=path)
    except _UnknownShapeError as error:
        raise UserError(
            f"{error}\nOnly the input's shape is needed: --input-shape C,H,W can give it."
        ) from None
    recorded = Preprocessing.from_comment(read_text(path), path)
    return replace(backbone, preprocessing=recorded) if recorded else backbone


def cut_backbone(
    net: pb.NetParameter,
    blob: str,
    job: Job,
    state: pb.NetState,
    *,
    place: str,
    input_shape: Shape | None = None,
    sample_shape: Shape | None = None,
) -> Backbone:
    """`input_shape`, that of one sample, saves a look at the data. `sample_shape` is the dry run's."""
    testing = _in_phase(net, state, pb.TEST)
    # A net with no TEST data layer takes after its TRAIN one.
    sources = [
        layer for layer in (*testing.layer, *_in_phase(net, state, pb.TRAIN).layer) if _is_source(layer)
    ]
    source_of = {top: layer for layer in reversed(sources) for top in layer.top}
    known = {*source_of, *(top for layer in testing.layer for top in layer.top)}
    if blob not in known:
        raise UserError(f"{place}: the TEST net has no blob '{blob}'.{suggest(blob, known)}")

    needed = {blob}
    layers: list[pb.LayerParameter] = []
    for layer in reversed(testing.layer):
        if not _is_source(layer) and needed.intersection(layer.top):
            needed = needed.difference(layer.top).union(layer.bottom)
            layers.insert(0, layer)
    names = [name for name in source_of if name in needed]
    names.sort(key=lambda name: (sources.index(source_of[name]), list(source_of[name].top).index(name)))
    if not names:
        raise UserError(f"{place}: blob '{blob}' does not depend on any input; check the layers' bottoms")

    inputs, preprocessing = {}, Preprocessing()
    for name in reversed(names):
        source = source_of[name]
        if source.type != "Input" and len(names) > 1 and name != source.top[0]:
            raise UserError(
                f"{place}: blob '{blob}' needs '{name}' as well as the images; choose a blob before the "
                "classifier or the loss"
            )
        inputs[name], preprocessing = _describe(source, name, job, input_shape, sample_shape)

    backbone = pb.NetParameter(name=net.name or None, state=testing.state, disable_pass=net.disable_pass)
    entry = backbone.layer.add(name=source_of[names[0]].name, type="Input", top=names)
    entry.input_param.shape.extend(pb.BlobShape(dim=inputs[name]) for name in names)
    backbone.layer.extend(layers)
    return Backbone(backbone, blob, {name: inputs[name] for name in names}, preprocessing)


def _in_phase(net: pb.NetParameter, state: pb.NetState, phase: pb.Phase) -> pb.NetParameter:
    merged = pb.NetState()
    for overlay in (net.state, state, pb.NetState(phase=phase)):
        merged.MergeFrom(overlay)
    return filter_net(net, merged)


def _is_source(layer: pb.LayerParameter) -> bool:
    return not layer.bottom and layer.type not in _WITHOUT_BOTTOMS_OR_DATA


def _describe(
    source: pb.LayerParameter, top: str, job: Job, input_shape: Shape | None, sample_shape: Shape | None
) -> tuple[Shape, Preprocessing]:
    """The shape of a source's top, with a batch of 1 unless it is an Input, and what it does to photos."""
    transform = source.transform_param
    if input_shape:
        sizing = source.image_data_param if source.HasField("image_data_param") else source.data_param
        size = (sizing.new_height, sizing.new_width) if sizing.new_height else input_shape[1:]
        return (1, *input_shape), Preprocessing.of(transform, size)
    uncropped = pb.NetParameter(layer=[source])
    for field in ("include", "exclude", "transform_param"):
        uncropped.layer[0].ClearField(field)
    uncropped.layer[0].transform_param.force_color = transform.force_color
    uncropped.layer[0].transform_param.force_gray = transform.force_gray
    try:
        graph = build_graph(uncropped, pb.NetState(phase=pb.TEST), job, sample_shape=sample_shape)
    except UserError as error:
        raise _UnknownShapeError(str(error)) from None
    graph.close()
    stored = graph.blob(top).shape
    if source.type == "Input":
        return stored, Preprocessing.of(transform, stored[2:])
    sample = (stored[1], transform.crop_size, transform.crop_size) if transform.crop_size else stored[1:]
    return (1, *sample), Preprocessing.of(transform, stored[2:])
