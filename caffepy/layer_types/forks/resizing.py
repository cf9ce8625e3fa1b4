"""Layers that resize images, one axis after the other."""

from dataclasses import dataclass
from math import prod

import numpy as np

from caffepy.layer_types.base import Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes

_LONGEST_SIDE = 2**16


@dataclass(frozen=True)
class _Blend:
    """New rows or columns from old ones: term k adds weights[k] times line sources[k] to targets[k]."""

    length: int
    new_length: int
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @staticmethod
    def at(positions: np.ndarray, length: int) -> "_Blend":
        """Each new line lies at its position among the old ones, and takes from the two around it."""
        before, lines = np.floor(positions), np.arange(len(positions))
        weights = np.concatenate([1 - (positions - before), positions - before])
        sources, targets, used = np.concatenate([before, before + 1]), np.tile(lines, 2), weights > 0
        return _Blend(length, len(lines), sources[used], targets[used], weights[used])

    def transposed(self) -> "_Blend":
        return _Blend(self.new_length, self.length, self.targets, self.sources, self.weights)

    def apply(self, t: Trace, x: Tensor, axis: int) -> Tensor:
        """Along axis 2 or 3 of images in the standard layout."""
        order = np.argsort(self.targets, kind="stable")
        starts = np.searchsorted(self.targets[order], np.arange(self.new_length + 1))
        terms = {
            "starts": t.constant(starts.astype(dtypes.INT32)),
            "sources": t.constant(self.sources[order].astype(dtypes.INT32)),
            "weights": t.constant(self.weights[order].astype(t.real)),
        }
        y = t.empty((*x.shape[:axis], self.new_length, *x.shape[axis + 1 :]), x.dtype)
        extent = (y.shape[0] * prod(y.shape[2 : axis + 1]), y.shape[1] * prod(y.shape[axis + 1 :]))
        t.kernel("blend_lines", extent, x=x, y=y, length=self.length, new_length=self.new_length, **terms)
        return t.derive(y, (x, lambda dy: self.transposed().apply(t, dy, axis)))


class _Resizing(Layer):
    def new_size(self, size: Shape) -> Shape:
        raise NotImplementedError

    def positions(self, length: int, new_length: int) -> np.ndarray:
        """Where each new row or column lies among the old ones."""
        raise NotImplementedError

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = bottoms[0]
        self.require(len(shape) == 4 and all(shape[2:]), f"the bottom must hold images, not shape {shape}")
        self.size = self.new_size(shape[2:])
        self.require(
            all(0 < side <= _LONGEST_SIDE for side in self.size),
            f"its top would have size {self.size}; choose sides from 1 to {_LONGEST_SIDE:,}",
        )
        return [(*shape[:2], *self.size)]

    def copied_bottoms(self, top: int) -> list[int]:
        return [0]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = bottoms[0]
        for axis in (3, 2):
            length = x.shape[axis]
            x = _Blend.at(self.positions(length, self.size[axis - 2]), length).apply(t, x, axis)
        return [x]


@register("Upsample")
class Upsample(_Resizing):
    """With one bottom, that of the darknet ports: each pixel becomes a block of `scale` by `scale`."""

    def new_size(self, size: Shape) -> Shape:
        param = self.spec.upsample_param
        others = [field.name for field, _ in param.ListFields() if field.name != "scale"]
        self.require(
            not others, f"with no mask as a second bottom it takes only scale, not {', '.join(others)}"
        )
        self.scale = param.scale if param.HasField("scale") else 1
        return tuple(side * self.scale for side in size)

    def positions(self, length: int, new_length: int) -> np.ndarray:
        return np.arange(new_length) // self.scale


@register("Interp")
class Interp(_Resizing):
    """Resizes bilinearly, with the corner pixels aligned."""

    interpolates = True

    def new_size(self, size: Shape) -> Shape:
        param = self.spec.interp_param
        self.require(max(param.pad_beg, param.pad_end) <= 0, "pad_beg and pad_end must be 0 or negative")
        cropped = [side + param.pad_beg + param.pad_end for side in size]
        self.require(min(cropped) > 0, f"pad_beg and pad_end leave nothing of an image of size {size}")
        factors = param.HasField("zoom_factor") + param.HasField("shrink_factor")
        if factors != 1 and param.HasField("height") and param.HasField("width"):
            return param.height, param.width
        self.require(factors, "set zoom_factor, shrink_factor, or height and width in interp_param")
        self.require(min(param.zoom_factor, param.shrink_factor) > 0, "its factors must be at least 1")
        return tuple((side - 1) // param.shrink_factor * param.zoom_factor + 1 for side in cropped)

    def positions(self, length: int, new_length: int) -> np.ndarray:
        param = self.spec.interp_param
        return np.linspace(-param.pad_beg, length + param.pad_end - 1, new_length)
