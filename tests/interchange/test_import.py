"""Models from both of PyTorch's exporters become short nets with PyTorch's values and gradients."""

from collections import Counter

import numpy as np
import pytest

import caffepy
from caffepy.schema import read_net
from tests.interchange.runtimes import assert_matches, in_onnxruntime
from tests.support.cli import run

torch = pytest.importorskip("torch")
pytest.importorskip("onnx")
from tests.interchange import torch_models  # noqa: E402

# Each model, with the layers that it must have no more and no fewer of.
MODELS = {
    "resnet": (torch_models.ResNet, {"Convolution": 2, "PReLU": 1, "Pooling": 2, "InnerProduct": 1}),
    "mobilenet": (
        torch_models.mobilenet,
        {"HardSwish": 1, "HardSigmoid": 1, "ReLU6": 1, "Swish": 1, "Scale": 1},
    ),
    "vit": (
        torch_models.ViT,
        {"Attention": 3, "LayerNorm": 3, "GELU": 1, "ClassToken": 1, "Permute": 1, "Reshape": 2, "Bias": 1},
    ),
    "biased attention": (torch_models.BiasedAttention, {"Attention": 0, "MatMul": 2}),
    "convnext": (torch_models.ConvNeXt, {"LayerNorm": 2, "GELU": 1, "Permute": 2, "Power": 0, "Bias": 0}),
}
EXPORTERS = {
    "old, opset 14, a batch of 1": {"dynamo": False, "opset_version": 14, "batch_size": 1},
    "old, any batch": {"dynamo": False, "dynamic_axes": {"data": {0: "batch"}}},
    "new": {"dynamo": True},
}


def imported(model, folder, **options):
    run(
        "import",
        "--cpu",
        torch_models.export(model, folder / "model.onnx", **options),
        "--output",
        folder / "net",
    )
    return folder / "net.prototxt", folder / "net.caffemodel"


def net_with_gradients(prototxt, weights, phase, images):
    prototxt.write_text(prototxt.read_text() + "force_backward: true")
    net = caffepy.Net(str(prototxt), phase, weights=str(weights))
    net.blobs["data"].reshape(*images.shape)
    net.forward(data=images.detach().numpy())
    return net


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "exporter", [pytest.param(each, marks=[pytest.mark.slow] * (each == "new")) for each in EXPORTERS]
)
def test_values_gradients_and_the_way_back(name, exporter, tmp_path):
    if exporter == "new":
        pytest.importorskip("onnxscript")
    make, wanted = MODELS[name]
    model = torch_models.randomised(make)
    prototxt, weights = imported(model, tmp_path, **EXPORTERS[exporter])
    counts = Counter(layer.type for layer in read_net(prototxt).layer)
    assert {kind: counts[kind] for kind in wanted} == wanted
    assert max(map(len, prototxt.read_text().splitlines())) <= 110

    images = torch.randn(5, 3, 16, 16, requires_grad=True)
    expected = model(images)
    seed = torch.randn(expected.shape)
    expected.backward(seed)
    net = net_with_gradients(prototxt, weights, caffepy.TEST, images)
    assert net.outputs == ["y"]
    assert_matches(net.blobs["y"].data, expected.detach().numpy())
    assert_matches(net.backward(y=seed.numpy())["data"], images.grad.numpy())

    again = tmp_path / "again.onnx"
    run("export", "--cpu", "--model", prototxt, "--weights", weights, "--blob", "y", "--output", again)
    assert_matches(in_onnxruntime(again, {"data": images.detach().numpy()}), expected.detach().numpy())
    run("import", "--cpu", again, "--output", tmp_path / "again")


@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False, "do_constant_folding": False},
        pytest.param({"optimize": False}, marks=pytest.mark.slow),
    ],
)
def test_layers_have_their_modules_names_and_train_as_they_do(options, tmp_path):
    if "optimize" in options:
        pytest.importorskip("onnxscript")
    model, images = torch_models.randomised(torch_models.ResNet), torch.randn(5, 3, 16, 16)
    net = net_with_gradients(*imported(model, tmp_path, **options), caffepy.TRAIN, images)
    expected = model.train()(images)
    seed = torch.randn(expected.shape)
    expected.backward(seed)
    net.backward(y=seed.numpy())
    assert_matches(net.params["stem.0"][0].diff, model.stem[0].weight.grad.numpy())
    assert_matches(net.params["stem.1_scale"][1].diff, model.stem[1].bias.grad.numpy())
    mean, variance, weight = (blob.data for blob in net.params["features"])
    assert_matches(
        np.stack([mean, variance]) / weight,
        np.stack([model.features.running_mean, model.features.running_var]),
    )


def test_opset_11_with_a_batch_axis_that_was_only_renamed(tmp_path):
    """As insightface's script writes a model: the Reshapes still hold the batch of 1."""
    onnx = pytest.importorskip("onnx")
    parts = [torch.nn.Flatten(1, 2), torch.nn.Linear(16, 12), torch.nn.LayerNorm(12), torch.nn.Hardswish()]
    model = torch_models.randomised(lambda: torch.nn.Sequential(*parts, torch_models.FaceAttention()))
    path = torch_models.export(model, tmp_path / "model.onnx", 1, dynamo=False, opset_version=11)
    renamed = onnx.load(path)
    renamed.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "None"
    onnx.save(renamed, path)
    run("import", "--cpu", path, "--output", tmp_path / "net")
    assert [layer.type for layer in read_net(tmp_path / "net.prototxt").layer] == [
        *("Input", "Reshape", "InnerProduct", "LayerNorm", "HardSwish", "InnerProduct", "Attention")
    ]
