"""Classifiers that multiply the true class's angle: SphereFace and L-Softmax."""

from math import inf, prod
from typing import ClassVar

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.face.targets import anneal, replace_targets, scale_targets
from caffepy.layer_types.labels import check_labels, require_labels
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import add_by_label, rescale_stored_rows, take_rows
from caffepy.program import Shape, Tensor, Trace


class _MarginProduct(Layer):
    bottom_count = 2
    top_count = range(1, 3)
    label_bottoms = (1,)
    param_name: ClassVar[str]
    is_spherical: ClassVar[bool]

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.param = param = getattr(self.spec, self.param_name)
        self.require(param.num_output, f"set num_output in {self.param_name}")
        shape = bottoms[0]
        axis = self.axis(param.axis, shape)
        self.matrix_shape = (prod(shape[:axis]), prod(shape[axis:]))
        require_labels(self, self.matrix_shape[0], *bottoms)
        self.weight = self.add_parameter((param.num_output, self.matrix_shape[1]), param.weight_filler)
        self.top_shape = (*shape[:axis], param.num_output)
        return [self.top_shape, (1,)][: len(self.spec.top)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        saved = t.saved[self]
        param, stored = self.param, self.weight.data
        if self.is_spherical:
            rescale_stored_rows(t, stored)
        decay = {"base": param.base, "gamma": param.gamma, "power": -param.power}
        blend = anneal(t, self, param.iteration + 1, low=param.lambda_min, high=inf, **decay)
        saved.labels = check_labels(t, self, bottoms[1], param.num_output).classes
        saved.x, saved.w = t.reshape(bottoms[0], self.matrix_shape), t.cast(stored, t.storage)
        saved.vectors = {"x": t.cast(saved.x, t.real), "w": take_rows(t, stored, saved.labels)}
        names = ("values", "slopes", "along_x", "along_w")
        saved.target = {name: t.empty(saved.labels.shape, t.real) for name in names}
        operands = {"lambda": blend, **saved.vectors, **saved.target}
        t.kernel(
            "multiplied_angle", saved.x.shape, multiple=param.type + 1, rescales=self.is_spherical, **operands
        )
        logits = replace_targets(t, t.gemm(saved.x, saved.w.T), saved.labels, saved.target["values"])
        return [t.reshape(logits, self.top_shape), blend][: len(self.spec.top)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        saved = t.saved[self]
        if not b.gradients[0]:
            return []
        dz, learns = t.reshape(b.dy, (self.matrix_shape[0], self.top_shape[-1])), b.learns(self.weight)
        if learns and self.is_spherical:
            b.accumulate(self.weight, t.gemm(dz.T, saved.x, dtype=t.real))
        along_x = self._along(t, "x", dz)
        along_w = self._along(t, "w", dz) if learns and not self.is_spherical else None
        dz = scale_targets(t, dz, saved.labels, saved.target["slopes"])
        if along_w:
            b.accumulate(
                self.weight, add_by_label(t, t.gemm(dz.T, saved.x, dtype=t.real), along_w, saved.labels)
            )
        return [
            t.reshape(t.gemm(dz, saved.w, addend=along_x, dtype=t.real), b.x.shape) if b.wanted[0] else None
        ]

    def _along(self, t: Trace, name: str, dz: Tensor) -> Tensor:
        """The part of the true class's gradient by x, or by w, that is parallel to it."""
        saved = t.saved[self]
        v, factors = saved.vectors[name], saved.target[f"along_{name}"]
        y, labels = t.like(v), saved.labels
        t.kernel(
            "times_target_gradient",
            v.shape,
            v=v,
            factors=factors,
            dz=dz,
            labels=labels,
            y=y,
            classes=dz.shape[1],
        )
        return y


@register("MarginInnerProduct")
class MarginInnerProduct(_MarginProduct):
    """SphereFace's logits and lambda, with unit-length weights and that fork's rescaled gradient."""

    param_name = "margin_inner_product_param"
    is_spherical = True


@register("LargeMarginInnerProduct")
class LargeMarginInnerProduct(_MarginProduct):
    """L-Softmax's logits and lambda."""

    param_name = "largemargin_inner_product_param"
    is_spherical = False
