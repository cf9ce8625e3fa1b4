"""The MPI face fork's softmax losses, whose logits are minus the squared distances to learned centres."""

from functools import partial
from math import inf, prod

import numpy as np

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.head.columns import Columns, label_columns
from caffepy.layer_types.head.entropy import HardEntropy
from caffepy.layer_types.head.margins import MarginArguments
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.softmax import MOST_CLASSES
from caffepy.layer_types.head.targets import Target
from caffepy.layer_types.head.tiles import (
    Classifier,
    Tile,
    TiledLogits,
    cut_tiles,
    learn_by_label,
    with_length_gradient,
)
from caffepy.layer_types.head.tops import gradient_of_total, loss_and_accuracy
from caffepy.layer_types.labels import Labels, check_labels, ignored_label, require_labels
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import take_rows
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


class _Entropy(HardEntropy):
    largest_loss = inf  # Squared distances easily pass SoftmaxWithLoss's cap.

    def __init__(self, t: Trace, sharding: Sharding, labels: Tensor, columns: Tensor) -> None:
        super().__init__(t, sharding, labels, Target(1, weight=1, temperature=1), columns, MarginArguments())


class _DistanceSoftmax(Layer):
    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    is_loss = True

    def setup_centres(
        self, bottoms: list[Shape], param: pb.SnpcLossParameter | pb.DistanceLossParameter
    ) -> list[Shape]:
        shape, axis = bottoms[0], self.axis(param.axis, bottoms[0])
        self.require(0 < param.num_output <= MOST_CLASSES, f"set num_output, from 1 to {MOST_CLASSES:,}")
        self.matrix_shape, self.class_count = (prod(shape[:axis]), prod(shape[axis:])), param.num_output
        require_labels(self, self.matrix_shape[0], *bottoms)
        self.centres = self.add_parameter(
            (param.num_output, self.matrix_shape[1]),
            param.center_filler,
            sharded=self.spec.need_model_parallel,
        )
        return [()] * max(len(self.spec.top), 1)


@register("SnpcLoss")
class SnpcLoss(_DistanceSoftmax):
    """A softmax loss on minus the squared distance to each class's centre. A second top is the accuracy."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        return self.setup_centres(bottoms, self.spec.snpc_loss_param)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        sharding, saved = Sharding.of(t, self.centres), t.saved[self]
        own = check_labels(t, self, bottoms[1], self.class_count, ignored_label(self.spec.loss_param))
        labels = sharding.all_samples(t, own.classes)
        x = sharding.all_samples(t, t.reshape(bottoms[0], self.matrix_shape))
        classifier, columns = Classifier(self.centres, by_distance=True), Columns(len(sharding.classes))
        saved.logits = TiledLogits(t, classifier, x, columns, self.spec.class_tile_param)
        saved.entropy = entropy = _Entropy(t, sharding, labels, label_columns(t, sharding, labels))
        for tile, logits in saved.logits.forward(t):
            entropy.fold(t, tile, logits)
        total = entropy.total(t)
        return loss_and_accuracy(t, self, own, total, entropy.hits)

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.gradients[0]:
            return []
        saved = t.saved[self]
        saved.entropy.weigh(t, gradient_of_total(t, self, b))
        dx = saved.logits.backward(t, b, partial(saved.entropy.gradient, t))
        return [dx and t.reshape(Sharding.of(t, self.centres).all_samples_backward(t, dx), b.x.shape)]


@register("DistanceLoss")
class DistanceLoss(_DistanceSoftmax):
    """SnpcLoss over only the centres of the batch's groups of rows. A row's target is its own group."""

    compares_samples = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.distance_loss_param
        self.require(
            param.num_class_per_batch and param.num_img_per_class,
            "set num_class_per_batch and num_img_per_class in distance_loss_param to 1 or more",
        )
        return self.setup_centres(bottoms, param)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        sharding, saved = Sharding.of(t, self.centres), t.saved[self]
        classes, targets = self._groups(t, check_labels(t, self, bottoms[1], self.class_count).classes)
        # In a test net each rank has classes of its own, so each shard answers for those of every rank.
        saved.indices = label_columns(t, sharding, sharding.from_all_shards(t, classes))
        held = take_rows(t, self.centres.data, saved.indices)
        saved.centres = centres = t.reduce_scatter(held) if sharding.shards > 1 else held
        saved.x = t.cast(t.reshape(bottoms[0], self.matrix_shape), t.real)
        saved.logits = t.gemm(saved.x, centres.T, alpha=2, bias=t.sum_rows(centres, centres, -1))
        groups = range(classes.size)
        saved.tile = Tile(0, len(groups), len(groups), groups)
        saved.entropy = entropy = _Entropy(t, Sharding(groups, 1, t.gathered), targets, targets)
        entropy.fold(t, saved.tile, saved.logits)
        total = entropy.total(t)
        return loss_and_accuracy(t, self, Labels(targets, None), total, entropy.hits)

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.gradients[0]:
            return []
        sharding, saved = Sharding.of(t, self.centres), t.saved[self]
        saved.entropy.weigh(t, gradient_of_total(t, self, b))
        with t.storing(t.real):
            dz = saved.entropy.gradient(t, saved.tile, saved.logits)
        if b.learns(self.centres):
            gradients = with_length_gradient(t, t.gemm(dz.T, saved.x, alpha=2), saved.centres, dz)
            tiles = cut_tiles(t, self.spec.class_tile_param, Columns(len(sharding.classes)), saved.x, 1)
            learn_by_label(t, b, self.centres, tiles, sharding.from_all_shards(t, gradients), saved.indices)
        return [t.reshape(t.gemm(dz, saved.centres, alpha=2), b.x.shape)] if b.wanted[0] else []

    def _groups(self, t: Trace, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The class of each group of the whole batch, and the group of each of this rank's rows."""
        param, rows = self.spec.distance_loss_param, labels.size * t.replicas
        size, per_gpu = param.num_img_per_class, param.num_class_per_batch
        # A file that was written for other GPUs than this job's still says what each rank brings.
        self.require(
            rows in (per_gpu * size * param.num_gpu, per_gpu * size * self.context.replicas),
            f"the whole batch has {rows} rows, but num_class_per_batch x num_gpu x num_img_per_class is "
            f"{per_gpu * param.num_gpu * size}; make them agree",
        )
        targets = (t.first_index(labels.size) + np.arange(labels.size, dtype=np.int32)) // size
        whole = t.all_gather(labels) if t.replicas > 1 else labels
        return t.standard(whole.view(-1, size).select(1, 0)), t.constant(targets)
