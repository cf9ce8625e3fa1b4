"""Walks a tape backward, recording the ops of its gradients."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

import numpy as np

from caffepy.program import dtypes
from caffepy.program.tape import Memory, Tape, covers, memory_of, overlap
from caffepy.program.tensor import Tensor
from caffepy.program.trace import Trace

_Term = tuple[Tensor, Tensor]  # a view, and a gradient of its shape


def backpropagate(
    t: Trace, tape: Tape, seeds: Sequence[_Term], sources: Sequence[Tensor]
) -> list[Tensor | None]:
    """The sources' gradients, from those of some results. Records nothing if it raises `NoDerivative`."""
    steps, varying = tape.between(sources, (y for y, _ in seeds))
    gradients = _ViewGradients(t)
    for result, seed in seeds:
        if memory_of(result) in varying:
            gradients.add(result, seed)
    for step in steps:
        y = step.output
        if not (dy := gradients.total(y)):
            continue
        if not step.any_layout:
            dtype = y.dtype if y.dtype in dtypes.FLOATS else dy.dtype
            dy = t.laid_out_as(dy, y, dtype) if y.is_packed else t.standard(dy, dtype)
        for x, rule in zip(step.operands, step.rules or (), strict=True):
            if memory_of(x) in varying:
                start = len(t.ops)
                gradients.add(x, rule(dy), start)
    return [gradients.total(x) for x in sources]


class _ViewGradients:
    """Gradients are given for some views of a tensor and asked for others. A gradient that is laid out as
    its view answers for any view inside that one, so that most of them cost no op."""

    def __init__(self, t: Trace) -> None:
        self._t = t
        self._terms: dict[Memory, dict[Tensor, Tensor]] = defaultdict(dict)

    def add(self, view: Tensor, gradient: Tensor, fresh_since: int | None = None) -> None:
        if gradient.shape != view.shape:
            raise ValueError(f"a tensor of shape {view.shape} was given a gradient of shape {gradient.shape}")
        if view.size:
            view, gradient = self._without_repeats(*_in_memory_order(view, gradient))
        terms = self._terms[memory_of(view)]
        earlier = terms.get(view)
        if (
            earlier
            and view.size
            and not (fresh_since is not None and self._t.fold_addend(gradient, earlier, fresh_since))
        ):
            gradient = self._sum(earlier, gradient)
        terms[view] = gradient

    def total(self, view: Tensor) -> Tensor | None:
        terms = self._terms[memory_of(view)]
        found = [each for each in terms if overlap(each, view)]
        if not found:
            return None
        if not view.size:
            return self._t.empty(view.shape)
        if len(found) == 1 and (seen := _seen_as(view, found[0], terms[found[0]])):
            return seen
        # Put together once, for this view and any other that lies in the same stretch of memory.
        start = min(each.span.start for each in (view, *found))
        stop = max(each.span.stop for each in (view, *found))
        stretch, total = view.strided((stop - start,), (1,), start - view.offset), None
        for group in _disjoint_groups(found):
            flat = self._assemble(stretch, [(each, terms.pop(each)) for each in group])
            total = self._sum(total, flat) if total else flat
        assert total
        terms[stretch] = total
        return _seen_as(view, stretch, total)

    def _assemble(self, stretch: Tensor, terms: list[_Term]) -> Tensor:
        t = self._t
        fills = sum(view.size for view, _ in terms) == stretch.size
        if fills and len(terms) == 1:
            return t.row_major(terms[0][1]).view(stretch.size)
        flat = t.empty(stretch.shape, _widest(*(gradient for _, gradient in terms)))
        if not fills:
            t.fill(flat)
        for view, gradient in terms:
            t.copy(gradient, flat.strided(view.shape, view.strides, view.offset - stretch.offset))
        return flat

    def _without_repeats(self, view: Tensor, gradient: Tensor) -> _Term:
        """Sums over the axes along which the view is broadcast. They come last."""
        t, own = self._t, sum(stride != 0 for stride in view.strides)
        if own == len(view.shape):
            return view, gradient
        view, repeats = view.strided(view.shape[:own], view.strides[:own]), prod(gradient.shape[own:])
        lying = gradient.memory_order()
        sums_rows = lying[-1] >= own
        order = sorted(lying, key=lambda axis: (axis >= own) == sums_rows)
        matrix = t.row_major(gradient.permute(order))
        if sums_rows:
            totals = t.sum_rows(matrix.view(view.size, repeats))
        else:
            totals = t.sum_columns(matrix.view(repeats, view.size))
        order = [axis for axis in order if axis < own]
        return view, totals.view(*(view.shape[axis] for axis in order)).unpermute(order)

    def _sum(self, first: Tensor, second: Tensor) -> Tensor:
        first = self._t.packed(first)
        return self._t.add(self._t.laid_out_as(first, first, _widest(first, second)), second)


def _in_memory_order(view: Tensor, gradient: Tensor) -> _Term:
    """Both with the view's axes running forward, the slowest first, and with none of length one."""
    for axis, stride in enumerate(view.strides):
        if stride < 0:
            view, gradient = view.flip(axis), gradient.flip(axis)
    order = [axis for axis in view.memory_order() if view.shape[axis] != 1]
    return view.permute(order), gradient.permute(order)


def _seen_as(wanted: Tensor, view: Tensor, gradient: Tensor) -> Tensor | None:
    """The gradient of `wanted`, if it is a view of the gradient of `view`, which is in memory order."""
    if covers(view, wanted) and gradient.has_strides(view.strides):
        return gradient.strided(wanted.shape, wanted.strides, wanted.offset - view.offset)
    order = wanted.memory_order()
    ordered = wanted.permute(order)
    if (wanted.size, wanted.offset) != (view.size, view.offset):
        return None
    same, seen = view.reshaped(ordered.shape), gradient.reshaped(ordered.shape)
    return seen.unpermute(order) if same and seen and same.has_strides(ordered.strides) else None


def _disjoint_groups(views: list[Tensor]) -> list[list[Tensor]]:
    groups: list[list[Tensor]] = []
    for view in views:
        group = next((group for group in groups if not any(overlap(view, each) for each in group)), None)
        if group:
            group.append(view)
        else:
            groups.append([view])
    return groups


def _widest(*gradients: Tensor) -> np.dtype:
    return max((each.dtype for each in gradients), key=dtypes.FLOATS.index)
