"""A pycaffe script that runs unchanged under BVLC Caffe's Python 3.6 and under caffepy."""

import importlib
import sys

import numpy as np

caffe = sys.modules["caffe"] = importlib.import_module(sys.argv[1])
if sys.argv[3:] == ["gpu"]:
    caffe.set_mode_gpu()
L, P = caffe.layers, caffe.params
random, results = np.random.RandomState(0), {}


def record(name, value):
    results[name] = np.array(value)


def write(path, text):
    with open(path, "w") as file:
        file.write(str(text))
    return path


def randomise(net):
    for blobs in net.params.values():
        for blob in blobs:
            blob.data.reshape(-1)[...] = random.uniform(-0.5, 0.5, blob.count)


def trunk(with_loss):
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [4, 3, 6, 6]})
    n.conv = L.Convolution(n.data, kernel_size=3, num_output=5, param=[{"lr_mult": 1}, {"lr_mult": 2}])
    n.relu = L.ReLU(n.conv, in_place=True)
    n["pool"] = L.Pooling(n.relu, pool=P.Pooling.AVE, global_pooling=True)
    n.fc = L.InnerProduct(L.TanH(n.pool), num_output=3)
    if with_loss:
        n.label = L.Input(shape={"dim": [4]})
        n.loss = L.SoftmaxWithLoss(n.fc, n.label, loss_weight=2)
    else:
        n.prob = L.Softmax(n.fc)
    return n.to_proto()


def nets():
    spec = trunk(with_loss=False)
    spec.force_backward = True
    record("spec", np.frombuffer(spec.SerializeToString(), np.uint8))
    net = caffe.Net(write("deploy.prototxt", spec), caffe.TEST)
    randomise(net)
    record(
        "names", [*net.blobs, *net.params, *net.inputs, *net.outputs, *net._layer_names, net.layers[1].type]
    )
    images = random.standard_normal((10, 3, 6, 6))
    record("prob", net.forward(data=images[:4])["prob"])
    record("conv", net.blobs["conv"].data)
    record("data diff", net.backward(prob=images[:4, :, 0, 0])["data"])
    net.backward()
    record("accumulated", net.params["conv"][0].diff)
    net.blobs["conv"].diff[...] = 1
    record("partial backward", net.backward(start="relu")["data"])
    net.clear_param_diffs()
    record("cleared", net.params["conv"][0].diff)
    record("before relu", net.forward(end="conv")["conv"])
    net.blobs["conv"].data[0] = 2
    record("partial forward", net.forward(start="relu")["prob"])
    record("all", net.forward_all(blobs=["pool"], data=images)["pool"])
    record("both", net.forward_backward_all(data=images, prob=images[:, :, 1, 1])[1]["data"])
    net.save("net.caffemodel")
    net.blobs["data"].reshape(2, 3, 9, 7)
    net.reshape()
    record("shape", net.blobs["conv"].data.shape)
    net.blobs["data"].data[...] = random.standard_normal((2, 3, 9, 7))
    record("reshaped", net.forward()["prob"])
    other = caffe.Net("deploy.prototxt", caffe.TEST)
    other.share_with(net)
    net.params["fc"][1].data[0] += 1
    record("shared", other.forward(data=images[:4])["prob"])
    classifier = caffe.Classifier(
        "deploy.prototxt", "net.caffemodel", mean=np.arange(3.0), raw_scale=4, channel_swap=(2, 1, 0)
    )
    record("classified", classifier.predict([random.uniform(0, 1, (6, 6, 3))], oversample=False))


def solvers():
    write("train.prototxt", trunk(with_loss=True))
    fields = "base_lr: 0.1 momentum: 0.9 weight_decay: 0.01 lr_policy: 'inv' gamma: 0.1 power: 1 iter_size: 2"
    path = write(
        "solver.prototxt",
        f"net: 'train.prototxt' {fields} test_iter: 1 test_interval: 2 snapshot_prefix: 's'",
    )
    for make in (caffe.get_solver, caffe.AdamSolver):
        solver = make(path)
        randomise(solver.net)

        def load(solver=solver):
            for net in (solver.net, solver.test_nets[0]):
                net.blobs["data"].data[...] = random.standard_normal((4, 3, 6, 6))
                net.blobs["label"].data[...] = random.randint(0, 3, 4)

        def halve(solver=solver):
            solver.net.params["fc"][0].diff[...] *= 0.5

        load()
        solver.add_callback(load, halve)
        solver.step(3)
        name = make.__name__
        record(f"{name} loss", solver.net.blobs["loss"].data)
        record(f"{name} test loss", solver.test_nets[0].blobs["loss"].data)
        record(f"{name} step", solver.net.params["conv"][1].diff)
        solver.snapshot()
        solver.step(2)
        solver.restore("s_iter_3.solverstate")
        solver.step(1)
        record(f"{name} weights", solver.test_nets[0].params["conv"][0].data)
        record(f"{name} iter", solver.iter)


def python_layers():
    n = caffe.NetSpec()
    n.data = L.Python(module="user_layers", layer="GrowingData")
    n.scaled = L.Python(n.data, module="user_layers", layer="LearnedScale", param_str="0.5")
    n.doubled = L.Python(n.scaled, module="user_layers", layer="Double", in_place=True)
    n.kept = L.Python(n.doubled, module="user_layers", layer="KeepHalf")
    n.loss = L.Reduction(n.kept, operation=P.Reduction.SUMSQ, loss_weight=0.1)
    write("python.prototxt", n.to_proto())
    solver = caffe.SGDSolver(
        write("solver.prototxt", "net: 'python.prototxt' base_lr: 0.01 lr_policy: 'fixed'")
    )
    for step in range(3):
        solver.step(1)
        record(f"python top {step}", solver.net.blobs["kept"].data)
    record("python weights", solver.net.params["scaled"][0].data)


def in_place_blobs():
    net = caffe.Net("deploy.prototxt", "net.caffemodel", caffe.TEST)
    net.blobs["data"].data[...] = random.standard_normal((4, 3, 6, 6))
    net.forward(end="conv")
    record("without relu", net.forward(start="pool")["prob"])
    net.forward()
    net.reshape()
    record("after an idle reshape", net.blobs["conv"].data)
    for turn in range(2):
        net.blobs["conv"].diff[...] = turn + 1
        net.forward()
        record(f"diff set before forward {turn}", net.backward(start="relu")["data"])


def dream():
    """The input takes sizes that the layers after `end` cannot."""
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 3, 6, 6]})
    n.leaked = L.ReLU(n.data, negative_slope=0.5, in_place=True)
    n.conv = L.Convolution(n.leaked, kernel_size=3, num_output=5)
    n.relu = L.ReLU(n.conv, in_place=True)
    n.fc = L.InnerProduct(n.relu, num_output=3)
    net = caffe.Net(write("dream.prototxt", f"force_backward: true {n.to_proto()}"), caffe.TEST)
    randomise(net)
    source, target = net.blobs["data"], net.blobs["conv"]
    for size, end in ((8, "relu"), (5, "conv"), (9, "relu")):
        source.reshape(1, 3, size, size)
        source.data[0] = random.standard_normal((3, size, size))
        for _ in range(2):
            net.forward(end=end)
            target.diff[:] = target.data
            net.backward(start=end)
            source.data[:] += 0.1 * source.diff[0]
        record(f"dream {size}", source.data)


def two_sources():
    """Each changes shape by itself, and they fit only once both have."""
    n = caffe.NetSpec()
    n.image = L.Python(module="user_layers", layer="GrowingData")
    n.scaled = L.Scale(n.image, filler={"value": 2})
    n.mask = L.Python(module="user_layers", layer="GrowingData")
    n.loss = L.EuclideanLoss(n.scaled, n.mask)
    write("sources.prototxt", n.to_proto())
    solver = caffe.SGDSolver(write("two.prototxt", "net: 'sources.prototxt' base_lr: 0.1 lr_policy: 'fixed'"))
    solver.step(3)
    record("two sources", solver.net.params["scaled"][0].data)


def shared_weights():
    """Two solvers with layers in common, as for a GAN, and fed through DummyData."""
    n = caffe.NetSpec()
    n.data, n.target = L.DummyData(shape=[{"dim": [4, 3]}, {"dim": [4, 2]}], ntop=2)
    n.fc = L.InnerProduct(n.data, num_output=2)
    n.loss = L.EuclideanLoss(n.fc, n.target)
    write("dummy.prototxt", n.to_proto())
    fields = "base_lr: 0.1 lr_policy: 'fixed' test_iter: 1 test_interval: 1"
    first, second = (caffe.SGDSolver(write("two.prototxt", f"net: 'dummy.prototxt' {fields}")) for _ in "12")
    randomise(first.net)
    second.step(1)
    weights = second.net.params["fc"][0]
    second.net.share_with(first.net)
    second.test_nets[0].share_with(second.net)
    for solver in (first, second, first, second):
        for blob in ("data", "target"):
            for net in (solver.net, solver.test_nets[0]):
                net.blobs[blob].data[...] = random.standard_normal(net.blobs[blob].data.shape)
        solver.step(1)
    record("trained by both", [first.net.params["fc"][0].data, weights.data])
    record("own diffs", [first.net.params["fc"][0].diff, weights.diff])
    record("tested with shared weights", second.test_nets[0].blobs["loss"].data)


def arrays():
    image = random.uniform(0, 1, (8, 10, 3)).astype(np.float32)
    transformer = caffe.io.Transformer({"data": (1, 3, 8, 10)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (1, 2, 0))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", np.array([1.0, 2, 3]))
    transformer.set_input_scale("data", 0.1)
    record("preprocessed", transformer.preprocess("data", image.copy()))
    record("deprocessed", transformer.deprocess("data", results["preprocessed"]))
    record("crops", caffe.io.oversample([image], (4, 6)))
    record("blob", caffe.io.blobproto_to_array(caffe.io.array_to_blobproto(image)))
    record("datum", caffe.io.datum_to_array(caffe.io.array_to_datum((image * 255).astype(np.uint8), 3)))


for part in (nets, solvers, python_layers, arrays, in_place_blobs, dream, two_sources, shared_weights):
    part()
np.savez_compressed(sys.argv[2], **results)
