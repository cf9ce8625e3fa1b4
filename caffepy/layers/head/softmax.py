"""The fused classifier and softmax loss."""

from functools import partial
from math import prod

from caffepy.layers.base import Backward, Layer
from caffepy.layers.head.columns import Columns, label_columns, sample_columns
from caffepy.layers.head.cross_entropy import CrossEntropy
from caffepy.layers.head.sharding import Sharding
from caffepy.layers.head.tiles import Classifier, TiledLogits
from caffepy.layers.labels import check_labels, ignored_label, loss_share, normalization, require_labels
from caffepy.layers.registry import register
from caffepy.layers.rows import rescale_stored_rows
from caffepy.layers.softmax import sharpness
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

MOST_CLASSES = 2**31 - 1  # labels are int32


@register("InnerProductSoftmaxWithLoss")
class InnerProductSoftmaxWithLoss(Layer):
    """InnerProduct and SoftmaxWithLoss in one, without a blob of logits. A second top is the accuracy."""

    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    is_loss = True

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
        features, labels = bottoms
        self.matrix_shape = (
            prod(features[: self.axis(spec.inner_product_param.axis, features)]),
            weights.shape[1],
        )
        require_labels(self, self.matrix_shape[0], features, labels)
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
        self.sharpness = sharpness(self)
        self.block = min(round(1 / spec.sample_rate), weights.shape[0]) if self.training else 1
        if self.block > 1:
            for parameter in self.parameters:
                parameter.update_touched_rows_only()
        return [(), ()][: max(len(spec.top), 1)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        spec, weights = self.spec, self.classifier.weights
        if spec.inner_product_param.normalize:
            rescale_stored_rows(t, weights.data)
        self.sharding = sharding = Sharding.of(t, weights)
        own = check_labels(t, self, bottoms[1], weights.shape[0], ignored_label(spec.loss_param))
        labels = sharding.all_samples(t, own.classes)
        if self.block > 1:
            columns, targets = sample_columns(t, sharding, labels, weights.shape[0], self.block, self.name)
        else:
            columns, targets = Columns(len(sharding.classes)), label_columns(t, sharding, labels)
        x = sharding.all_samples(t, t.reshape(bottoms[0], self.matrix_shape))
        self.logits = TiledLogits(t, self.classifier, x, columns, spec.class_tile_param)
        self.entropy = CrossEntropy(t, sharding, labels, targets, self.sharpness, self.margin)
        for tile, logits in self.logits.forward(t):
            self.entropy.fold(t, tile, logits)
        losses, hits = self.entropy.finish(t)
        self.share = loss_share(t, normalization(spec.loss_param), losses.size, losses.size, own.counted)
        tops = [t.multiply(t.sum(losses), self.share)]
        if len(spec.top) == 2:
            share = loss_share(t, pb.LossParameter.VALID, hits.size, hits.size, own.counted)
            tops.append(t.multiply(t.sum(hits), share))
        return tops

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.gradients[0]:
            return []
        self.entropy.weigh(t, t.multiply(b.dy, self.share))
        dx = self.logits.backward(t, b, partial(self.entropy.gradient, t))
        return [dx and t.reshape(self.sharding.all_samples_backward(t, dx), b.x.shape)]
