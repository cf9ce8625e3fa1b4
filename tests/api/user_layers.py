"""Python layers as people write them."""

import caffe
import numpy as np


class GrowingData(caffe.Layer):
    def setup(self, bottom, top):
        self.rows = 2

    def reshape(self, bottom, top):
        top[0].reshape(self.rows, 2, 2, 3)

    def forward(self, bottom, top):
        top[0].data[...] = np.sin(np.arange(top[0].count)).reshape(top[0].data.shape)
        self.rows += 2

    def backward(self, top, propagate_down, bottom):
        pass


class LearnedScale(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1, 2, 2, 3)
        self.blobs[0].data[...] = float(self.param_str) + np.arange(12).reshape(2, 2, 3) / 10

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum(0)


class Double(caffe.Layer):
    """Works only in place."""

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        bottom[0].data[...] *= 2

    def backward(self, top, propagate_down, bottom):
        top[0].diff[...] *= 2


class KeepHalf(caffe.Layer):
    """Shapes its top in forward, as region proposal layers do."""

    def setup(self, bottom, top):
        top[0].reshape(1, 12)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        top[0].reshape(bottom[0].num // 2, 12)
        top[0].data[...] = bottom[0].data[::2].reshape(-1, 12)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 0
        bottom[0].diff[::2] = top[0].diff.reshape(-1, 2, 2, 3)


class ClearsItsBottom(caffe.Layer):
    def forward(self, bottom, top):
        bottom[0].data[...] = 0


class Raises(caffe.Layer):
    def forward(self, bottom, top):
        raise ZeroDivisionError


class Idle(caffe.Layer):
    def setup(self, bottom, top):
        top[0].reshape(2)

    def forward(self, bottom, top):
        pass


class Pulls(caffe.Layer):
    def forward(self, bottom, top):
        pass

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = bottom[0].data
