"""A classifier's logits, and their gradient, a tile of classes at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from caffepy.layer_types.base import Backward
from caffepy.layer_types.head.columns import Columns
from caffepy.layer_types.head.sub_centers import Nearest, SubCenters
from caffepy.layer_types.parameters import Parameter, Rows
from caffepy.layer_types.rows import EPSILON, UnitRows, add_by_label
from caffepy.program import Tensor, Trace
from caffepy.schema import pb

_MOST_TILES = 256  # bounds the length of the program
_TILE_STEP = 64
_MASKED = -1e30  # the logit of an empty column, as in kernels/head_margins.h


@dataclass(frozen=True)
class Tile:
    start: int  # its first column
    size: int
    padded_size: int  # with the empty columns that bring its products to a size that the device likes
    rows: Rows  # its classes among this rank's


def cut_tiles(
    t: Trace, param: pb.ClassTileParameter, columns: Columns, features: Tensor, sub_centers: int
) -> list[Tile]:
    target, (samples, width) = t.job.target, features.shape
    bytes_per_class = max(samples * t.real.itemsize, width * t.storage.itemsize, 1)  # its logits, or weights
    fitting = target.tile_bytes // (bytes_per_class * sub_centers)
    # An odd multiple of the step, as rows a power of two apart would compete for cache lines.
    size = param.classes or (max(fitting, columns.count // _MOST_TILES) // _TILE_STEP | 1) * _TILE_STEP
    size = max(size, columns.count // (4 * _MOST_TILES))
    tiles = []
    for start in range(0, columns.count, size):
        count = min(size, columns.count - start)
        rows = columns.sampled.narrow(0, start, count) if columns.sampled else range(start, start + count)
        tiles.append(Tile(start, count, count + -count % target.product_multiple, rows))
    return tiles


@dataclass(frozen=True)
class Classifier:
    weights: Parameter
    bias: Parameter | None = None
    cosine_scale: float = 0  # if set, a logit is this times the cosine of feature and weights
    sub_centers: int = 1  # neighbouring rows of weights for each class; its logit is the largest of theirs
    by_distance: bool = False  # a logit is minus the squared distance, but for x . x, which all classes share


class TiledLogits:
    """The logits of features `x`, which hold every sample that this shard sees."""

    def __init__(
        self, t: Trace, classifier: Classifier, x: Tensor, columns: Columns, param: pb.ClassTileParameter
    ) -> None:
        self.tiles = cut_tiles(t, param, columns, x, classifier.sub_centers)
        self._classifier = classifier
        self.unit_x = UnitRows.of(t, t.cast(x, t.real)) if classifier.cosine_scale else None
        self._x = t.cast(self.unit_x.values, t.storage) if self.unit_x else x
        self._alpha = 2 if classifier.by_distance else classifier.cosine_scale or 1
        self._sub_centers = SubCenters(classifier.sub_centers)
        self._sampled_rows = columns.sampled and self._sub_centers.rows_of(t, columns.sampled)
        self._kept: dict[Tile, Nearest] = {}
        kept_bytes = param.kept_mb * 2**20 if param.HasField("kept_mb") else t.job.target.kept_tiles_bytes
        bytes_per_logit = t.real.itemsize + (classifier.sub_centers > 1)
        self._kept_columns = kept_bytes / (max(x.shape[0], 1) * bytes_per_logit)

    def forward(self, t: Trace) -> Iterator[tuple[Tile, Tensor]]:
        """Each tile with its logits, which may be kept for `backward`."""
        for tile in self.tiles:
            nearest = self._nearest(t, tile)
            if tile.start + tile.size <= self._kept_columns:
                self._kept[tile] = nearest
            yield tile, nearest.logits

    def logits(self, t: Trace, tile: Tile) -> Tensor:
        """Samples x the tile's padded size, as `real`. An empty column's logits are hugely negative."""
        return self._nearest(t, tile).logits

    def backward(self, t: Trace, b: Backward, gradient_of: Callable[[Tile, Tensor], Tensor]) -> Tensor | None:
        """Passes on `gradient_of(tile, logits)`, which has the storage type, to the parameters a tile at
        a time. Gives this shard's part of the gradient of `x`, if the layer's first bottom needs it."""
        weights, bias = self._classifier.weights, self._classifier.bias
        dx, needs_dx = t.empty(self._x.shape, t.real), b.wanted[0]

        def add_to_dx(tile: Tile, dz: Tensor, w: Tensor) -> None:
            t.gemm(dz, w, alpha=self._alpha, addend=dx if tile.start else None, out=dx)

        # Weights that have to be converted for the products are converted on the way to their update.
        learning_loads = b.learns(weights) and (self._classifier.cosine_scale or t.storage != t.real)
        for classes in self.tiles:
            w, tile, nearest = None, self._in_rows(classes), self._kept.get(classes)
            if nearest is None:
                w = self._load(t, tile)
                nearest = self._sub_centers.nearest(t, self._product(t, tile, w))
            elif needs_dx and not learning_loads:
                w = self._load(t, tile)
            dz = self._sub_centers.backward(t, nearest, gradient_of(classes, nearest.logits))
            if needs_dx and w:  # first, as the weights may be updated the moment their gradient is known
                add_to_dx(tile, dz, w)
            if bias and b.learns(bias):
                b.accumulate_rows(bias, tile.rows, t.sum_columns(dz).narrow(0, 0, tile.size))
            if b.learns(weights) and (loaded := self._learn(t, b, tile, dz, loads=needs_dx and not w)):
                add_to_dx(tile, dz, loaded)
        if not needs_dx:
            return None
        if not self.tiles:
            t.fill(dx)
        return self.unit_x.backward(t, dx) if self.unit_x else dx

    def _nearest(self, t: Trace, classes: Tile) -> Nearest:
        tile = self._in_rows(classes)
        return self._sub_centers.nearest(t, self._product(t, tile, self._load(t, tile)))

    def _in_rows(self, tile: Tile) -> Tile:
        """The tile with a column for each sub-centre, as the methods below take it."""
        if (count := self._sub_centers.count) == 1:
            return tile
        start, size, sampled = tile.start * count, tile.size * count, self._sampled_rows
        rows = sampled.narrow(0, start, size) if sampled else range(start, start + size)
        return Tile(start, size, tile.padded_size * count, rows)

    def _learn(self, t: Trace, b: Backward, tile: Tile, dz: Tensor, *, loads: bool) -> Tensor | None:
        """Hands on the gradient of the tile's weights. With `loads`, gives what `_load` would have."""
        dy = t.gemm(dz.T, self._x, alpha=self._alpha)
        loaded = t.like(dy, reuse=True) if loads else None
        if self._classifier.cosine_scale or loads:
            in_place = dy.dtype == t.real and not loads
            gradient = t.like(dy, reuse=True) if in_place else t.empty(dy.shape, t.real)
            operands = {"dy": dy, "loaded": loaded, "gradient": gradient}
            t.kernel("load_classes_backward", dy.shape, **operands, **self._classes(tile))
        else:
            gradient = t.cast(dy, t.real)
        gradient = gradient.narrow(0, 0, tile.size)
        if self._classifier.by_distance:
            gradient = with_length_gradient(t, gradient, self._classes(tile)["w"], dz)
        b.accumulate_rows(self._classifier.weights, tile.rows, gradient)
        return loaded

    def _load(self, t: Trace, tile: Tile) -> Tensor:
        """The tile's weights as the products take them. They are copied only if they must be."""
        classes = self._classes(tile)
        stored: Tensor = classes["w"]
        is_plain_range = isinstance(tile.rows, range) and tile.size == tile.padded_size
        if is_plain_range and stored.dtype == t.storage and not classes["to_unit"]:
            return stored
        w = t.empty((tile.padded_size, stored.shape[1]))
        t.kernel("load_classes", w.shape, y=w, **classes)
        return w

    def _classes(self, tile: Tile) -> dict[str, Any]:
        """The arguments that the kernels of classifier.h have in common."""
        w, indices = _stored_rows(self._classifier.weights, tile)
        to_unit = bool(self._classifier.cosine_scale)
        return {"w": w, "indices": indices, "size": tile.size, "to_unit": to_unit, "eps": EPSILON}

    def _product(self, t: Trace, tile: Tile, w: Tensor) -> Tensor:
        padding = tile.padded_size - tile.size
        bias = _stored_rows(self._classifier.bias, tile)[0] if self._classifier.bias else None
        bias = t.sum_rows(w, w, -1) if self._classifier.by_distance else bias
        indices = tile.rows if isinstance(tile.rows, Tensor) else None
        if indices or (bias and padding):
            stored, bias = bias, t.empty((tile.padded_size,), t.real)
            t.kernel("mask_absent", bias.size, indices=indices, size=tile.size, bias=stored, y=bias)
        logits = t.gemm(self._x, w.T, alpha=self._alpha, bias=bias, dtype=t.real)
        if padding and not bias:  # cheaper than a bias, which takes a pass over all the logits
            t.fill(logits.narrow(1, tile.size, padding), _MASKED)
        return logits


def with_length_gradient(t: Trace, gradient: Tensor, centres: Tensor, dz: Tensor) -> Tensor:
    """Adds to the centres' gradient what comes through the term -c . c of logits that are distances."""
    return t.scale_rows(
        centres, t.sum_columns(dz, scale=-2), addend=gradient, out=t.like(gradient, reuse=True)
    )


def learn_by_label(
    t: Trace, b: Backward, weights: Parameter, tiles: list[Tile], gradients: Tensor, indices: Tensor
) -> None:
    """Gives each row of `gradients` to the local row of the weights that `indices` names, unless that is -1.

    It hands on a tile at a time, so that the whole gradient need not exist."""
    for tile in tiles:
        rows, stop = t.like(indices), tile.start + tile.size
        t.kernel("local_columns", rows.size, labels=indices, columns=rows, low=tile.start, high=stop)
        zeros = t.full((tile.size, gradients.shape[1]), 0, t.real)
        b.accumulate_rows(weights, tile.rows, add_by_label(t, zeros, gradients, rows))


def _stored_rows(parameter: Parameter, tile: Tile) -> tuple[Tensor, Tensor | None]:
    """The tile's range of a parameter; or, if the tile is sampled, all of it and the indices."""
    if isinstance(tile.rows, Tensor):
        return parameter.data, tile.rows
    return parameter.data.narrow(0, tile.start, tile.size), None
