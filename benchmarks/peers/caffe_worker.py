"""BVLC Caffe as a peer."""

import caffe
import numpy as np
from serving import serve

solver = caffe.get_solver("solver.prototxt")
solver.net.copy_from("weights.caffemodel")
for name, values in np.load("batch.npz").items():
    solver.net.blobs[name].data[...] = values


def step() -> float:
    solver.step(1)
    return float(solver.net.blobs["loss"].data)


serve(step)
