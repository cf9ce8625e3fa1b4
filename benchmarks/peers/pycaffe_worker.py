"""A pycaffe script as a peer, in caffepy or in BVLC Caffe, whose Python is 3.6."""

import importlib
import sys
import time
from functools import lru_cache

import numpy as np
from serving import serve

caffe = importlib.import_module("caffe" if sys.argv[1].endswith("bvlc") else "caffepy")
caffe.set_mode_cpu()
solver = lru_cache()(lambda: caffe.get_solver("solver.prototxt"))
deployed = lru_cache()(lambda: caffe.Net("net.prototxt", "weights.caffemodel", caffe.TEST))


def step() -> float:
    solver().step(1)
    return float(solver().net.blobs["loss"].data)


def forward(shapes: "list[list[int]]") -> object:
    """A pass at each shape of the input. Gives their time in all, and the mean square of each output."""
    net, seconds, squares = deployed(), 0.0, []
    for shape in shapes:
        images = np.random.RandomState(0).uniform(-1, 1, shape).astype(np.float32)
        start = time.perf_counter()
        net.blobs["data"].reshape(*shape)
        net.blobs["data"].data[...] = images
        outputs = net.forward()
        seconds += time.perf_counter() - start
        squares += [float(np.square(outputs[name]).mean()) for name in sorted(outputs)]
    return {"seconds": seconds, "squares": squares}


serve(step, forward=forward)
