"""The part of a net that computes one blob, with an Input layer where its data layer was."""

from dataclasses import dataclass, replace

from caffepy.errors import UserError
from caffepy.files import read_text
from caffepy.graph import Graph, build_graph
from caffepy.inference.preprocessing import Preprocessing
from caffepy.layer_types import layer_class
from caffepy.layer_types.inputs import Input
from caffepy.net.cutting import cut_net, in_phase
from caffepy.program import Job, Shape
from caffepy.schema import pb, read_net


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
    """`input_shape`, that of a sample before its crop, saves a look at the data.

    `sample_shape` is the dry run's stand-in for absent data."""
    layers, source_of = cut_net(net, [blob], state, place)
    names = list(source_of)
    inputs, preprocessing = {}, Preprocessing()
    for name in reversed(names):
        source = source_of[name]
        if layer_class(source) is not Input and len(names) > 1 and name != source.top[0]:
            raise UserError(
                f"{place}: blob '{blob}' needs '{name}' as well as the images; choose a blob before the "
                "classifier or the loss"
            )
        inputs[name], preprocessing = _describe(source, name, job, input_shape, sample_shape)

    testing = in_phase(net, state, pb.TEST).state
    backbone = pb.NetParameter(name=net.name or None, state=testing, disable_pass=net.disable_pass)
    entry = backbone.layer.add(name=source_of[names[0]].name, type="Input", top=names)
    entry.input_param.shape.extend(pb.BlobShape(dim=inputs[name]) for name in names)
    backbone.layer.extend(layers)
    for layer in backbone.layer:
        # A sample's output must not depend on its batch, nor move the statistics of a net in training.
        layer.ClearField("phase")
        if layer.batch_norm_param.HasField("use_global_stats"):
            layer.batch_norm_param.use_global_stats = True
    return Backbone(backbone, blob, {name: inputs[name] for name in names}, preprocessing)


def _describe(
    source: pb.LayerParameter, top: str, job: Job, input_shape: Shape | None, sample_shape: Shape | None
) -> tuple[Shape, Preprocessing]:
    """The shape of a source's top, with a batch of 1 unless it is an Input, and what it does to photos."""
    transform = source.transform_param
    if input_shape:
        sizing = source.image_data_param if source.HasField("image_data_param") else source.data_param
        size = (sizing.new_height, sizing.new_width) if sizing.new_height else input_shape[1:]
        stored = (1, input_shape[0], *size)
    else:
        stored = _uncropped_shape(source, top, job, sample_shape)
    preprocessing = Preprocessing.of(transform, stored[2:] if len(stored) == 4 else ())
    if layer_class(source) is Input:
        return stored, preprocessing
    crop = transform.crop_size
    return (1, stored[1], crop, crop) if crop else (1, *stored[1:]), preprocessing


def _uncropped_shape(source: pb.LayerParameter, top: str, job: Job, sample_shape: Shape | None) -> Shape:
    uncropped = pb.NetParameter(layer=[source])
    for field in ("include", "exclude", "transform_param"):
        uncropped.layer[0].ClearField(field)
    uncropped.layer[0].transform_param.force_color = source.transform_param.force_color
    uncropped.layer[0].transform_param.force_gray = source.transform_param.force_gray
    try:
        graph = build_graph(uncropped, pb.NetState(phase=pb.TEST), job, sample_shape=sample_shape)
    except UserError as error:
        raise _UnknownShapeError(str(error)) from None
    graph.close()
    return graph.blob(top).shape
