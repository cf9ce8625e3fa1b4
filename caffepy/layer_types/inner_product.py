"""The fully connected layer."""

from math import prod

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.registry import register
from caffepy.layer_types.rows import rescale_stored_rows
from caffepy.program import Shape, Tensor, Trace


@register("InnerProduct")
class InnerProduct(Layer):
    """y = x W' + bias, with the axes from `axis` on flattened."""

    gives = "logits"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.inner_product_param, bottoms[0]
        self.require(param.num_output, "set num_output in inner_product_param")
        self.require(not (param.normalize and param.transpose), "normalize works on rows; remove transpose")
        axis = self.axis(param.axis, shape)
        self.matrix_shape = (prod(shape[:axis]), prod(shape[axis:]))
        weight_shape = (param.num_output, self.matrix_shape[1])
        self.weight = self.add_parameter(weight_shape[:: -1 if param.transpose else 1], param.weight_filler)
        self.bias = self.add_parameter((param.num_output,), param.bias_filler) if param.bias_term else None
        self.top_shape = (*shape[:axis], param.num_output)
        self.folds = axis == 1 and not (param.transpose or param.normalize)
        if param.normalize and not self.bias and (source := self.source_of(0)) and source.has_unit_length:
            self.bounds = (-1, 1)  # cosines
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        if self.spec.inner_product_param.normalize:
            rescale_stored_rows(t, self.weight.data)
        saved = t.saved[self]
        saved.x = t.reshape(bottoms[0], self.matrix_shape)
        w = t.cast(self.weight.data, t.storage)
        saved.w = w.T if self.spec.inner_product_param.transpose else w
        y = t.gemm(saved.x, saved.w.T, bias=self.bias.data if self.bias else None)
        return [t.reshape(y, self.top_shape)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        saved = t.saved[self]
        dy = t.reshape(b.dy, (self.matrix_shape[0], self.top_shape[-1]))
        if self.bias and b.learns(self.bias):
            b.accumulate(self.bias, t.sum_columns(dy))
        dx = t.reshape(t.gemm(dy, saved.w), b.x.shape) if b.wanted[0] else None
        if b.learns(self.weight):
            left, right = (saved.x, dy) if self.spec.inner_product_param.transpose else (dy, saved.x)
            b.accumulate(self.weight, t.gemm(left.T, right, dtype=t.real))
        return [dx]
