"""The MPI face fork's OnlineTripletLoss, for batches that start with groups of one identity each."""

import numpy as np

from caffepy.layer_types.face.triplet import OWN_FIELDS, BatchDistances, OnlineTripletLoss
from caffepy.layer_types.forks.namesakes import given, refuse_a_mixture
from caffepy.layer_types.labels import loss_share
from caffepy.layer_types.registry import register_namesake
from caffepy.program import Role, Shape, Tensor, Trace
from caffepy.runtime import Runtime
from caffepy.schema import pb

_IDLE_FIELDS = ("lamba", "num_negative", "hard_negative_top")
_FORK_FIELDS = (
    "anchors_per_batch",
    "images_per_anchor",
    "num_gpus",
    "loss_type",
    "coefficient",
    *_IDLE_FIELDS,
)


@register_namesake(OnlineTripletLoss, lambda spec: bool(given(spec.online_triplet_loss_param, _FORK_FIELDS)))
class GroupedTripletLoss(OnlineTripletLoss):
    """With the MPI face fork's fields: the share of semi-hard triplets within the margin.

    The gradient is a weighted mean over those."""

    _group_labels: Tensor | None = None  # of the latest training pass, a row for each group
    _has_checked_labels = False

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.online_triplet_loss_param
        refuse_a_mixture(self, param, OWN_FIELDS, _FORK_FIELDS)
        self.require(
            param.loss_type != 3,
            "in the MPI face fork loss_type 3 divides a distance by itself, and so teaches next to nothing; "
            "use 1, 2, or 0 for equal weights",
        )
        self.require(
            param.anchors_per_batch and param.num_gpus and param.images_per_anchor > 1,
            "anchors_per_batch and num_gpus must be at least 1, and images_per_anchor at least 2",
        )
        return self.setup_features(bottoms)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, count = self.spec.online_triplet_loss_param, self.matrix_shape[0]
        groups, size = self._count_groups(count * t.replicas), param.images_per_anchor
        x = t.cast(t.reshape(bottoms[0], self.matrix_shape), t.real)
        distances, active = BatchDistances(t, x, t.reshape(bottoms[1], (count,))), t.empty((count,), t.real)
        distances.mine(
            "mine_grouped_triplets",
            active=active,
            groups=groups,
            group_rows=size,
            loss_type=param.loss_type,
            coefficient=param.coefficient,
            margin=param.margin if param.HasField("margin") else 1,
        )
        if self.training:
            self._keep_labels(t, distances.labels.narrow(0, 0, groups * size).view(groups, size))
        per_active = loss_share(t, pb.LossParameter.VALID, count, count, active)
        share = t.sum(active, scale=t.replicas / (groups * size * (size - 1)))
        return [t.derive(share, (x, lambda dy: distances.gradient(t.multiply(dy, per_active))))]

    def after_step(self, runtime: Runtime, iteration: int) -> None:
        if self._has_checked_labels or not self._group_labels:
            return
        self._has_checked_labels, labels = True, runtime.memory.read(self._group_labels)
        if (mixed := np.flatnonzero(np.ptp(labels, axis=1))).size:
            self.warn(
                f"group {mixed[0]} of the batch holds several labels, which it draws together; make "
                "anchors_per_batch, num_gpus and images_per_anchor agree with the data layer"
            )

    def _keep_labels(self, t: Trace, labels: Tensor) -> None:
        if not self._group_labels or self._group_labels.shape != labels.shape:
            self._group_labels = Tensor.allocate(self.name, labels.shape, labels.dtype, Role.ACTIVATION)
        t.copy(labels, self._group_labels)

    def _count_groups(self, rows: int) -> int:
        """As the fields say, unless the file was written for more GPUs than share this batch."""
        param, ranks = self.spec.online_triplet_loss_param, self.context.replicas
        per_gpu, stated = param.anchors_per_batch, param.num_gpus
        room = rows // (per_gpu * param.images_per_anchor)  # for the groups of so many GPUs
        self.require(
            room >= min(stated, ranks),
            f"the whole batch has {rows} rows, but anchors_per_batch x num_gpus x images_per_anchor is "
            f"{per_gpu * stated * param.images_per_anchor}; make them agree",
        )
        gpus = stated if stated <= room else ranks
        if self.training and stated != ranks and (stated > room or stated < ranks <= room):
            self.warn(
                f"num_gpus is {stated} and the job has {ranks} rank(s), so it takes {per_gpu * gpus} groups "
                f"from the start of the whole batch; if each rank brings {per_gpu}, set num_gpus: {ranks}"
            )
        return per_gpu * gpus
