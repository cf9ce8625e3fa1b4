"""Convolution over any number of axes, its transpose, and its patches.

Devices convolve over two axes. Fewer are padded out, and further ones are unfolded into the channels."""

from math import prod

from caffepy.layer_types.base import MANY, Backward, Layer
from caffepy.layer_types.broadcasting import add_to_each_row
from caffepy.layer_types.registry import register
from caffepy.layer_types.windows import Taps, fold, read_taps, require_steps, unfold
from caffepy.program import Shape, Tensor, Trace
from caffepy.program.ops import ConvGeometry, Direction


class _Convolving(Layer):
    """Links a source, over which the kernel slides, with a result that has a pixel for each step."""

    bottom_count = top_count = range(1, MANY)

    def read_bottoms(self, bottoms: list[Shape]) -> list[Taps]:
        self.require(len(set(bottoms)) == 1, f"all bottoms must have one shape, not {bottoms}")
        self.along = self.axis(self.spec.convolution_param.axis, bottoms[0])
        return read_taps(self, bottoms[0], self.along)

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return self.spec.convolution_param.num_output, self.spec.convolution_param.group

    def declare(self, bottom: Shape, axes: list[Taps], *, transposed: bool) -> None:
        param, batch, channels = self.spec.convolution_param, bottom[: self.along], bottom[self.along]
        outputs, groups = self.outputs_and_groups(channels)
        self.require(outputs, "set num_output in convolution_param")
        divides = groups and channels % groups == outputs % groups == 0
        self.require(divides, f"group {groups} must divide {channels} channels and num_output {outputs}")
        sources, results = (outputs, channels) if transposed else (channels, outputs)
        self.source_shape = (*batch, sources, *(axis.length for axis in axes))
        self.result_shape = (*batch, results, *(axis.steps for axis in axes))
        kernel = (axis.size for axis in axes)
        self.weight = self.add_parameter((results, sources // groups, *kernel), param.weight_filler)
        self.bias = self.add_parameter((outputs,), param.bias_filler) if param.bias_term else None

        self.axes = [Taps()] * (2 - len(axes)) + axes
        *unfolded, h, w = self.axes
        self.geometry = ConvGeometry((h.stride, w.stride), (h.pad, w.pad), (h.dilation, w.dilation), groups)
        images = prod(batch) * prod(axis.steps for axis in unfolded)
        depth = sources * prod(axis.size for axis in unfolded)
        self._x_shape = (images, depth, h.length, w.length)
        self._w_shape = (results, depth // groups, h.size, w.size)
        self._y_shape = (images, results, h.steps, w.steps)

    def load_weights(self, t: Trace) -> None:
        t.saved[self].w = t.cast(t.reshape(self.weight.data, self._w_shape), t.storage)

    def source_images(self, t: Trace, source: Tensor) -> Tensor:
        pixels = unfold(t, t.rows(source, self.along), self.axes, len(self.axes) - 2)
        return t.from_rows(pixels, self._x_shape, 1)

    def result_images(self, t: Trace, result: Tensor) -> Tensor:
        return t.from_rows(t.rows(result, self.along), self._y_shape, 1)

    def convolve(self, t: Trace, x: Tensor, bias: Tensor | None = None) -> Tensor:
        y = t.conv(Direction.FORWARD, self.geometry, x, t.saved[self].w, t.empty(self._y_shape), bias)
        return t.from_rows(t.rows(y, 1), self.result_shape, self.along)

    def convolve_transposed(self, t: Trace, y: Tensor) -> Tensor:
        """The source, as a matrix with a row per pixel."""
        x = t.conv(Direction.BACKWARD_DATA, self.geometry, t.empty(self._x_shape), t.saved[self].w, y)
        return fold(t, t.rows(x, 1), self.axes, len(self.axes) - 2)

    def learn_weights(self, t: Trace, b: Backward, x: Tensor, y: Tensor) -> None:
        b.accumulate(
            self.weight, t.conv(Direction.BACKWARD_WEIGHTS, self.geometry, x, t.like(t.saved[self].w), y)
        )

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        return [
            self.backward_one(t, b, x, dy, wanted) if dy else None
            for x, dy, wanted in zip(b.bottoms, b.gradients, b.wanted, strict=True)
        ]

    def backward_one(self, t: Trace, b: Backward, x: Tensor, dy: Tensor, wanted: bool) -> Tensor | None:
        raise NotImplementedError


@register("Convolution")
class Convolution(_Convolving):
    """Cross-correlation with groups and dilation. Several bottoms share the weights."""

    gives = "logits"

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        axes = self.read_bottoms(bottoms)
        require_steps(self, axes, bottoms[0])
        self.declare(bottoms[0], axes, transposed=False)
        self.folds = self.along == len(bottoms) == 1
        return [self.result_shape] * len(bottoms)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.load_weights(t)
        bias = self.bias.data if self.bias else None
        return [self.convolve(t, self.source_images(t, x), bias) for x in bottoms]

    def backward_one(self, t: Trace, b: Backward, x: Tensor, dy: Tensor, wanted: bool) -> Tensor | None:
        dy = self.result_images(t, dy)
        if self.bias and b.learns(self.bias):
            b.accumulate(self.bias, t.sum_columns(t.rows(dy, 1)))
        if b.learns(self.weight):
            self.learn_weights(t, b, self.source_images(t, x), dy)
        return t.from_rows(self.convolve_transposed(t, dy), x.shape, self.along) if wanted else None


@register("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """A Convolution with a group for each channel, whatever `group` says."""

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return self.spec.convolution_param.num_output, channels


@register("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """A Convolution with one kernel for each channel, whatever `group` and `num_output` say."""

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return channels, channels


@register("Deconvolution")
class Deconvolution(_Convolving):
    """The transpose of a Convolution, which enlarges by `stride`."""

    interpolates = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        axes = [axis.with_steps(axis.length) for axis in self.read_bottoms(bottoms)]
        self.require(all(axis.length > 0 for axis in axes), "pad cuts away the whole top; lower it")
        self.declare(bottoms[0], axes, transposed=True)
        return [self.source_shape] * len(bottoms)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self.load_weights(t)
        tops = []
        for bottom in bottoms:
            y = self.convolve_transposed(t, self.result_images(t, bottom))
            y = add_to_each_row(t, y, self.bias.data) if self.bias else y
            tops.append(t.from_rows(y, self.source_shape, self.along))
        return tops

    def backward_one(self, t: Trace, b: Backward, x: Tensor, dy: Tensor, wanted: bool) -> Tensor | None:
        if self.bias and b.learns(self.bias):
            b.accumulate(self.bias, t.sum_columns(t.rows(dy, self.along)))
        dy = self.source_images(t, dy)
        if b.learns(self.weight):
            self.learn_weights(t, b, dy, self.result_images(t, x))
        return self.convolve(t, dy) if wanted else None


@register("Im2col")
class Im2col(Layer):
    """Each patch that a Convolution would see, as the channels of one pixel."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape = bottoms[0]
        self.along = axis = self.axis(self.spec.convolution_param.axis, shape)
        self.axes = read_taps(self, shape, axis)
        require_steps(self, self.axes, shape)
        channels = shape[axis] * prod(each.size for each in self.axes)
        self.top_shape = (*shape[:axis], channels, *(each.steps for each in self.axes))
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        patches = unfold(t, t.rows(bottoms[0], self.along), self.axes, len(self.axes))
        return [t.from_rows(patches, self.top_shape, self.along)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        pixels = fold(t, t.rows(b.dy, self.along), self.axes, len(self.axes))
        return [t.from_rows(pixels, b.x.shape, self.along)]
