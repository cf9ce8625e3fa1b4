"""The loss that draws a student's features towards a teacher's."""

from math import prod

from caffepy.layer_types.base import Layer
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
        x, target = (t.cast(t.reshape(x, (self.samples, prod(x.shape[1:]))), t.real) for x in bottoms)
        y = t.gemm(x, self.projection.data.T) if self.projection else x
        if self.spec.feature_mimic_param.distance == pb.FeatureMimicParameter.COSINE:
            # Between unit vectors, the two distances are the same.
            y, target = UnitRows.of(t, y).values, UnitRows.of(t, target).values
        offsets = t.combine(1, y, -1, target)
        t.derive(offsets, (y, lambda gradient: gradient))  # The teacher takes no gradient.
        return [t.sum(offsets, offsets, 0.5 / max(self.samples, 1))]
