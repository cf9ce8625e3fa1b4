"""The loss that draws each feature to its class's centre."""

from math import prod

from caffepy.layer_types.base import Layer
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
        if self.training and self.centres.lr_mult:
            self.inform(
                "its centres learn; to keep them fixed, as the MPI face fork does, set param { lr_mult: 0 }"
            )
        return [()]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        centres, labels = self.centres.data, check_labels(t, self, bottoms[1], self.centres.shape[0]).classes
        x = t.cast(t.reshape(bottoms[0], self.matrix_shape), t.real)
        offsets = t.combine(-1, take_rows(t, centres, labels), 1, x)

        def centres_diff(_: Tensor) -> Tensor:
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
            return add_by_label(t, t.fill(t.like(centres)), pulls, labels)

        def gradient(dloss: Tensor) -> Tensor:
            return t.multiply(offsets, t.scale(dloss, per_sample).broadcast(offsets.shape))

        per_sample = 1 / max(x.shape[0], 1)
        return [t.derive(t.sum(offsets, offsets, per_sample / 2), (centres, centres_diff), (x, gradient))]
