"""The loss that draws a student's features towards a teacher's."""

from math import prod

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import UnitRows
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


@register("FeatureMimicLoss")
class FeatureMimicLoss(Layer):
    """The mean of half the squared distance, or of 1 - cosine, from a student's features to a teacher's."""

    bottom_count = 2
    is_loss = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, (student, teacher) = self.spec.feature_mimic_param, bottoms
        self.require(
            student and student[:1] == teacher[:1],
            f"both bottoms need a row for each sample, but have shapes {student} and {teacher}",
        )
        self.samples, width, target_width = student[0], prod(student[1:]), prod(teacher[1:])
        projects = param.project if param.HasField("project") else width != target_width
        self.require(
            projects or width == target_width,
            f"the student has {width} features and the teacher {target_width}; remove `project: false`",
        )
        filler = param.weight_filler if param.HasField("weight_filler") else pb.FillerParameter(type="xavier")
        self.projection = self.add_parameter((target_width, width), filler) if projects else None
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.x, target = (t.cast(t.reshape(x, (self.samples, prod(x.shape[1:]))), t.real) for x in bottoms)
        y = t.gemm(self.x, self.projection.data.T) if self.projection else self.x
        self.unit = None
        if self.spec.feature_mimic_param.distance == pb.FeatureMimicParameter.COSINE:
            self.unit = UnitRows.of(t, y)  # Between unit vectors, the two distances are the same.
            y, target = self.unit.values, UnitRows.of(t, target).values
        self.offsets = t.combine(1, y, -1, target)
        return [t.sum(self.offsets, self.offsets, 0.5 / max(self.samples, 1))]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        weight = t.standard(t.scale(b.dy, 1 / max(self.samples, 1)).broadcast(self.offsets.shape))
        dy = t.multiply(weight, self.offsets)
        dy = self.unit.backward(t, dy) if self.unit else dy
        dx = t.gemm(dy, self.projection.data) if self.projection else dy
        if self.projection and b.learns(self.projection):
            b.accumulate(self.projection, t.gemm(dy.T, self.x))
        return [t.reshape(dx, b.x.shape)]
