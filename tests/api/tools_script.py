"""An unchanged pycaffe script on images, NetSpec and coord_map. It saves its results in the file it is given.

BVLC Caffe runs it too, so it keeps to Python 3.6."""

import sys

import caffe
import numpy as np
from caffe import layers as L
from caffe import params as P
from caffe.coord_map import coord_map_from_to, crop
from caffe.net_spec import Top, assign_proto, param_name_dict

random, results = np.random.RandomState(0), {}


class Sliceable(np.ndarray):
    """Caffe's Detector slices with floats, which NumPy now refuses."""

    def __getitem__(self, slices):
        return np.asarray(self)[tuple(slice(int(each.start), int(each.stop)) for each in slices)]


for channels in (1, 2, 3, 4):
    image = random.uniform(-50, 200, (9, 14, channels)).astype(np.float32)
    for order in (0, 1) if channels in (1, 3) else (0, 1, 3):
        for size in ((20, 18), (4, 4), (13, 6)):  # No new pixel lies midway between two old ones.
            results[f"resized {channels} {order} {size}"] = caffe.io.resize_image(image, size, order)
for name in ("colour.png", "grey.png", "alpha.png", "deep.png"):
    for color in (True, False):
        results[f"loaded {name} {color}"] = caffe.io.load_image(name, color)
with open("colour.png", "rb") as file:
    photo = results["from a file object"] = caffe.io.load_image(file)
results["grey"] = caffe.io.Transformer({"x": (1, 1, 2, 3)}).deprocess("x", np.ones((1, 1, 2, 3), "f"))

n = caffe.NetSpec()
n.data = L.Input(shape={"dim": [2, 3, 8, 8]})
n.conv = L.Convolution(n.data, num_output=2, kernel_size=[3, 5], pad=6, dilation=2)
n.relu = L.ReLU(n.conv, in_place=True)
n.pool = L.Pooling(n.relu, pool=P.Pooling.PoolMethod.Value("AVE"), kernel_size=2, stride=2)
n.up = L.Deconvolution(n.pool, convolution_param={"num_output": 2, "kernel_size": 4, "stride": 2})
n.score = crop(n.up, n.data)
n.named_apart = n.score.fn
for name in ("conv", "pool", "up", "score"):
    results[f"map of {name}"] = np.hstack(coord_map_from_to(n[name], n.data))
spec = n.to_proto()
assign_proto(spec.layer[1], "param", [{"lr_mult": 2}])
results["prototxt"] = np.frombuffer(spec.SerializeToString(), np.uint8)
assert isinstance(n.up, Top) and param_name_dict()["InnerProduct"] == "inner_product"
try:
    n.absent  # noqa: B018
except KeyError:
    results["a missing top is a KeyError"] = np.ones(1)

with open("net.prototxt", "w") as file:
    file.write(str(spec))
net = caffe.Net("net.prototxt", caffe.TEST)
for blobs in net.params.values():
    blobs[0].data[...] = random.uniform(-0.1, 0.1, blobs[0].data.shape)
net.save("net.caffemodel")
files = ("net.prototxt", "net.caffemodel")
settings = {"mean": np.array([0.5, 1, 2]), "raw_scale": 4, "input_scale": 0.5, "channel_swap": (1, 2, 0)}

classifier = caffe.Classifier(*files, image_dims=(11, 12), **settings)
results["classified"] = classifier.predict([photo], oversample=False)
results["half the crop"] = classifier.crop_dims / 2

windows = np.array([[0, 0, 9, 7], [5, 6, 19, 23], [6, 8, 11, 13]])
detections = caffe.Detector(*files, **settings).detect_windows([("colour.png", windows)])
for key in ("prediction", "window"):
    results[key] = np.array([each[key] for each in detections])
detector = caffe.Detector(*files, context_pad=1, **settings)
results["with context"] = np.array([detector.crop(photo.view(Sliceable), window) for window in windows])

np.savez_compressed(sys.argv[1], **results)
