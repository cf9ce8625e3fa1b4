"""Makes one op of several that treat each image of a batch, or each pixel, by itself.

A sum over the batch becomes a sum over each slice, and a kernel that adds those up afterwards."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd
from typing import Any

import numpy as np

from caffepy import kernels
from caffepy.program import dtypes
from caffepy.program.dataflow import in_place_of
from caffepy.program.fusing import without
from caffepy.program.job import Target
from caffepy.program.ops import Conv, ConvGeometry, Direction, Kernel, Op, Sliced
from caffepy.program.tensor import Buffer, Role, Tensor, standard_strides

# In these, each array of T has a row for each pixel, and any other output is a sum over the rows.
_KERNELS = {
    "affine_forward",
    "batch_moments",
    "affine_backward",
    "affine_backward_pair",
    "affine_backward_sums",
    "affine_backward_two_sums",
    "affine_backward_and_sums",
}
_CONV_IMAGES = ("x", "y", "addend", "shortcut")


def batched(op: Op) -> dict[str, Tensor]:
    """The operands that have a part for each image, by name; none if the op cannot be sliced."""
    found = {}
    if isinstance(op, Conv):
        names = ("x", "y") if op.direction is Direction.BACKWARD_WEIGHTS else _CONV_IMAGES
        found = {name: x for name in names if (x := getattr(op, name))}
    elif isinstance(op, Kernel) and op.name in _KERNELS:
        fields = op.signature.arguments
        found = {name: x for name, x in op.arguments.items() if x and fields[name].type == "T"}
    return found if all(x.is_whole and not x.buffer.home for x in found.values()) else {}


def summed(op: Op) -> list[Tensor]:
    """The outputs that are complete only when all slices are."""
    return [x for x in op.writes if x not in batched(op).values()]


def most_slices(ops: Sequence[Op]) -> int:
    """The ops can be cut into any number of slices that divides this."""
    return gcd(*map(_independent_parts, ops))


def _independent_parts(op: Op) -> int:
    if isinstance(op, Conv):
        return op.x.size // op.x.shape[1] if _is_pointwise(op) else op.x.shape[0]
    assert isinstance(op, Kernel)
    return int(op.arguments["rows"])


def _is_pointwise(op: Conv) -> bool:
    return op.w.shape[2:] == (1, 1) and op.geometry == ConvGeometry(groups=op.geometry.groups)


class Slicer:
    def __init__(self, slices: int, unstored: set[Buffer], target: Target) -> None:
        """The `unstored` buffers are written and read by no ops but those given here."""
        self._slices, self._unstored, self._target = slices, unstored, target
        self._handed_on: dict[Buffer, Tensor] = {}
        self._cut: list[Tensor] = []
        self._totals: list[Op] = []

    def join(self, ops: Sequence[Op], may_reuse: dict[Buffer, Buffer | None]) -> list[Op]:
        """One sliced op, and then those that add up its sums."""
        steps: list[Op] = [self._conv(op) if isinstance(op, Conv) else self._kernel(op) for op in ops]
        read: list[Tensor] = []
        written: list[Tensor] = []
        for step in steps:
            read += [x for x in step.reads if all(x.buffer is not each.buffer for each in written)]
            written += step.writes
        inputs, outputs, handed_on = self._whole(read), self._whole(written), list(self._handed_on.values())
        sliced = Sliced(steps, self._slices, self._cut, handed_on, inputs, outputs, may_reuse)
        first_conv = next(op for op in ops if isinstance(op, Conv))
        return [in_place_of(first_conv, sliced, self._target), *self._totals]

    def _whole(self, tensors: list[Tensor]) -> list[Tensor]:
        """Each once, with all its slices, but for those that are only handed on."""
        unstored = {x.buffer for x in self._handed_on.values()}
        stored = (x for x in tensors if x.buffer not in unstored)
        whole = (x.strided((self._slices * x.size,), (1,)) if x in self._cut else x for x in stored)
        return list(dict.fromkeys(whole))

    def _conv(self, op: Conv) -> Conv:
        fields: dict[str, Any] = {}
        for name, x in batched(op).items():
            images, channels, *image_size = x.shape
            if _is_pointwise(op):  # each pixel is as good as an image
                images, image_size = x.size // channels, [1, 1]
            shape = (images // self._slices, channels, *image_size)
            fields[name] = self._first_slice(x.strided(shape, standard_strides(shape)))
        if op.direction is Direction.BACKWARD_WEIGHTS:
            fields |= {"w": self._sums_for(op, op.w, op.addend), "addend": None}
        return replace(op, workspace=None, **fields)

    def _kernel(self, op: Op) -> Kernel:
        assert isinstance(op, Kernel)
        rows, cols = op.arguments["rows"] // self._slices, op.arguments["cols"]
        changed: dict[str, Any] = {"rows": rows}
        for name, x in batched(op).items():
            changed[name] = self._first_slice(x.strided((rows, cols), (cols, 1)))
        if op.name == "batch_moments":
            return self._moments(op, changed)
        for name, x in op.arguments.items():
            if x in summed(op):
                changed[name] = self._sums_for(op, x)
        return replace(op, workspace=None, arguments=op.arguments | changed)

    def _moments(self, op: Kernel, changed: dict[str, Any]) -> Kernel:
        """What follows from the moments is not a sum, and so waits for their total."""
        given, cols = op.arguments, op.arguments["cols"]
        moments = given.get("moments") or self._temporary(op, (2, cols), dtypes.FLOAT64)
        own = {"cols": cols, "moments": self._sums_for(op, moments), "share": given["share"] / self._slices}
        if "moments" not in given:
            statistics = without(given, "rows", "cols", "x", "share")
            self._add(
                op, "mean_and_variance", dtypes.real_of(op.dtype), count=cols, moments=moments, **statistics
            )
        return replace(op, workspace=None, arguments=own | changed)

    def _first_slice(self, x: Tensor) -> Tensor:
        if x.buffer not in self._unstored:
            self._cut.append(x)
            return x
        if x.buffer not in self._handed_on:
            small = Buffer(x.buffer.name, x.nbytes, Role.WORKSPACE)
            self._handed_on[x.buffer] = replace(x, buffer=small)
        return replace(x, buffer=self._handed_on[x.buffer].buffer)

    def _sums_for(self, op: Op, total: Tensor, addend: Tensor | None = None) -> Tensor:
        """Where the first slice puts its part of `total`."""
        sums = self._temporary(op, (self._slices, total.size), dtypes.real_of(total.dtype))
        arguments = {"count": total.size, "slices": self._slices, "sums": sums, "total": total}
        if total.dtype == dtypes.FLOAT64:
            self._add(op, "add_slices_of_moments", dtypes.FLOAT32, **arguments)
        else:
            self._add(op, "add_slices", total.dtype, **arguments, **({"addend": addend} if addend else {}))
        self._cut.append(first := sums.strided(total.shape, total.strides))
        return first

    def _add(self, owner: Op, name: str, dtype: np.dtype, **arguments: Any) -> None:
        self._totals.append(
            in_place_of(owner, Kernel(kernels.signature(name), dtype, arguments), self._target)
        )

    @staticmethod
    def _temporary(op: Op, shape: tuple[int, int], dtype: np.dtype) -> Tensor:
        return Tensor.allocate(op.layer, shape, dtype, Role.ACTIVATION, persistent=False)
