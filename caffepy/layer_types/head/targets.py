"""What the fused classifier learns from: labels, and soft targets that come a tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

from caffepy.errors import suggest
from caffepy.layer_types.base import Layer
from caffepy.layer_types.distillation.sparse import check_listing, is_sparse, spread
from caffepy.layer_types.distillation.stored import check_origin
from caffepy.layer_types.frozen import load_frozen
from caffepy.layer_types.head.columns import Columns
from caffepy.layer_types.head.margins import without_running_values
from caffepy.layer_types.head.tiles import Classifier, Tile, TiledLogits
from caffepy.layer_types.parameters import ParameterTable
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb
from caffepy.weights import StoredBlob

TileSource = Callable[[Tile], Tensor]  # samples x the tile's classes, as `real`


@dataclass(frozen=True)
class Target:
    bottom: int
    weight: float
    temperature: float


def read_targets(layer: Layer, bottoms: list[Shape], samples: int) -> tuple[Target | None, Target | None]:
    """The hard target and the soft one."""
    param, count = layer.spec.hard_soft_softmax_param, len(bottoms) - 1
    layer.require(
        len(param.loss_weight) in (0, count) and len(param.temprature) in (0, count),
        f"hard_soft_softmax_param takes {count} of loss_weight and of temprature: one for each target",
    )
    weights = list(param.loss_weight) or [1] * count
    temperatures = list(param.temprature) or [layer.spec.softmax_param.temprature] * count
    layer.require(min(temperatures) > 0, f"temprature must be positive, not {min(temperatures):g}")
    targets = list(map(Target, range(1, count + 1), weights, temperatures))
    targets.sort(key=lambda target: (prod(bottoms[target.bottom]) != samples, len(bottoms[target.bottom])))
    has_labels = prod(bottoms[targets[0].bottom]) == samples
    layer.require(has_labels or count == 1, f"of two targets, one must be {samples} labels")
    hard = targets.pop(0) if has_labels else None
    layer.require(
        targets or not layer.spec.HasField("teacher_classifier_param"),
        "teacher_classifier_param needs the teacher's features as a further bottom",
    )
    return hard, targets[0] if targets else None


class SoftSource:
    are_logits = False

    def prepare(self, t: Trace, user: Layer) -> None:
        """Records what runs once, however many layers use this source."""

    def open(self, t: Trace, given: Tensor, classes: range, columns: Columns) -> TileSource:
        """`given` is the bottom, for all samples that the shard with these `classes` sees."""
        raise NotImplementedError


def soft_source(
    layer: Layer, target: Target, bottoms: list[Shape], samples: int, lender: SoftSource | None
) -> SoftSource:
    """A `lender` is the source of the layer whose weights this one shares."""
    spec, shape, classes = layer.spec, bottoms[target.bottom], layer.class_count
    if spec.HasField("teacher_classifier_param") and shape[:1] == (samples,):
        wanted = (spec.teacher_classifier_param, prod(shape[1:]), spec.need_model_parallel)
        return (
            lender if isinstance(lender, _Taught) and lender.made_for == wanted else _Taught(layer, *wanted)
        )
    check_origin(layer, target.bottom, classes, target.temperature)
    declared_sparse = spec.hard_soft_softmax_param.sparse_label or spec.softmax_param.sparse_label
    source: SoftSource
    if is_sparse(shape[:3] if declared_sparse else shape, samples):
        check_listing(layer, prod(shape[2:]), classes)
        source = _Sparse(layer, classes)
    else:
        layer.require(
            shape[:1] == (samples,) and prod(shape[1:]) == classes and not declared_sparse,
            f"a bottom of shape {bottoms[0]} needs {samples} labels, or soft targets of shape "
            f"{f'({samples}, {classes}) or ' * (not declared_sparse)}({samples}, 2, k), "
            f"but '{spec.bottom[target.bottom]}' has shape {shape}",
        )
        source = _Dense()
    layer.require(
        spec.sample_rate == 1,
        "these soft targets cover all classes; remove sample_rate, or use teacher_classifier_param",
    )
    return source


class _Dense(SoftSource):
    def open(self, t: Trace, given: Tensor, classes: range, columns: Columns) -> TileSource:
        matrix = _as_matrix(t, given)
        return lambda tile: t.standard(matrix.narrow(1, classes.start + tile.start, tile.size), t.real)


@dataclass(frozen=True)
class _Sparse(SoftSource):
    layer: Layer
    total: int

    def open(self, t: Trace, given: Tensor, classes: range, columns: Columns) -> TileSource:
        listed = _as_matrix(t, given).view(given.shape[0], 2, prod(given.shape[2:]))
        return lambda tile: spread(t, self.layer, listed, self.total, classes[tile.start :][: tile.size])


class _Taught(SoftSource):
    """The logits of a teacher's classifier, which is sharded and sampled as the student's is."""

    are_logits = True

    def __init__(self, layer: Layer, param: pb.TeacherClassifierParameter, width: int, sharded: bool) -> None:
        layer.require(param.weights and param.layer, "set weights and layer in teacher_classifier_param")
        layer.require(param.cosine_scale >= 0, "cosine_scale cannot be negative")
        self.made_for = (param, width, sharded)
        self._layer, self._path = layer, param.weights
        job, classes = layer.context.job, layer.class_count
        shapes = [(classes, width), (classes,)][: 1 if param.cosine_scale else 2]
        self._blobs = [] if job.dry else self._stored(param, shapes)
        table = ParameterTable(job, [], {})
        spec = pb.LayerParameter(name=param.layer, use_unify_mem=layer.spec.use_unify_mem)
        weights, *bias = self._parameters = [
            table.declare(spec, index, shape, pb.FillerParameter(), sharded=sharded, statistic=True)
            for index, shape in enumerate(shapes)
        ]
        self._classifier = Classifier(weights, bias[0] if bias else None, param.cosine_scale)

    def prepare(self, t: Trace, user: Layer) -> None:
        for blob, parameter in zip(
            self._blobs if user is self._layer else (), self._parameters, strict=False
        ):
            load_frozen(t, self._layer, self._path, blob, parameter)

    def open(self, t: Trace, given: Tensor, classes: range, columns: Columns) -> TileSource:
        x = t.cast(_as_matrix(t, given), t.storage)
        return partial(
            TiledLogits(t, self._classifier, x, columns, self._layer.spec.class_tile_param).logits, t
        )

    def _stored(self, param: pb.TeacherClassifierParameter, shapes: list[Shape]) -> list[StoredBlob]:
        with self._layer.explaining():
            stored = self._layer.context.files.weights(param.weights)
        if not (blobs := stored.get(param.layer)):
            remedy = suggest(param.layer, stored)
            raise self._layer.error(f"{param.weights} has no weights for a layer '{param.layer}'.{remedy}")
        blobs = without_running_values(blobs) if param.cosine_scale else blobs
        self._layer.require(
            len(blobs) <= len(shapes) and all(map(StoredBlob.fits, blobs, shapes)),
            f"'{param.layer}' in {param.weights} has blobs of shapes {[blob.shape for blob in blobs]}, where "
            f"{shapes[0][0]:,} classes and {shapes[0][1]} features need {shapes}; teacher and student need "
            "the same classes",
        )
        return blobs


def _as_matrix(t: Trace, x: Tensor) -> Tensor:
    return t.reshape(x, (x.shape[0], prod(x.shape[1:])))
