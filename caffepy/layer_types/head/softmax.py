"""The fused classifier and softmax loss."""

from collections.abc import Iterator
from functools import partial, reduce
from math import prod

import numpy as np

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.head.columns import Columns, label_columns, sample_columns
from caffepy.layer_types.head.entropy import Entropy, HardEntropy, SoftEntropy
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.targets import SoftSource, read_targets, soft_source
from caffepy.layer_types.head.tiles import Classifier, Tile, TiledLogits
from caffepy.layer_types.head.tops import gradient_of_total, loss_and_accuracy
from caffepy.layer_types.labels import Labels, check_labels, ignored_label
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import rescale_stored_rows
from caffepy.program import Shape, Tensor, Trace, dtypes

MOST_CLASSES = 2**31 - 1  # labels are int32
_SHARE_TOLERANCE = 0.05


@register("InnerProductSoftmaxWithLoss")
class InnerProductSoftmaxWithLoss(Layer):
    """InnerProduct and SoftmaxWithLoss in one, without a blob of logits. A second top is the accuracy.

    It learns from labels, from soft targets, or from both."""

    bottom_count = range(2, 4)
    top_count = range(1, 3)
    is_loss = True
    own_fields = ("margin_param", "sample_rate", "hard_soft_softmax_param", "teacher_classifier_param")
    source: SoftSource | None = None

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        spec, param = self.spec, self.spec.inner_product_param
        self.require(0 < param.num_output <= MOST_CLASSES, f"set num_output, from 1 to {MOST_CLASSES:,}")
        self.require(
            not param.transpose, "the fused classifier keeps a row for each class; remove `transpose`"
        )
        self.require(
            0 < spec.sample_rate <= 1, f"sample_rate is above 0 and at most 1, not {spec.sample_rate:g}"
        )
        width = prod(bottoms[0][self.axis(param.axis, bottoms[0]) :])
        add = partial(self.add_parameter, sharded=spec.need_model_parallel)
        add((param.num_output, width), param.weight_filler)
        if param.bias_term:
            add((param.num_output,), param.bias_filler)
        return self.setup_loss(bottoms)

    def setup_loss(self, bottoms: list[Shape]) -> list[Shape]:
        """The rest of `setup`, once the parameters exist."""
        spec, (weights, *bias) = self.spec, self.parameters
        features = bottoms[0]
        self.matrix_shape = (
            prod(features[: self.axis(spec.inner_product_param.axis, features)]),
            weights.shape[1],
        )
        self._setup_targets(bottoms)
        self.class_count = weights.shape[0]
        self.margin = spec.margin_param if spec.HasField("margin_param") else None
        if self.margin:
            self.require(
                not bias, "margin_param compares angles, which a bias would shift; set bias_term: false"
            )
            self.require(
                self.margin.scale > 0 and self.margin.m1 > 0, "margin_param needs scale and m1 above 0"
            )
        self.classifier = Classifier(
            weights, bias[0] if bias else None, self.margin.scale if self.margin else 0
        )
        self.block = min(round(1 / spec.sample_rate), weights.shape[0]) if self.training else 1
        if self.block > 1:
            for parameter in self.parameters:
                parameter.update_touched_rows_only()
        return [()] * max(len(spec.top), 1)

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        asked = self.spec.sample_rate
        if self.training and abs(asked * self.block - 1) > _SHARE_TOLERANCE:
            yield (
                f"it samples one class in every {self.block}, so sample_rate {asked:g} acts as "
                f"{1 / self.block:.3g}; write that, or another rate of the form 1/n"
            )

    def bottom_type(self, index: int, t: Trace) -> np.dtype | None:
        if self.hard and index == self.hard.bottom:
            return dtypes.INT32
        return t.real if index else t.storage

    def prepare(self, t: Trace) -> None:
        if self.source:
            self.source.prepare(t, self)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        spec, weights, saved = self.spec, self.classifier.weights, t.saved[self]
        if spec.inner_product_param.normalize:
            rescale_stored_rows(t, weights.data)
        sharding = Sharding.of(t, weights)
        if self.hard:
            ignored = ignored_label(spec.loss_param)
            own = check_labels(t, self, bottoms[self.hard.bottom], weights.shape[0], ignored)
        else:
            own = Labels(t.full(self.matrix_shape[:1], 0, dtypes.INT32), None)
        labels = sharding.all_samples(t, own.classes)
        if self.block > 1:
            columns, true_columns = sample_columns(
                t, sharding, labels, weights.shape[0], self.block, self.name
            )
        else:
            columns, true_columns = Columns(len(sharding.classes)), label_columns(t, sharding, labels)
        saved.entropies = entropies = list[Entropy]()
        if self.hard:
            entropies.append(HardEntropy(t, sharding, labels, self.hard, true_columns, self.margin))
        if self.soft and self.source:
            given = sharding.all_samples(t, bottoms[self.soft.bottom])
            tiles = self.source.open(t, given, sharding.classes, columns)
            entropies.append(SoftEntropy(t, sharding, labels, self.soft, tiles, self.source.are_logits))
        x = sharding.all_samples(t, t.reshape(bottoms[0], self.matrix_shape))
        saved.logits = TiledLogits(t, self.classifier, x, columns, spec.class_tile_param)
        for tile, logits in saved.logits.forward(t):
            for entropy in entropies:
                entropy.fold(t, tile, logits)
        total = reduce(t.add, [entropy.total(t) for entropy in entropies])
        return loss_and_accuracy(t, self, own, total, entropies[0].hits)

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.gradients[0]:
            return []
        saved, weight = t.saved[self], gradient_of_total(t, self, b)
        for entropy in saved.entropies:
            entropy.weigh(t, weight)

        def gradient_of(tile: Tile, logits: Tensor) -> Tensor:
            dz: Tensor = saved.entropies[0].gradient(t, tile, logits)
            return saved.entropies[1].gradient(t, tile, logits, addend=dz) if self.hard and self.soft else dz

        dx = saved.logits.backward(t, b, gradient_of)
        sharding = Sharding.of(t, self.classifier.weights)
        return [dx and t.reshape(sharding.all_samples_backward(t, dx), b.x.shape)]

    def _setup_targets(self, bottoms: list[Shape]) -> None:
        spec, samples = self.spec, self.matrix_shape[0]
        self.hard, self.soft = read_targets(self, bottoms, samples)
        if self.soft:
            twin = self.context.lenders.get(self.name)
            lender = self.source or (twin.source if isinstance(twin, InnerProductSoftmaxWithLoss) else None)
            self.source = soft_source(self, self.soft, bottoms, samples, lender)
        needs_labels = len(spec.top) == 2 or spec.sample_rate < 1 or spec.loss_param.HasField("ignore_label")
        self.require(
            self.hard or not needs_labels, "accuracy, sample_rate and ignore_label need a bottom of labels"
        )
