"""The fused classifier and softmax loss."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from math import log, pi, prod

import numpy as np

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.head.columns import Columns, block_length, label_columns, sample_columns
from caffepy.layer_types.head.entropy import Entropy, HardEntropy, SoftEntropy
from caffepy.layer_types.head.margins import KINDS, Batch, Margin, MarginArguments
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.sub_centers import MOST_SUB_CENTERS
from caffepy.layer_types.head.targets import SoftSource, read_targets, soft_source
from caffepy.layer_types.head.tiles import Classifier, Tile, TiledLogits
from caffepy.layer_types.head.tops import gradient_of_total, loss_and_accuracy
from caffepy.layer_types.labels import Labels, check_labels, ignored_label
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import rescale_stored_rows
from caffepy.program import Shape, Tensor, Trace, dtypes
from caffepy.weights import StoredBlob

MOST_CLASSES = 2**31 - 1  # labels are int32


@register("InnerProductSoftmaxWithLoss")
class InnerProductSoftmaxWithLoss(Layer):
    """InnerProduct and SoftmaxWithLoss in one, without a blob of logits. A second top is the accuracy.

    It learns from labels, from soft targets, or from both."""

    bottom_count = range(2, 4)
    top_count = range(1, 3)
    is_loss = True
    own_fields = ("margin_param", "sample_rate", "hard_soft_softmax_param", "teacher_classifier_param")
    source: SoftSource | None = None
    margin: Margin | None = None

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        spec, param = self.spec, self.spec.inner_product_param
        self.require(0 < param.num_output <= MOST_CLASSES, f"set num_output, from 1 to {MOST_CLASSES:,}")
        self.require(
            not param.transpose, "the fused classifier keeps a row for each class; remove `transpose`"
        )
        self.require(
            0 < spec.sample_rate <= 1, f"sample_rate is above 0 and at most 1, not {spec.sample_rate:g}"
        )
        sub_centers = spec.margin_param.sub_centers
        most = min(MOST_SUB_CENTERS, MOST_CLASSES // param.num_output)
        self.require(0 < sub_centers <= most, f"sub_centers must be from 1 to {most}, not {sub_centers}")
        width = prod(bottoms[0][self.axis(param.axis, bottoms[0]) :])
        add = partial(self.add_parameter, sharded=spec.need_model_parallel)
        rows = add((param.num_output * sub_centers, width), param.weight_filler, row_group=sub_centers).rows
        self.require(
            not rows or rows.start % sub_centers == rows.stop % sub_centers == 0,
            "it shares sharded weights with a layer that has other sub_centers; make them agree",
        )
        if spec.HasField("margin_param"):
            self.require(
                not param.bias_term,
                "margin_param compares angles, which a bias would shift; set bias_term: false",
            )
            self.margin = KINDS[spec.margin_param.kind](self)
        elif param.bias_term:
            add((param.num_output,), param.bias_filler)
        return self.setup_loss(bottoms)

    def setup_loss(self, bottoms: list[Shape]) -> list[Shape]:
        """The rest of `setup`, once the parameters exist."""
        spec, (weights, *others) = self.spec, self.parameters
        features = bottoms[0]
        self.matrix_shape = (
            prod(features[: self.axis(spec.inner_product_param.axis, features)]),
            weights.shape[1],
        )
        self.class_count = spec.inner_product_param.num_output
        self._setup_targets(bottoms)
        if self.margin:
            self.classifier = Classifier(
                weights, None, spec.margin_param.scale, spec.margin_param.sub_centers
            )
        else:
            self.classifier = Classifier(weights, others[0] if others else None)
        if self.training and spec.sample_rate < 1:
            for parameter in filter(None, (weights, self.classifier.bias)):
                parameter.update_touched_rows_only()
        return [()] * max(len(spec.top), 1)

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        param = self.spec.margin_param
        if self.margin and param.scale < log(max(self.class_count - 1, 1)):
            problem = f"at a scale of {param.scale:g} none of {self.class_count:,} classes can become likely"
            yield f"{problem}, so the loss stays high; 30 to 64 is usual"
        if self.margin and param.m2 > pi / 2:
            yield f"m2 is in radians, so {param.m2:g} is more than a right angle; 0.5 is usual"
        if self.margin and min(param.m2, param.m3) < 0:
            yield "a negative m2 or m3 favours the true class; write a margin without its minus sign"

    def bottom_type(self, index: int, t: Trace) -> np.dtype | None:
        if self.hard and index == self.hard.bottom:
            return dtypes.INT32
        return t.real if index else t.storage

    def adapt_blobs(self, blobs: Sequence[StoredBlob], path: str) -> Sequence[StoredBlob]:
        return self.margin.adapt_blobs(blobs) if self.margin else blobs

    def prepare(self, t: Trace) -> None:
        if self.source:
            self.source.prepare(t, self)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        spec, weights, saved = self.spec, self.classifier.weights, t.saved[self]
        if spec.inner_product_param.normalize:
            rescale_stored_rows(t, weights.data)
        sharding = self._sharding(t)
        if self.hard:
            ignored = ignored_label(spec.loss_param)
            own = check_labels(t, self, bottoms[self.hard.bottom], self.class_count, ignored)
        else:
            own = Labels(t.full(self.matrix_shape[:1], 0, dtypes.INT32), None)
        labels = sharding.all_samples(t, own.classes)
        columns, true_columns = self._columns(t, sharding, labels)
        x = sharding.all_samples(t, t.reshape(bottoms[0], self.matrix_shape))
        saved.logits = TiledLogits(t, self.classifier, x, columns, spec.class_tile_param)
        saved.entropies = entropies = list[Entropy]()
        if self.hard:
            margin = MarginArguments()
            if self.margin:
                margin = self.margin.arguments(t, Batch(saved.logits.unit_x, labels, sharding))
            entropies.append(HardEntropy(t, sharding, labels, self.hard, true_columns, margin))
        if self.soft and self.source:
            given = sharding.all_samples(t, bottoms[self.soft.bottom])
            tiles = self.source.open(t, given, sharding.classes, columns)
            entropies.append(SoftEntropy(t, sharding, labels, self.soft, tiles, self.source.are_logits))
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
        if dx and self.hard and (by_length := saved.entropies[0].length_gradient(t)):
            dx = t.scale_rows(saved.logits.unit_x.values, by_length, addend=dx)
        return [dx and t.reshape(self._sharding(t).all_samples_backward(t, dx), b.x.shape)]

    def _sharding(self, t: Trace) -> Sharding:
        return Sharding.of(t, self.classifier.weights, self.classifier.sub_centers)

    def _columns(self, t: Trace, sharding: Sharding, labels: Tensor) -> tuple[Columns, Tensor]:
        """The classes that a pass visits, and each label's column."""
        rate, classes = self.spec.sample_rate if self.training else 1, self.class_count
        block = block_length(rate, classes, rounded=t.job.rounds_sample_rates)
        if block != block_length(rate, classes):
            self.warn(
                f"sample_rate {rate:g} stays rounded to 1/{block}, as it was when this run began; "
                "for the exact rate, start a new run with --weights"
            )
        if block > 1:
            return sample_columns(t, sharding, labels, classes, block, self.name)
        return Columns(len(sharding.classes)), label_columns(t, sharding, labels)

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
        changes_logits = spec.margin_param.kind or spec.margin_param.interclass_threshold
        self.require(
            self.hard or not changes_logits,
            "margin_param's kind and interclass_threshold need a bottom of labels",
        )
