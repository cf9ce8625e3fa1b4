"""Layers that bring in values without reading a data set."""

from caffepy.layer_types.base import MANY, Layer
from caffepy.layer_types.fillers import check_filler, fill
from caffepy.layer_types.registry import register
from caffepy.program import Role, Shape, Tensor, Trace
from caffepy.schema import pb


class _ShapedByFields(Layer):
    bottom_count = 0
    top_count = range(1, MANY)

    def one_per_top(self, shapes: list[Shape]) -> list[Shape]:
        tops = len(self.spec.top)
        self.require(len(shapes) in (1, tops), f"give one shape, or one for each of the {tops} tops")
        self.require(all(size >= 0 for shape in shapes for size in shape), "a dim cannot be negative")
        if batch := self.context.batch_size:
            shapes = [(batch, *shape[1:]) if shape else shape for shape in shapes]
        return shapes * tops if len(shapes) == 1 else shapes


@register("Input")
class Input(_ShapedByFields):
    """Blobs that the caller writes."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        declared = self.one_per_top([tuple(shape.dim) for shape in self.spec.input_param.shape] or [()])
        real = self.context.job.target.precision.real
        self.tensors = [
            Tensor.allocate(top, self.context.input_shapes.get(top, shape), real, Role.DATA)
            for top, shape in zip(self.spec.top, declared, strict=True)
        ]
        self.given = dict(enumerate(self.tensors))
        return [tensor.shape for tensor in self.tensors]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return self.tensors


@register("DummyData")
class DummyData(_ShapedByFields):
    """Blobs drawn from fillers on each pass. Constants are filled once, so Python can write to them."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, tops = self.spec.dummy_data_param, len(self.spec.top)
        legacy = (param.num, param.channels, param.height, param.width)
        if any(legacy):
            self.require(not param.shape, "give `shape`, or num, channels, height and width, but not both")
            complete = all(len(sizes) in (1, tops) for sizes in legacy)
            self.require(complete, "give num, channels, height and width once, or once for each top")
            shapes = [tuple(sizes[top % len(sizes)] for sizes in legacy) for top in range(tops)]
        else:
            shapes = [tuple(shape.dim) for shape in param.shape]
        self.shapes = self.one_per_top(shapes)
        fillers = list(param.data_filler) or [pb.FillerParameter()]
        self.require(len(fillers) in (1, tops), f"give one data_filler, or one for each of the {tops} tops")
        self.fillers = fillers * tops if len(fillers) == 1 else fillers
        with self.explaining():
            for filler, shape in zip(self.fillers, self.shapes, strict=True):
                check_filler(filler, shape)
        real = self.context.job.target.precision.real
        for index, filler in enumerate(self.fillers):
            if filler.type == "constant":
                self.given[index] = Tensor.allocate(self.spec.top[index], self.shapes[index], real, Role.DATA)
        return self.shapes

    def prepare(self, t: Trace) -> None:
        for index, top in self.given.items():
            t.fill(top, self.fillers[index].value)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [self.given.get(index) or self._draw(t, index) for index in range(len(self.shapes))]

    def _draw(self, t: Trace, index: int) -> Tensor:
        shape, name = self.shapes[index], self.spec.top[index]
        whole = (shape[0] * t.replicas, *shape[1:]) if shape else shape
        first_row = t.first_index(shape[0]) if shape else 0
        return fill(t, self.fillers[index], t.empty(shape, t.real), whole, first_row, name, every_pass=True)


@register("Parameter")
class LearnedBlob(Layer):
    """A learned blob as a top. It starts as zeros."""

    bottom_count = 0

    @classmethod
    def is_source(cls, spec: pb.LayerParameter) -> bool:
        return False

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = tuple(self.spec.parameter_param.shape.dim)
        self.require(all(size >= 0 for size in shape), "a dim cannot be negative")
        self.blob = self.add_parameter(shape)
        return [shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [t.copy(self.blob.data, t.empty(self.blob.shape, t.real))]
