"""The loss that draws each feature to its class's centre."""

from math import prod

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.labels import check_labels, require_labels
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import add_by_label, take_rows
from caffepy.program import Shape, Tensor, Trace


@register("CenterLoss")
class CenterLoss(Layer):
    """Half the mean squared distance from each feature to its class's learned centre.

    A centre's diff is the sum of (centre - x) over its n samples on all ranks, divided by 1 + n."""

    bottom_count = 2
    label_bottoms = (1,)
    is_loss = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.center_loss_param, bottoms[0]
        self.require(param.num_output, "set num_output in center_loss_param")
        axis = self.axis(param.axis, shape)
        self.matrix_shape = (prod(shape[:axis]), prod(shape[axis:]))
        require_labels(self, self.matrix_shape[0], *bottoms)
        self.centres = self.add_parameter((param.num_output, self.matrix_shape[1]), param.center_filler)
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.labels = check_labels(t, self, bottoms[1], self.centres.shape[0]).classes
        x = t.cast(t.reshape(bottoms[0], self.matrix_shape), t.real)
        self.offsets = t.combine(-1, take_rows(t, self.centres.data, self.labels), 1, x)
        return [t.sum(self.offsets, self.offsets, 0.5 / max(x.shape[0], 1))]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        offsets, labels = self.offsets, self.labels
        if b.learns(self.centres):
            all_labels, pulls = t.all_gather(labels) if t.replicas > 1 else labels, t.like(offsets)
            t.kernel(
                "share_within_class",
                offsets.shape,
                x=offsets,
                labels=labels,
                all_labels=all_labels,
                samples=all_labels.size,
                y=pulls,
                factor=-t.replicas,  # the solver takes the ranks' mean, where their sum is wanted
            )
            b.accumulate(self.centres, add_by_label(t, t.fill(t.like(self.centres.data)), pulls, labels))
        weight = t.standard(t.scale(b.dy, 1 / max(labels.size, 1)).broadcast(offsets.shape))
        return [t.reshape(t.multiply(weight, offsets), b.x.shape)]
