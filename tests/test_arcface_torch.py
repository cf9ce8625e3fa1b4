"""models/arcface_torch, made narrow, takes the steps of that recipe as PyTorch takes them."""

import numpy as np
import pytest

from caffepy import comm
from caffepy.schema import parse_net, pb, read_net, read_solver
from tests.support.classifiers import open_solver, whole_weights
from tests.support.layers import assert_close, layer
from tests.support.mpi import run_ranks
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

BATCH, SIDE, CLASSES, NARROWER, STEPS = 16, 32, 11, 16, 4
BLOCKS = (3, 4, 14, 3)


def trained():
    """The first weights, each step's batch, and the last weights."""
    folder, world = ROOT / "models" / "arcface_torch", comm.world()
    net, param = read_net(folder / "net.prototxt"), read_solver(folder / "solver.prototxt")
    own = BATCH // world.size
    source = f"""dummy_data_param {{ shape {{ dim: [{own}, 3, {SIDE}, {SIDE}] }} shape {{ dim: {own} }}
        data_filler {{ type: "gaussian" }} data_filler {{ type: "uniform" max: {CLASSES} }} }}"""
    net.layer[0].CopyFrom(parse_net(layer("DummyData", source, "", "data label")).layer[0])
    for each in net.layer:
        for product in (each.convolution_param, each.inner_product_param):
            if product.num_output:
                product.num_output = CLASSES if each.name == "head" else product.num_output // NARROWER
    net.mem_param.exclude_blob.extend(["data", "label"])
    for field in ("net", "verification", "test_interval"):
        param.ClearField(field)
    param.net_param.CopyFrom(net)
    param.max_iter, param.random_seed, param.precision = STEPS + 1, 1, pb.SolverParameter.FP64

    solver, batches = open_solver(param), []
    first = whole_weights(solver)
    for _ in range(STEPS):
        solver.stepper.advance()
        parts = (world.allgather_object(solver.training.net.read(name)) for name in ("data", "label"))
        batches.append([np.concatenate(each) for each in parts])
    solver.stepper.check()
    last = whole_weights(solver)
    solver.close()
    return first, batches, last


def as_written(number):
    """A prototxt holds float32."""
    return float(np.float32(number))


def iresnet50(x, w):
    from torch.nn import functional

    def norm(x, name):
        scale, shift = w[f"{name}_scale/0"], w[f"{name}_scale/1"]
        return functional.batch_norm(x, None, None, scale, shift, training=True, eps=as_written(1e-5))

    def conv(x, name, stride=1):
        kernel = w[f"{name}/0"]
        return norm(functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[2] // 2), name)

    def activated(x, name):
        return functional.prelu(conv(x, name), w[f"{name}_prelu/0"])

    x = activated(x, "stem")
    for stage, blocks in enumerate(BLOCKS, start=1):
        for index in range(1, blocks + 1):
            block, stride = f"res{stage}_{index}", 2 if index == 1 else 1
            shortcut = conv(x, f"{block}_skip", stride) if index == 1 else x
            x = conv(activated(norm(x, f"{block}_in"), f"{block}a"), f"{block}b", stride) + shortcut
    x = functional.linear(norm(x, "features").flatten(1), w["embedding/0"], w["embedding/1"])
    return norm(x, "embedding")


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_same_steps(ranks):
    torch = pytest.importorskip("torch")
    from tests.layers.head.torch_margins import StraightArcFace, loss_and_accuracy

    first, batches, last = trained() if ranks == 1 else run_ranks(ranks, trained)[0]
    weights = {name: torch.tensor(values) for name, values in first.items() if "_bn/" not in name}
    learned = {name: w.requires_grad_() for name, w in weights.items() if name != "embedding_scale/0"}
    backbone = [w for name, w in learned.items() if name != "head/0"]
    rate, momentum, decay = map(as_written, (0.1, 0.9, 5e-4))
    optimiser = torch.optim.SGD(learned.values(), rate, momentum, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / (STEPS + 1))
    norms = []
    for images, labels in batches:
        features = torch.cat([iresnet50(own, weights) for own in torch.tensor(images).chunk(ranks)])
        loss, _ = loss_and_accuracy(
            StraightArcFace(), features, weights["head/0"], torch.tensor(labels).long()
        )
        optimiser.zero_grad()
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(backbone, 5))
        optimiser.step()
        schedule.step()

    assert max(norms) > 5, "clipping must act"
    # The distance that each weight has moved is a stricter measure than its value.
    moved = {name: w.detach().numpy() - first[name] for name, w in weights.items()}
    assert_close({name: last[name] - first[name] for name in moved}, moved, 1e-6)
