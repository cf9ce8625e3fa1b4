"""A frozen net with one output, and the shapes that its sources would give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from caffepy.errors import UserError
from caffepy.graph import Graph, build_graph
from caffepy.layer_types import layer_class
from caffepy.layer_types.inputs import Input
from caffepy.net.freezing import FrozenNet
from caffepy.net.preprocessing import Preprocessing, stated_size
from caffepy.program import Job, Shape
from caffepy.schema import pb, where


class UnknownShape(UserError):
    pass


@dataclass(frozen=True)
class Backbone:
    frozen: FrozenNet
    blob: str
    inputs: dict[str, Shape]  # with a batch of 1, unless an Input layer gave them
    preprocessing: Preprocessing

    @classmethod
    def of(
        cls,
        frozen: FrozenNet,
        blob: str,
        job: Job,
        input_shape: Shape | None = None,
        sample_shape: Shape | None = None,
    ) -> "Backbone":
        """`input_shape`, that of a sample before its crop, saves a look at the data.

        `sample_shape` is the dry run's stand-in for absent data."""
        frozen, inputs, sizes = frozen.with_one_source(), {}, []
        for name, source in frozen.sources.items():
            is_input, crop = layer_class(source) is Input, source.transform_param.crop_size
            if not is_input and len(frozen.sources) > 1 and name != source.top[0]:
                raise UserError(
                    f"{where(source)}: blob '{blob}' needs '{name}' as well as the images; choose a blob "
                    "before the classifier or the loss"
                )
            if input_shape:
                shape = (1, input_shape[0], *(stated_size(source) or input_shape[1:]))
            else:
                shape = _uncropped_shape(source, name, job, sample_shape)
            inputs[name] = shape if is_input else (1, shape[1], crop, crop) if crop else (1, *shape[1:])
            sizes.append(shape[2:] if len(shape) == 4 else ())
        resize = frozen.preprocessing.resize or sizes[0]
        return cls(frozen, blob, inputs, replace(frozen.preprocessing, resize=resize))

    @property
    def net(self) -> pb.NetParameter:
        frozen = replace(self.frozen, preprocessing=self.preprocessing, knows_preprocessing=True)
        return frozen.with_inputs(list(self.inputs.values()))

    def build(
        self,
        job: Job,
        batch_size: int | None = None,
        weights_from: Graph | None = None,
        keep: Sequence[str] = (),
    ) -> Graph:
        state = self.frozen.spec.state
        return build_graph(
            self.net, state, job, keep=[self.blob, *keep], batch_size=batch_size, weights_from=weights_from
        )


def _uncropped_shape(source: pb.LayerParameter, top: str, job: Job, sample_shape: Shape | None) -> Shape:
    uncropped = pb.NetParameter(layer=[source])
    for field, _ in source.transform_param.ListFields():
        if field.name not in ("force_color", "force_gray"):
            uncropped.layer[0].transform_param.ClearField(field.name)
    try:
        graph = build_graph(uncropped, pb.NetState(phase=pb.TEST), job, sample_shape=sample_shape)
    except UserError as error:
        raise UnknownShape(str(error)) from None
    graph.close()
    return graph.blob(top).shape
