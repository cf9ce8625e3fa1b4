"""The layers of caffe-segnet, whose type names other forks use for something else."""

from functools import partial
from math import prod

from caffepy.layer_types.affine import AffineLayer, batch_statistics
from caffepy.layer_types.affine_parts import Affine
from caffepy.layer_types.base import Layer
from caffepy.layer_types.face.bn import BN
from caffepy.layer_types.forks.resizing import Upsample
from caffepy.layer_types.pooling import Pooling
from caffepy.layer_types.registry import register_namesake
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


def is_segnet_bn(spec: pb.LayerParameter) -> bool:
    param = spec.bn_param
    return param.HasField("scale_filler") or param.HasField("shift_filler") or param.HasField("bn_mode")


@register_namesake(BN, is_segnet_bn)
class SegNetBN(AffineLayer):
    """With scale_filler, shift_filler or bn_mode, SegNet's: a scale and a shift, and no stored statistics."""

    own_fields = ("bn_param",)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.bn_param, (1, bottoms[0][self.axis(1, bottoms[0])], 1, 1)
        scale = self.add_parameter(shape, param.scale_filler)
        shift = self.add_parameter(shape, param.shift_filler)
        self.uses_batch_statistics = param.bn_mode == param.LEARN
        statistics = partial(batch_statistics, eps=1e-9, sync=False) if self.uses_batch_statistics else None
        self.affine = Affine(statistics, scale, shift)
        return bottoms


@register_namesake(Upsample, lambda spec: len(spec.bottom) > 1)
class Unpooling(Layer):
    """With two bottoms, SegNet's: zeros, but for each value at the place that a MAX Pooling's mask names."""

    bottom_count = 2
    label_bottoms = (1,)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape, mask = bottoms
        self.require(
            len(shape) == 4 and shape == mask,
            f"it needs images, and a Pooling's second top of the same shape, but the bottoms are {bottoms}",
        )
        self.top_shape = (*shape[:2], *self._top_size(*shape[2:]))
        self.require(min(self.top_shape[2:]) > 0, "scales and sizes in upsample_param must be at least 1")
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, mask = bottoms
        sizes = {"pixels": prod(x.shape[2:]), "top_pixels": prod(self.top_shape[2:])}
        rows, channels = t.rows(x, 1).shape
        run = max(sizes["pixels"], 1) if self._places_may_repeat() else 1
        site = t.error_site(partial(self._misplaced, self.top_shape[2:]))
        with t.taping(None):
            y = t.full(self.top_shape, 0)
            t.kernel("unpool_forward", (rows // run, channels), x=x, mask=mask, y=y, run=run, **sizes, **site)

        def gradient(dy: Tensor) -> Tensor:
            dx = t.like(x)
            t.kernel("unpool_backward", (rows, channels), dy=dy, mask=mask, dx=dx, **sizes)
            return dx

        return [t.derive(y, (x, gradient))]

    def _top_size(self, height: int, width: int) -> Shape:
        param = self.spec.upsample_param
        scale_h = scale_w = param.scale if param.HasField("scale") else 2
        if param.HasField("upsample_h") or param.HasField("upsample_w"):
            self.require(param.upsample_h and param.upsample_w, "set both upsample_h and upsample_w above 0")
            return param.upsample_h, param.upsample_w
        if param.HasField("scale_h") or param.HasField("scale_w"):
            self.require(
                not param.HasField("scale"), "give scale_h and scale_w, or scale, but not both forms"
            )
            scale_h, scale_w = param.scale_h, param.scale_w
        self.require(
            (scale_h == 2 or not param.pad_out_h) and (scale_w == 2 or not param.pad_out_w),
            "pad_out_h and pad_out_w need a scale of 2; set upsample_h and upsample_w instead",
        )
        return height * scale_h - param.pad_out_h, width * scale_w - param.pad_out_w

    def _places_may_repeat(self) -> bool:
        """They do not if the mask is that of windows that do not overlap."""
        source = self.source_of(1)
        if not (isinstance(source, Pooling) and source.spec.top[1:] == self.spec.bottom[1:]):
            return True
        return any(
            size > stride for size, stride in zip(source.window.size, source.window.stride, strict=True)
        )

    def _misplaced(self, size: Shape, place: int, image: int) -> str:
        problem = f"the mask of image {image} names pixel {place}, which is outside a top of size {size}"
        return str(
            self.error(f"{problem}; set upsample_h and upsample_w to the size of the Pooling's bottom")
        )
