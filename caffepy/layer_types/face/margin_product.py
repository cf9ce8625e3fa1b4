"""Classifiers that multiply the true class's angle: SphereFace and L-Softmax."""

from functools import cache
from math import inf, prod
from typing import ClassVar

from caffepy.layer_types.base import Layer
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
        param, stored = self.param, self.weight.data
        if self.is_spherical:
            rescale_stored_rows(t, stored)
        decay = {"base": param.base, "gamma": param.gamma, "power": -param.power}
        blend = anneal(t, self, param.iteration + 1, low=param.lambda_min, high=inf, **decay)
        labels = check_labels(t, self, bottoms[1], param.num_output).classes
        x, w = t.reshape(bottoms[0], self.matrix_shape), t.cast(stored, t.storage)
        vectors = {"x": t.cast(x, t.real), "w": take_rows(t, stored, labels)}
        target = {name: t.empty(labels.shape, t.real) for name in ("values", "slopes", "along_x", "along_w")}
        operands = {"lambda": blend, **vectors, **target}
        t.kernel("multiplied_angle", x.shape, multiple=param.type + 1, rescales=self.is_spherical, **operands)
        logits = replace_targets(t, t.gemm(x, w.T), labels, target["values"])
        sloped = cache(lambda dz: scale_targets(t, dz, labels, target["slopes"]))

        @cache
        def along(name: str, dz: Tensor) -> Tensor:
            """The part of the true class's gradient by x, or by w, that is parallel to it."""
            y = t.like(vectors[name])
            given = {"v": vectors[name], "factors": target[f"along_{name}"], "labels": labels}
            t.kernel("times_target_gradient", y.shape, dz=dz, y=y, classes=dz.shape[1], **given)
            return y

        def by_weights(dz: Tensor) -> Tensor:
            if self.is_spherical:
                return t.gemm(dz.T, x, dtype=t.real)
            parallel, _ = along("w", dz), along("x", dz)  # Both come first, so that dz is scaled in place.
            return add_by_label(t, t.gemm(sloped(dz).T, x, dtype=t.real), parallel, labels)

        def by_features(dz: Tensor) -> Tensor:
            parallel = along("x", dz)
            return t.gemm(sloped(dz), w, addend=parallel, dtype=t.real)

        t.derive(logits, (stored, by_weights), (x, by_features))
        return [t.reshape(logits, self.top_shape), blend][: len(self.spec.top)]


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
