"""Learning vector quantisation: a triplet loss whose positive and negative are learned prototypes."""

from math import prod

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.head.columns import Columns, label_columns
from caffepy.layer_types.head.cross_entropy import sample_weights
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.softmax import MOST_CLASSES
from caffepy.layer_types.head.tiles import Classifier, TiledLogits
from caffepy.layer_types.labels import check_labels, ignored_label, loss_share, normalization, require_labels
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import UnitRows, add_by_label, take_rows
from caffepy.program import Shape, Tensor, Trace, dtypes
from caffepy.schema import pb

_FAR = -3e38  # a score that every prototype beats


@register("LvqLoss")
class LvqLoss(Layer):
    """Draws a feature to its class's prototype and from the nearest other. A second top is the accuracy."""

    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    is_loss = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.lvq_loss_param, bottoms[0]
        self.require(1 < param.num_output <= MOST_CLASSES, f"set num_output, from 2 to {MOST_CLASSES:,}")
        self.require(self.spec.sample_rate == 1, "it visits every prototype; remove sample_rate")
        self.require(shape, "the features need a row for each sample")
        require_labels(self, shape[0], *bottoms)
        self.matrix_shape = (shape[0], prod(shape[1:]))
        filler = param.weight_filler if param.HasField("weight_filler") else pb.FillerParameter(type="xavier")
        self.prototypes = self.add_parameter(
            (param.num_output, self.matrix_shape[1]), filler, sharded=self.spec.need_model_parallel
        )
        return [()] * max(len(self.spec.top), 1)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        spec, param = self.spec, self.spec.lvq_loss_param
        self.sharding = sharding = Sharding.of(t, self.prototypes)
        own = check_labels(t, self, bottoms[1], param.num_output, ignored_label(spec.loss_param))
        self.labels = labels = sharding.all_samples(t, own.classes)
        x = sharding.all_samples(t, t.reshape(bottoms[0], self.matrix_shape))
        # Each sample's own prototype, and then each sample's rival, as rows of this shard or -1.
        self.indices = t.empty((2, labels.size), dtypes.INT32)
        columns = t.copy(label_columns(t, sharding, labels), self.indices.select(0, 0))
        self._find_rivals(t, x, columns, self.indices.select(0, 1))
        distances = self._distances(t, t.cast(x, t.real))
        losses, hits, self.slopes = (
            t.empty(labels.shape, t.real),
            t.empty(labels.shape, t.real),
            t.like(distances),
        )
        t.kernel(
            "lvq_terms",
            labels.size,
            distances=t.all_reduce(distances) if sharding.shards > 1 else distances,
            labels=labels,
            losses=losses,
            hits=hits,
            slopes=self.slopes,
            is_ratio=param.form == pb.LvqLossParameter.GLVQ,
            margin=param.margin,
            steepness=param.steepness,
        )
        count = own.classes.size
        self.share = loss_share(t, normalization(spec.loss_param), count, count, own.counted)
        tops = [t.multiply(t.sum(sharding.own_samples(t, losses)), self.share)]
        if len(spec.top) == 2:
            share = loss_share(t, pb.LossParameter.VALID, count, count, own.counted)
            tops.append(t.multiply(t.sum(sharding.own_samples(t, hits)), share))
        return tops

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.gradients[0]:
            return []
        weights = sample_weights(t, self.sharding, self.labels, t.multiply(b.dy, self.share), 2)
        slopes = t.multiply(t.standard(weights.broadcast(self.slopes.shape, 1)), self.slopes)
        pulls = t.scale_rows(self.offsets, slopes.view(-1))
        dx = t.add(*(pulls.narrow(0, start, weights.size) for start in (0, weights.size)))
        if b.learns(self.prototypes):
            self._learn(t, b, t.scale(self.unit_w.backward(t, pulls) if self.unit_w else pulls, -1))
        if not b.wanted[0]:
            return []
        dx = self.unit_x.backward(t, dx) if self.unit_x else dx
        return [t.reshape(self.sharding.all_samples_backward(t, dx), b.x.shape)]

    def _find_rivals(self, t: Trace, x: Tensor, columns: Tensor, rivals: Tensor) -> None:
        sharding, on_sphere = self.sharding, self.spec.lvq_loss_param.normalize
        classifier = Classifier(self.prototypes, cosine_scale=float(on_sphere))
        products = TiledLogits(t, classifier, x, Columns(len(sharding.classes)), self.spec.class_tile_param)
        scores, nearest = t.full(columns.shape, _FAR, t.real), t.full(columns.shape, -1, dtypes.INT32)
        self.tiles = products.tiles
        for tile in self.tiles:
            w = self.prototypes.data.narrow(0, tile.start, tile.size)
            t.kernel(
                "fold_rivals",
                (columns.size, tile.size),
                products=products.logits(t, tile),
                half_lengths=None if on_sphere else t.sum_rows(w, w, 0.5),
                columns=columns,
                scores=scores,
                rivals=nearest,
                start=tile.start,
                stride=tile.padded_size,
            )
        t.kernel(
            "keep_nearest_rivals",
            columns.size,
            scores=sharding.from_all_shards(t, scores),
            rivals=nearest,
            kept=rivals,
            shard=t.job.rank if sharding.shards > 1 else 0,
            shards=sharding.shards,
        )

    def _distances(self, t: Trace, x: Tensor) -> Tensor:
        w = take_rows(t, self.prototypes.data, self.indices)
        self.unit_x = self.unit_w = None
        if self.spec.lvq_loss_param.normalize:
            self.unit_x, self.unit_w = UnitRows.of(t, x), UnitRows.of(t, w)
            x, w = self.unit_x.values, self.unit_w.values
        self.offsets, distances = t.like(w), t.empty(self.indices.shape, t.real)
        results = {"offsets": self.offsets, "distances": distances}
        t.kernel(
            "prototype_offsets",
            w.shape,
            x=x,
            prototypes=w,
            indices=self.indices,
            samples=x.shape[0],
            **results,
        )
        return distances

    def _learn(self, t: Trace, b: Backward, gradients: Tensor) -> None:
        """Hands on a tile at a time, so that the whole gradient need not exist."""
        for tile in self.tiles:
            rows, stop = t.like(self.indices), tile.start + tile.size
            t.kernel("local_columns", rows.size, labels=self.indices, columns=rows, low=tile.start, high=stop)
            zeros = t.full((tile.size, gradients.shape[1]), 0, t.real)
            b.accumulate_rows(self.prototypes, tile.rows, add_by_label(t, zeros, gradients, rows))
