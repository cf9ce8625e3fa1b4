"""A folder from which every peer trains the same net on the same batch."""

import copy
from pathlib import Path

import numpy as np

import caffepy
from caffepy.errors import UserError
from caffepy.schema import pb, read_net, to_text

NETS = Path(__file__).resolve().parents[1] / "nets"
ZOO = Path(__file__).resolve().parents[3] / "shared" / "zoo"
BENCH_NETS = ("lenet", "resnet20", "face20", "mobileface", "resnet50")
TRANSFORMERS = ("vit_t",)  # which BVLC Caffe cannot run
ZOO_NETS = {
    "alexnet": ("BVLC__caffe/alexnet_deploy.prototxt", 32),
    "googlenet": ("BVLC__caffe/googlenet_deploy.prototxt", 8),
    "squeezenet": ("forresti__SqueezeNet/v1_1_deploy.prototxt", 16),
}
SOLVER = """net: "net.prototxt"
base_lr: 0.0001
lr_policy: "fixed"
momentum: 0.9
weight_decay: 0.0005
solver_mode: CPU
random_seed: 1
"""


def benchmark_net(name: str, batch_size: int | None = None) -> pb.NetParameter:
    """A classifier with Input blobs `data` and `label`, from a known name or a prototxt's path.

    Dropout is left out, since no two frameworks draw the same masks."""
    path = NETS / f"{name}.prototxt" if name in BENCH_NETS + TRANSFORMERS else Path(name)
    if name in ZOO_NETS:
        path, batch_size = ZOO / ZOO_NETS[name][0], batch_size or ZOO_NETS[name][1]
    source, *layers = read_net(path).layer
    shapes = source.input_param.shape or source.dummy_data_param.shape
    if not shapes or layers[-1].type not in ("Softmax", "SoftmaxWithLoss"):
        raise UserError(f"{path}: give a net that starts with Input or DummyData and ends with a softmax")
    batch_size = batch_size or shapes[0].dim[0]

    net = pb.NetParameter(name=Path(name).stem)
    inputs = net.layer.add(name="data", type="Input", top=["data", "label"]).input_param
    inputs.shape.add(dim=[batch_size, *shapes[0].dim[1:]])
    inputs.shape.add(dim=[batch_size])
    renamed = {source.top[0]: "data"}
    for layer in layers[:-1]:
        layer.bottom[:] = [renamed.get(bottom, bottom) for bottom in layer.bottom]
        if layer.type == "Dropout":
            renamed[layer.top[0]] = layer.bottom[0]
            continue
        if layer.type in ("Convolution", "InnerProduct"):
            param = layer.convolution_param if layer.type == "Convolution" else layer.inner_product_param
            if param.weight_filler.type == "constant":
                param.weight_filler.type = "xavier"
        net.layer.append(layer)
    scores = renamed.get(layers[-1].bottom[0], layers[-1].bottom[0])
    net.layer.add(name="loss", type="SoftmaxWithLoss", bottom=[scores, "label"], top=["loss"])
    return net


def write_weights(net: Path, weights: Path) -> None:
    """As the net's fillers draw them."""
    caffepy.set_random_seed(1)
    caffepy.Net(str(net), caffepy.TRAIN).save(str(weights))


def with_batch_size(net: pb.NetParameter, batch_size: int) -> pb.NetParameter:
    resized = copy.deepcopy(net)
    for shape in resized.layer[0].input_param.shape:
        shape.dim[0] = batch_size
    return resized


def write_job(net: pb.NetParameter, folder: Path) -> None:
    """Writes net.prototxt, solver.prototxt, weights.caffemodel and batch.npz."""
    # The weights are the same at any batch size, and a GPU's batch may not fit this machine's memory.
    (folder / "net.prototxt").write_text(to_text(with_batch_size(net, 4)))
    write_weights(folder / "net.prototxt", folder / "weights.caffemodel")
    (folder / "net.prototxt").write_text(to_text(net))
    (folder / "solver.prototxt").write_text(SOLVER)

    counts = [
        layer.convolution_param.num_output or layer.inner_product_param.num_output for layer in net.layer
    ]
    classes = [count for count in counts if count][-1]
    shape, rng = tuple(net.layer[0].input_param.shape[0].dim), np.random.default_rng(1)
    data, label = rng.uniform(-1, 1, shape).astype(np.float32), rng.integers(classes, size=shape[0])
    np.savez(folder / "batch.npz", data=data, label=label)
