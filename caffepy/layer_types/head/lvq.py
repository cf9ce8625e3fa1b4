"""Learning vector quantisation: a triplet loss whose positive and negative are learned prototypes."""

from math import prod

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.head.columns import Columns, label_columns
from caffepy.layer_types.head.sharding import Sharding
from caffepy.layer_types.head.softmax import MOST_CLASSES
from caffepy.layer_types.head.tiles import Classifier, TiledLogits, learn_by_label
from caffepy.layer_types.head.tops import gradient_of_total, loss_and_accuracy
from caffepy.layer_types.labels import check_labels, ignored_label, require_labels
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import UnitRows, take_rows
from caffepy.program import Shape, Tensor, Trace, dtypes
from caffepy.schema import pb

OWN_FIELDS = ("margin", "weight_filler", "form", "steepness", "normalize")  # which the MPI fork lacks
_FAR = -3e38  # a score that every prototype beats


@register("LvqLoss")
class LvqLoss(Layer):
    """Draws a feature to its class's prototype and from the nearest other. A second top is the accuracy."""

    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    is_loss = True
    moves_prototypes = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param = self.spec.lvq_loss_param
        if not any(map(param.HasField, OWN_FIELDS)):
            self.inform(
                "this LvqLoss learns prototypes of unit length; for the MPI face fork's, whose centres are "
                "fixed, add center_source or alpha to lvq_loss_param"
            )
        self.require(bottoms[0], "the features need a row for each sample")
        self.on_sphere = param.normalize
        filler = param.weight_filler if param.HasField("weight_filler") else pb.FillerParameter(type="xavier")
        return self.setup_prototypes(bottoms, 1, filler)

    def setup_prototypes(self, bottoms: list[Shape], axis: int, filler: pb.FillerParameter) -> list[Shape]:
        param, shape = self.spec.lvq_loss_param, bottoms[0]
        self.require(1 < param.num_output <= MOST_CLASSES, f"set num_output, from 2 to {MOST_CLASSES:,}")
        self.require(self.spec.sample_rate == 1, "it visits every prototype; remove sample_rate")
        self.matrix_shape, self.class_count = (prod(shape[:axis]), prod(shape[axis:])), param.num_output
        require_labels(self, self.matrix_shape[0], *bottoms)
        self.prototypes = self.add_parameter(
            (param.num_output, self.matrix_shape[1]), filler, sharded=self.spec.need_model_parallel
        )
        return [()] * max(len(self.spec.top), 1)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        param, sharding, saved = self.spec.lvq_loss_param, Sharding.of(t, self.prototypes), t.saved[self]
        own = check_labels(t, self, bottoms[1], param.num_output, ignored_label(self.spec.loss_param))
        saved.labels = labels = sharding.all_samples(t, own.classes)
        x = sharding.all_samples(t, t.reshape(bottoms[0], self.matrix_shape))
        # Each sample's own prototype, and then each sample's rival, as rows of this shard or -1.
        saved.indices = indices = t.empty((2, labels.size), dtypes.INT32)
        columns = t.copy(label_columns(t, sharding, labels), indices.select(0, 0))
        self._find_rivals(t, x, columns, indices.select(0, 1))
        distances = self._distances(t, t.cast(x, t.real), indices)
        losses, hits = t.empty(labels.shape, t.real), t.empty(labels.shape, t.real)
        saved.slopes = t.like(distances)
        distances = t.all_reduce(distances) if sharding.shards > 1 else distances
        results = {"losses": losses, "hits": hits, "slopes": saved.slopes}
        t.kernel("lvq_terms", labels.size, distances=distances, labels=labels, **results, **self.form())
        total = t.sum(sharding.own_samples(t, losses))
        return loss_and_accuracy(t, self, own, total, sharding.own_samples(t, hits))

    def form(self) -> dict[str, float]:
        """The arguments of the kernel lvq_terms that choose the loss."""
        param = self.spec.lvq_loss_param
        return {"is_ratio": param.form == param.GLVQ, "margin": param.margin, "steepness": param.steepness}

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        if not b.gradients[0]:
            return []
        sharding, saved = Sharding.of(t, self.prototypes), t.saved[self]
        weights = sharding.sample_weights(t, saved.labels, gradient_of_total(t, self, b), 2)
        slopes = t.multiply(t.standard(weights.broadcast(saved.slopes.shape, 1)), saved.slopes)
        pulls = t.scale_rows(saved.offsets, slopes.view(-1))
        dx = t.add(*(pulls.narrow(0, start, weights.size) for start in (0, weights.size)))
        if self.moves_prototypes and b.learns(self.prototypes):
            gradients = t.scale(saved.unit_w.backward(t, pulls) if saved.unit_w else pulls, -1)
            learn_by_label(t, b, self.prototypes, saved.tiles, gradients, saved.indices)
        if not b.wanted[0]:
            return []
        dx = saved.unit_x.backward(t, dx) if saved.unit_x else dx
        return [t.reshape(sharding.all_samples_backward(t, dx), b.x.shape)]

    def _find_rivals(self, t: Trace, x: Tensor, columns: Tensor, rivals: Tensor) -> None:
        sharding, on_sphere = Sharding.of(t, self.prototypes), self.on_sphere
        classifier = Classifier(self.prototypes, cosine_scale=float(on_sphere))
        products = TiledLogits(t, classifier, x, Columns(len(sharding.classes)), self.spec.class_tile_param)
        scores, nearest = t.full(columns.shape, _FAR, t.real), t.full(columns.shape, -1, dtypes.INT32)
        t.saved[self].tiles = products.tiles
        for tile in products.tiles:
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

    def _distances(self, t: Trace, x: Tensor, indices: Tensor) -> Tensor:
        w, saved = take_rows(t, self.prototypes.data, indices), t.saved[self]
        saved.unit_x = saved.unit_w = None
        if self.on_sphere:
            saved.unit_x, saved.unit_w = UnitRows.of(t, x), UnitRows.of(t, w)
            x, w = saved.unit_x.values, saved.unit_w.values
        saved.offsets, distances = t.like(w), t.empty(indices.shape, t.real)
        operands = {"x": x, "prototypes": w, "indices": indices, "samples": x.shape[0]}
        t.kernel("prototype_offsets", w.shape, offsets=saved.offsets, distances=distances, **operands)
        return distances
