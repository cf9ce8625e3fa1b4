"""Frozen nets as one layer of a student."""

from functools import reduce

from caffepy.layer_types import Layer, register
from caffepy.layer_types.base import MANY, Meaning
from caffepy.net.teacher.frozen_net import FrozenNet
from caffepy.net.teacher.images import ImageAdapter
from caffepy.program import Shape, Tensor, Trace


@register("Teacher")
class Teacher(Layer):
    """Blobs of a frozen net, or their mean over several. It takes no gradient, and is not saved."""

    bottom_count = top_count = range(1, MANY)
    keeps_types = True  # The net's own layers convert what they read, so labels stay exact.
    differentiable = False
    runs_aside = True
    _nets: tuple[FrozenNet, ...] = ()

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.teacher_param
        self.require(param.net and param.weights, "set net and weights in teacher_param")
        self.require(
            len(param.net) in (1, len(param.weights)), "give one net, or one for each of the weights"
        )
        self.require(len(param.blob) == len(self.spec.top), "name a `blob` of the teacher for each top")
        self.require(bool(param.new_height) == bool(param.new_width), "set both new_height and new_width")
        paths = zip(list(param.net) * len(param.weights), param.weights, strict=False)
        with self.explaining():
            nets = tuple(FrozenNet(self, net, weights, param.blob) for net, weights in paths)
        self._adapters = [self._adapter(net, bottoms) for net in nets]
        with self.explaining():
            shapes = [
                net.build([adapter.shape if adapter else bottoms[0], *bottoms[1:]], lender)
                for net, adapter, lender in zip(nets, self._adapters, self._lenders(), strict=True)
            ]
        self._nets = nets
        for net, own in zip(nets, shapes, strict=True):
            self.require(
                own == shapes[0],
                f"{net.path} gives shapes {own} and {nets[0].path} {shapes[0]}, which cannot be averaged; "
                "give each a Teacher layer of its own",
            )
        for top, blob in zip(self.spec.top, param.blob, strict=True):
            self.require(
                len(nets) == 1 or "classes" not in self.meanings_of(top),
                f"blob '{blob}' holds class numbers, which cannot be averaged; choose the logits",
            )
        return shapes[0]

    def meanings_of(self, top: str) -> set[Meaning | None]:
        blob = self.spec.teacher_param.blob[list(self.spec.top).index(top)]
        return {net.meaning_of(blob) for net in self._nets}

    def multiplies(self, bottom: int) -> bool:
        return bottom == 0  # the images

    def prepare(self, t: Trace) -> None:
        for net in self._nets:
            net.prepare(t)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        # Even where the student keeps every blob, the teacher's are temporary.
        keeps_blobs, t.persistent = t.persistent, False
        was_aside, t.aside = t.aside, t.aside or (t.job.target.has_side_stream and not keeps_blobs)
        replicas, t.replicas = t.replicas, 1  # As in a test net, each rank has its batch to itself.
        results = [
            net.forward(t, [adapter(t, bottoms[0]) if adapter else bottoms[0], *bottoms[1:]])
            for net, adapter in zip(self._nets, self._adapters, strict=True)
        ]
        tops = [_mean(t, blobs) for blobs in zip(*results, strict=True)]
        t.persistent, t.aside, t.replicas = keeps_blobs, was_aside, replicas
        return [t.copy(top, t.like(top)) for top in tops] if keeps_blobs else tops

    def close(self) -> None:
        for net in self._nets:
            net.graph.close()

    def _adapter(self, net: FrozenNet, bottoms: list[Shape]) -> ImageAdapter | None:
        shape, (top, source) = bottoms[0], next(iter(net.sources.items()))
        self.require(
            len(net.sources) == len(bottoms),
            f"{net.path} needs {list(net.sources)}; give a bottom for each, or choose earlier blobs",
        )
        shapes = source.input_param.shape
        declared = tuple(shapes[list(source.top).index(top) % len(shapes)].dim) if shapes else ()
        self.require(
            not declared or (len(declared), declared[1:2]) == (len(shape), shape[1:2]),
            f"{net.path} takes an input of shape {declared}, but the bottom has {shape}; make them agree",
        )
        if len(shape) == 4:
            return ImageAdapter(self, shape, Layer(source, self.context), declared[2:])
        self.require(
            not (self.spec.teacher_param.new_height or self.spec.HasField("transform_param")),
            f"new_height and transform_param are for images, but the bottom has shape {shape}",
        )
        return None

    def _lenders(self) -> tuple[FrozenNet | None, ...]:
        """The nets that already hold these weights: before a change of shape, or in the train net."""
        param = self.spec.teacher_param
        for twin in (self, self.context.lenders.get(self.name)):
            if isinstance(twin, Teacher) and twin._nets and twin.spec.teacher_param == param:
                return twin._nets
        return (None,) * len(param.weights)


def _mean(t: Trace, blobs: tuple[Tensor, ...]) -> Tensor:
    if len(blobs) == 1:
        return blobs[0]
    return t.scale(reduce(t.add, (t.cast(blob, t.real) for blob in blobs)), 1 / len(blobs))
