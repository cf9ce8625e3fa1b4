"""Runs under BVLC Caffe's own Python 3.6: for each NAME.npz of inputs, runs NAME.prototxt into NAME.npy."""

import sys

import caffe
import numpy as np

for name, blob in zip(sys.argv[1::2], sys.argv[2::2]):  # noqa: B905
    print(name, flush=True)
    net = caffe.Net(name + ".prototxt", caffe.TEST, weights=name + ".caffemodel")
    for input_name, values in np.load(name + ".npz").items():
        net.blobs[input_name].reshape(*values.shape)
        net.blobs[input_name].data[...] = values
    net.forward()
    np.save(name + ".npy", net.blobs[blob].data)
