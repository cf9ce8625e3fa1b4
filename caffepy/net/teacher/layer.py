"""Frozen nets as one layer of a student."""

from functools import reduce

from caffepy.layer_types import Layer, layer_class, register
from caffepy.layer_types.base import MANY, Meaning
from caffepy.net.freezing import FrozenNet, read_frozen
from caffepy.net.teacher.model import TeacherModel
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


@register("Teacher")
class Teacher(Layer):
    """Blobs of a frozen net, or their mean over several. It takes no gradient, and is not saved."""

    bottom_count = top_count = range(1, MANY)
    keeps_types = True  # The net's own layers convert what they read, so labels stay exact.
    differentiable = False
    runs_aside = True
    models: tuple[TeacherModel, ...] = ()

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.teacher_param
        self.require(param.net and param.weights, "set net and weights in teacher_param")
        self.require(
            len(param.net) in (1, len(param.weights)), "give one net, or one for each of the weights"
        )
        self.require(len(param.blob) == len(self.spec.top), "name a `blob` of the teacher for each top")
        self.require(bool(param.new_height) == bool(param.new_width), "set both new_height and new_width")
        paths = list(param.net) * (len(param.weights) // len(param.net))
        self.models = tuple(
            TeacherModel(self, self._read(path, len(bottoms)), weights, bottoms, lender)
            for path, weights, lender in zip(paths, param.weights, self._lenders(), strict=True)
        )
        shapes = [[top.shape for top in model.tops] for model in self.models]
        for path, own in zip(paths, shapes, strict=True):
            self.require(
                own == shapes[0],
                f"{path} gives shapes {own} and {paths[0]} {shapes[0]}, which cannot be averaged; "
                "give each a Teacher layer of its own",
            )
        for top, blob in zip(self.spec.top, param.blob, strict=True):
            self.require(
                len(paths) == 1 or "classes" not in self.meanings_of(top),
                f"blob '{blob}' holds class numbers, which cannot be averaged; choose the logits",
            )
        return shapes[0]

    def meanings_of(self, top: str) -> set[Meaning | None]:
        blob = self.spec.teacher_param.blob[list(self.spec.top).index(top)]
        writers = ([each for each in model.frozen.spec.layer if blob in each.top] for model in self.models)
        return {layer_class(each[-1]).gives if each else None for each in writers}

    def multiplies(self, bottom: int) -> bool:
        return bottom == 0  # the images

    def prepare(self, t: Trace) -> None:
        for model in self.models:
            model.prepare(t)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        was_aside, t.aside = t.aside, t.aside or t.job.target.has_side_stream
        replicas, t.replicas = t.replicas, 1  # As in a test net, each rank has its batch to itself.
        results = [model.forward(t, bottoms) for model in self.models]
        tops = [_mean(t, blobs) for blobs in zip(*results, strict=True)]
        t.aside, t.replicas = was_aside, replicas
        return tops

    def close(self) -> None:
        for model in self.models:
            model.graph.close()

    def _read(self, path: str, bottom_count: int) -> FrozenNet:
        with self.explaining():
            param = self.spec.teacher_param
            frozen = read_frozen(path, param.blob, pb.NetState(), settings=param.setting)
            frozen = frozen.with_one_source() if bottom_count == 1 else frozen
        self.require(
            all(layer.teacher_param != self.spec.teacher_param for layer in frozen.spec.layer),
            f"{path}: these blobs depend on this Teacher itself; choose earlier ones",
        )
        self.require(
            len(frozen.sources) == bottom_count,
            f"{path} needs {list(frozen.sources)}; give a bottom for each, or choose earlier blobs",
        )
        return frozen

    def _lenders(self) -> tuple[TeacherModel | None, ...]:
        """The models that already hold these weights: before a change of shape, or in the train net."""
        param = self.spec.teacher_param
        for twin in (self, self.context.lenders.get(self.name)):
            if isinstance(twin, Teacher) and twin.models and twin.spec.teacher_param == param:
                return twin.models
        return (None,) * len(param.weights)


def _mean(t: Trace, blobs: tuple[Tensor, ...]) -> Tensor:
    if len(blobs) == 1:
        return blobs[0]
    return t.scale(reduce(t.add, (t.cast(blob, t.real) for blob in blobs)), 1 / len(blobs))
