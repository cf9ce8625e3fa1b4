"""A user's layer that uses all that docs/extending.md lists, and leaves tensors on `self` in forward."""

from pathlib import Path

import numpy as np

from caffepy.extend import Layer, add_header, register
from caffepy.proto import caffe_pb2

add_header(Path(__file__).with_name("every_member.h"))


@register("EveryMember")
class EveryMember(Layer):
    """y = gains * leaky(x @ mixing) for each pixel. The tops are half its squares, y, and a summary."""

    bottom_count = range(2, 4)
    top_count = 3
    label_bottoms = (1,)
    is_loss = True

    def setup(self, bottoms):
        self.require(len(bottoms[0]) == 4, "the first bottom must be images")
        count, channels = bottoms[0][:2]
        self.strength = float(self.spec.python_param.param_str)
        filler = caffe_pb2.FillerParameter(type="gaussian", std=0.5)
        self.mixing = self.add_parameter((channels, channels), filler)
        self.gains = self.add_parameter((channels,), 0.75)
        return [(), bottoms[0], (count,)]

    def forward(self, t, bottoms):
        x, labels = bottoms[:2]
        self.pixels = t.rows(x, 1)
        self.mixed = t.gemm(self.pixels, self.mixing.data)
        self.active = t.like(self.mixed)
        t.kernel("every_member_halve_negatives", x.size, sign=self.mixed, x=self.mixed, y=self.active)
        y = t.empty(self.active.shape)
        t.kernel("every_member_scale_columns", y.shape, x=self.active, factors=self.gains.data, y=y)
        loss = t.sum(t.multiply(y, y), scale=self.strength / 2)
        return [loss, t.from_rows(y, x.shape, 1), self.summary(t, y, labels)]

    def summary(self, t, y, labels):
        count = labels.shape[0]
        centred = t.like(y)
        t.kernel("every_member_centre_rows", y.shape, x=y, y=centred, share=0.25)
        samples = t.reshape(centred, (count, y.size // count))
        squares = t.empty((count,))
        t.host(lambda values: [values**2], [labels], [squares])
        offsets = t.copy(t.constant(np.arange(count, dtype=np.float32)), t.empty((count,)))
        extras = t.combine(2, t.add(squares, offsets), -1, t.cast(labels, squares.dtype), shift=0.5)
        column_totals = t.sum_columns(t.full((3, count), 0.5))
        return t.add(t.add(t.sum_rows(samples), extras), column_totals)

    def backward(self, t, b):
        assert b.y is b.tops[0] and b.x is b.bottoms[0]
        y = t.rows(b.tops[1], 1)
        from_loss = t.gemm(t.reshape(y, (y.size, 1)), t.reshape(b.dy, (1, 1)))
        dy = t.scale(t.reshape(from_loss, y.shape), self.strength)
        if b.gradients[1] is not None:
            dy = t.add(dy, t.rows(b.gradients[1], 1))
        if b.learns(self.gains):
            d_gains = t.empty(self.gains.data.shape)
            t.kernel("every_member_column_products", dy.shape, x=dy, z=self.active, y=d_gains)
            b.accumulate(self.gains, d_gains)
        d_active = t.like(dy)
        t.kernel("every_member_scale_columns", dy.shape, x=dy, factors=self.gains.data, y=d_active)
        d_mixed = t.like(d_active, reuse=True)
        t.kernel("every_member_halve_negatives", dy.size, sign=self.mixed, x=d_active, y=d_mixed)
        if b.learns(self.mixing):
            b.accumulate(self.mixing, t.gemm(self.pixels.T, d_mixed))
        dx = t.from_rows(t.gemm(d_mixed, self.mixing.data.T), b.x.shape, 1) if b.wanted[0] else None
        return [dx, None]
