"""A small SSD detector with seeded weights, and the script that records what OpenCV 4 finds with it.

OpenCV 5 cannot read Caffe's files, so the older one goes in a folder of its own:

    pip install --no-deps --target build/opencv4 'opencv-python-headless<5'
    PYTHONPATH=build/opencv4 python -m tests.layers.forks.small_ssd
"""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import caffepy
from tests.support.layers import layer

RECORDED = Path(__file__).with_name("opencv_boxes.npz")
SIZES = [(64, 64), (75, 110)]
VARIANTS = {"plain": "", "clipped": "clip: true"}  # of detection_output_param
CLASSES = 3


def convolution(bottom, top, outputs, stride=1):
    fields = f"convolution_param {{ num_output: {outputs} kernel_size: 3 pad: 1 stride: {stride} }}"
    return layer("Convolution", fields, bottom, top, top)


def head(source, boxes, prior_fields):
    text = ""
    for kind, width in (("offsets", 4), ("scores", CLASSES)):
        maps, last, flat = (f"{source}_{kind}{stage}" for stage in ("_maps", "_last", ""))
        text += convolution(source, maps, boxes * width)
        text += layer("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }", maps, last, last)
        text += layer("Flatten", "", last, flat, flat)
    fields = f"prior_box_param {{ {prior_fields} variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2 }}"
    return text + layer("PriorBox", fields, f"{source} data", f"{source}_priors", f"{source}_priors")


def prototxt(variant="plain"):
    text = 'input: "data" input_shape { dim: 1 dim: 3 dim: 64 dim: 64 }\n'
    for bottom, top in (("data", "a"), ("a", "b"), ("b", "c"), ("c", "coarse")):
        text += convolution(bottom, top, 8, stride=2) + layer("ReLU6", "", top, top, f"{top}_relu")
    text += layer("Normalize", "norm_param { across_spatial: false channel_shared: false }", "c", "fine")
    text += head("fine", 4, "min_size: 12 max_size: 24 aspect_ratio: 2 step: 8 clip: false")
    text += head("coarse", 6, "min_size: 24 min_size: 40 aspect_ratio: 3 clip: true")
    for kind, axis in (("offsets", 1), ("scores", 1), ("priors", 2)):
        text += layer("Concat", f"concat_param {{ axis: {axis} }}", f"fine_{kind} coarse_{kind}", kind, kind)
    text += layer(
        "Reshape", f"reshape_param {{ shape {{ dim: 0 dim: -1 dim: {CLASSES} }} }}", "scores", "table"
    )
    text += layer("Softmax", "softmax_param { axis: 2 }", "table", "shares") + layer(
        "Flatten", "", "shares", "flat"
    )
    fields = f"num_classes: {CLASSES} code_type: CENTER_SIZE keep_top_k: 60 confidence_threshold: 0.55 "
    fields += "share_location: true background_label_id: 0 "  # OpenCV has no defaults for these.
    fields += f"nms_param {{ nms_threshold: 0.3 top_k: 100 }} {VARIANTS[variant]}"
    return text + layer(
        "DetectionOutput", f"detection_output_param {{ {fields} }}", "offsets flat priors", "boxes"
    )


def write(folder, variant="plain"):
    """Gives the prototxt and the caffemodel."""
    path, weights = Path(folder, "ssd.prototxt"), Path(folder, "ssd.caffemodel")
    path.write_text(prototxt(variant))
    net, random = caffepy.Net(path, caffepy.TEST), np.random.RandomState(0)  # a frozen stream
    for blob in (blob for blobs in net.params.values() for blob in blobs):
        blob.data[...] = random.standard_normal(blob.data.shape) * (0.17 if blob.data.ndim > 1 else 0.5)
    net.params["Normalize"][0].data[...] += 4
    net.save(weights)
    return path, weights


def image(size, count=1):
    return np.random.RandomState(size[1]).standard_normal((count, 3, *size)).astype(np.float32)


def record():
    import cv2

    found = {}
    for variant, size in product(VARIANTS, SIZES):
        with tempfile.TemporaryDirectory() as folder:
            net = cv2.dnn.readNetFromCaffe(*map(str, write(folder, variant)))
        net.setInput(image(size))
        found[f"{variant} {size}"] = net.forward()[0, 0]
    np.savez_compressed(RECORDED, version=cv2.__version__, **found)


if __name__ == "__main__":
    record()
