"""A classifier's logits, and their gradient, a tile of classes at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from caffepy.layer_types.base import Backward
from caffepy.layer_types.head.columns import Columns
from caffepy.layer_types.parameters import Parameter, Rows
from caffepy.layer_types.rows import UnitRows, take_rows
from caffepy.program import Tensor, Trace
from caffepy.schema import pb

# A CPU's tile stays in its caches; a GPU's has to fill the device.
_TILE_MB = {"cpu": 2, "cuda": 128}
_KEPT_MB = {"cpu": 64, "cuda": 1024}
_MOST_TILES = 256  # bounds the length of the program
_TILE_STEP = 64


@dataclass(frozen=True)
class Tile:
    start: int  # its first column
    size: int
    rows: Rows  # of the local weights


def cut_tiles(t: Trace, param: pb.ClassTileParameter, columns: Columns, height: int) -> list[Tile]:
    """Tiles for a walk that holds `height` values for each class of a tile."""
    fitting = (_TILE_MB[t.job.target.kind] << 20) // (max(height, 1) * t.real.itemsize)
    # An odd multiple of the step, as rows a power of two apart would compete for cache lines.
    size = param.classes or (max(fitting, columns.count // _MOST_TILES) // _TILE_STEP | 1) * _TILE_STEP
    size = max(size, columns.count // (4 * _MOST_TILES))
    tiles = []
    for start in range(0, columns.count, size):
        count = min(size, columns.count - start)
        rows = columns.sampled.narrow(0, start, count) if columns.sampled else range(start, start + count)
        tiles.append(Tile(start, count, rows))
    return tiles


def kept_bytes(kind: str, param: pb.ClassTileParameter) -> float:
    """How much of the logits a training pass keeps for backward, on this kind of device."""
    return (param.kept_mb if param.HasField("kept_mb") else _KEPT_MB[kind]) * 2**20


@dataclass(frozen=True)
class Classifier:
    weights: Parameter
    bias: Parameter | None = None
    cosine_scale: float = 0  # if set, a logit is this times the cosine of feature and weights


class TiledLogits:
    """The logits of features `x`, which hold every sample that this shard sees."""

    def __init__(
        self, t: Trace, classifier: Classifier, x: Tensor, columns: Columns, param: pb.ClassTileParameter
    ) -> None:
        self.tiles = cut_tiles(t, param, columns, max(x.shape))
        self._classifier = classifier
        self._unit_x = UnitRows.of(t, t.cast(x, t.real)) if classifier.cosine_scale else None
        self._x = t.cast(self._unit_x.values, t.storage) if self._unit_x else x
        self._alpha = classifier.cosine_scale or 1
        self._kept: dict[Tile, Tensor] = {}
        self._kept_columns = kept_bytes(t.job.target.kind, param) / (max(x.shape[0], 1) * t.real.itemsize)

    def forward(self, t: Trace) -> Iterator[tuple[Tile, Tensor]]:
        """Each tile with its logits, samples x classes, as `real`. An empty column's are hugely negative."""
        for tile in self.tiles:
            logits = self.logits(t, tile)
            if tile.start + tile.size <= self._kept_columns:
                self._kept[tile] = logits
            yield tile, logits

    def logits(self, t: Trace, tile: Tile) -> Tensor:
        return self._product(t, tile, self._load(t, tile)[0])

    def backward(self, t: Trace, b: Backward, gradient_of: Callable[[Tile, Tensor], Tensor]) -> Tensor | None:
        """Passes on `gradient_of(tile, logits)`, which has the storage type, to the parameters a tile at
        a time. Gives this shard's part of the gradient of `x`, if the layer's first bottom needs it."""
        weights, bias = self._classifier.weights, self._classifier.bias
        dx = t.full(self._x.shape, 0, t.real) if b.wanted[0] else None
        for tile in self.tiles:
            w, unit_w = self._load(t, tile)
            dz = gradient_of(tile, self._kept.get(tile) or self._product(t, tile, w))
            if dx:  # first, as the tile's weights may be updated the moment their gradient is known
                t.gemm(dz, w, alpha=self._alpha, addend=dx, out=dx)
            if bias and b.learns(bias):
                b.accumulate_rows(bias, tile.rows, t.sum_columns(dz))
            if b.learns(weights):
                dw = t.gemm(dz.T, self._x, alpha=self._alpha, dtype=t.real)
                b.accumulate_rows(weights, tile.rows, unit_w.backward(t, dw) if unit_w else dw)
        return self._unit_x.backward(t, dx) if dx and self._unit_x else dx

    def _load(self, t: Trace, tile: Tile) -> tuple[Tensor, UnitRows | None]:
        data, rows = self._classifier.weights.data, tile.rows
        w = take_rows(t, data, rows) if isinstance(rows, Tensor) else data.narrow(0, rows.start, len(rows))
        unit = UnitRows.of(t, w) if self._classifier.cosine_scale else None
        return t.cast(unit.values if unit else w, t.storage), unit

    def _product(self, t: Trace, tile: Tile, w: Tensor) -> Tensor:
        stored = self._classifier.bias.data if self._classifier.bias else None
        if isinstance(tile.rows, Tensor):
            bias: Tensor | None = t.empty((tile.size,), t.real)
            t.kernel("mask_absent", tile.size, indices=tile.rows, bias=stored, y=bias)
        else:
            bias = stored and stored.narrow(0, tile.start, tile.size)
        return t.gemm(self._x, w.T, alpha=self._alpha, bias=bias, dtype=t.real)
